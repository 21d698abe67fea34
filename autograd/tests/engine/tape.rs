//! Who owns the history, and when it goes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use autograd::check::GradientCheck;
use autograd::{Backward, ErrorKind, Forward, One, Op, Param, Result, Saved, Tape, Tensor, Var, apply};
use tensor_core::{DType, s};

use crate::support::*;

#[test]
fn backward_frees_the_whole_graph_and_ends_the_tape() -> Result<()> {
    accounted(|account| {
        let tape = Tape::new();
        let x = tape.watch(normal(0, &[100]));
        let (loss, unused) = (x.clone().exp()?.sum()?, x.clone().tanh()?.sum()?);
        assert_eq!(account.usage().live, 3 * 800 + 16);
        drop(loss.backward()?);
        assert_eq!(account.usage().live, 800 + 16);

        assert!(!x.exp()?.wants_gradient() && tape.report().nodes == 0);
        assert_error(unused.backward(), ErrorKind::Tape, "make the tape inside the loop");
        assert_error(unused.vjp(1.0, &[]), ErrorKind::Tape, "has ended");
        Ok(())
    })
}

#[test]
fn a_forgotten_loss_keeps_only_its_own_value() -> Result<()> {
    let account = tensor_core::memory::Account::new(tensor_core::Device::CPU);
    account.run(|| Tape::new().watch(normal(0, &[100])).exp()?.sum().map(std::mem::forget))?;
    assert_eq!(account.usage().live, 8);
    Ok(())
}

#[test]
fn an_op_saves_only_what_is_needed_and_reuses_its_input() -> Result<()> {
    let tape = Tape::new();
    let (x, constant) = (tape.watch(normal(0, &[100])), normal(1, &[100]));
    let storage = x.value().storage_id();
    let y = ((x * &constant)? + 1)?.tanh()?;
    assert_eq!((y.value().storage_id(), tape.report().bytes), (storage, 1600));

    let inference = Tape::inference();
    let y = inference.watch(constant).exp()?;
    assert!(!y.wants_gradient() && !inference.is_training() && inference.report().nodes == 0);
    assert_error(y.sum()?.backward(), ErrorKind::Gradient, "nothing that wants a gradient");
    Ok(())
}

#[test]
fn small_parts_do_not_keep_the_whole() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(normal(0, &[32, 4]));
    assert_eq!(x.clone().select(0, 0)?.value().storage_bytes(), 32);
    let quarter = x.clone().narrow(0, ..8)?;
    assert_eq!((quarter.value().storage_bytes(), quarter.detach()?.storage_bytes()), (1024, 256));
    let gradients = Var::cat([x.clone(), tape.input(normal(1, &[100, 4]))], 0)?.square()?.sum()?.backward()?;
    assert_eq!(gradients.of(&x)?.storage_bytes(), 1024);
    Ok(())
}

#[test]
fn many_small_reads_share_one_dense_gradient() -> Result<()> {
    let (table, size) = (Param::new(Tensor::ones([1000, 100], DType::F64)?), 800_000);
    accounted(|account| {
        let tape = Tape::new();
        let mut total = tape.input(Tensor::scalar(0.0f64)?);
        for row in 0..999usize {
            let index = Tensor::scalar(row as i64)?;
            let part = match row % 3 {
                0 => tape.param(&table)?.slice(s![row]),
                1 => tape.param(&table)?.index_select(0, &index),
                _ => tape.param(&table)?.gather(0, &index.expand([1, 100])?),
            };
            total = (total + part?.sum())?;
        }
        // There is room for one dense gradient only.
        account.set_budget(Some(size + size / 10));
        assert_values(total.backward()?.of(&table)?.sum_over(0)?.max(), &[999.0]);
        Ok(())
    })
}

/// Row `row` of a 40×50 matrix or of its transpose, read in one of many ways.
fn row_through_views(x: Var<'_>, row: usize) -> Result<Var<'_>> {
    let index = Tensor::scalar(row as i64)?;
    match row % 6 {
        0 => x.transpose(0, 1)?.select(0, row),
        1 => x.reshape([50, 40])?.select(0, row),
        2 => x.transpose(0, 1)?.index_select(0, &index),
        3 => x.unsqueeze(0)?.move_axis(0, 2)?.transpose(0, 1)?.gather(0, &index.expand([1, 40, 1])?),
        4 => x.contiguous()?.to_dtype(DType::F64)?.flatten(0, 1)?.narrow(0, row..row + 5),
        _ => x.index_select(0, &index),
    }
}

#[test]
fn small_reads_through_views_share_one_dense_gradient() -> Result<()> {
    let (table, size) = (Param::new(normal(0, &[40, 50])), 16_000);
    accounted(|account| {
        let tape = Tape::new();
        let mut total = tape.input(Tensor::scalar(0.0f64)?);
        for row in 0..40 {
            total = (total + row_through_views(tape.param(&table)?, row)?.sum())?;
        }
        // A second dense tensor, as of a view's own gradient or of a copy, would not fit.
        account.set_budget(Some(size + size / 2));
        assert_values(total.backward()?.of(&table)?.sum(), &[7.0 * 4.0 * 40.0 + 6.0 * 5.0 + 6.0 * 50.0]);
        Ok(())
    })
}

#[test]
fn reads_through_views_have_derivatives_of_every_order() -> Result<()> {
    GradientCheck::new().order(2).run([normal(0, &[40, 50])], |[x]| {
        let (copied, flipped) = (x.clone().transpose(0, 1)?.reshape([100, 20])?, x.clone().flip(1)?);
        let reads = (0..12).map(|row| row_through_views(x.clone(), row));
        let more = [copied.clone().select(0, 3), flipped.select(0, 1), copied.select(1, 2), x.clone().sin()];
        reads.chain(more).try_fold(x.clone().sum()?, |total, read| total + read?.sin()?.sum())
    })
}

#[test]
fn the_gradient_by_a_view_holds_its_own_reads_alone() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(vector(&[1.0, 2.0]));
    let view = x.clone().flip(0)?;
    let y = (view.clone().select(0, 0)? + (x.clone().select(0, 0)? * 10))?;
    let [by_view, by_x] = y.vjp(1.0, &[&view, &x])?.try_into().unwrap();
    assert_values(by_view.detach(), &[1.0, 0.0]);
    assert_values(by_x.detach(), &[10.0, 1.0]);
    Ok(())
}

#[test]
fn nodes_that_outlive_a_spike_still_work() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(vector(&[3.0]));
    let chain = |length: usize| (0..length).try_fold(x.clone(), |y, _| y + 1);
    let (spike, late) = (chain(20_000)?, tape.watch(vector(&[2.0])));
    let survivor = (&x * &late)?;
    drop(spike);
    assert_eq!(tape.report().nodes, 3);
    // This grows past the survivors' slots.
    let loss = (chain(30_000)? + survivor.square())?;
    let gradients = loss.backward()?;
    assert_values(gradients.of(&x), &[25.0]);
    assert_values(gradients.of(&late), &[36.0]);
    Ok(())
}

/// An op whose saved state panics when it is dropped.
#[derive(Clone, Saved)]
struct Fragile;

impl Drop for Fragile {
    fn drop(&mut self) {
        panic!("planned");
    }
}

impl Op for Fragile {
    const NAME: &str = "fragile";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((x, self))
    }

    fn backward(state: Self, dy: Tensor, _: &mut Backward) -> Result<Tensor> {
        drop(state);
        Ok(dy)
    }
}

#[test]
fn a_panic_in_saved_state_strands_no_node() -> Result<()> {
    fn chain(tape: &Tape) -> Result<Var<'_>> {
        (0..3).try_fold(tape.watch(normal(0, &[100])), |x, _| apply(Fragile, x.exp()?))?.sum()
    }
    accounted(|account| {
        let tape = Tape::new();
        let dropped = chain(&tape)?;
        assert!(catch_unwind(AssertUnwindSafe(|| drop(dropped))).is_err());
        assert_eq!((tape.report().nodes, account.usage().live), (0, 0));

        let run = chain(&tape)?;
        assert!(catch_unwind(AssertUnwindSafe(|| run.backward())).is_err());
        assert_eq!((tape.report().nodes, account.usage().live), (0, 8));
        Ok(())
    })
}

#[test]
fn misuse_is_an_error_that_names_the_cure() -> Result<()> {
    let (tape, other) = (Tape::new(), Tape::new());
    let (x, unused, constant) =
        (tape.watch(vector(&[1.0, 2.0])), tape.watch(vector(&[1.0])), tape.input(vector(&[1.0])));
    assert_error(&x + other.watch(vector(&[1.0])), ErrorKind::Tape, "add: the `Var`s belong to different tapes");
    assert_error(&x + vector(&[1.0; 3]), ErrorKind::Shape, "add: the shapes [2] and [3]");
    assert_error(&x * Tensor::scalar(1.0f32), ErrorKind::DType, "mul: the dtypes must be equal, got f64 and f32");
    assert_error(Var::cat([], 0), ErrorKind::Argument, "cat: there must be an input");
    assert_error(x.backward(), ErrorKind::Shape, "the loss must have one element, got the shape [2]");
    assert_error(x.vjp(vector(&[1.0]), &[&x]), ErrorKind::Gradient, "must be f64 [2] on cpu");
    assert_error(x.vjp(1.0, &[&constant]), ErrorKind::Gradient, "input 0 wants no gradient");

    let gradients = x.sum()?.backward()?;
    assert_error(gradients.of(&unused), ErrorKind::Gradient, "does not depend on this `Var`");
    assert_error(gradients.of(&constant), ErrorKind::Gradient, "`tape.watch`");
    Ok(())
}

#[test]
fn a_kept_graph_runs_backward_again() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(vector(&[2.0]));
    let square = (&x * &x)?;
    let y = (&square * &x)?;
    assert_values(y.backward_keeping_graph()?.of(&x), &[12.0]);
    let [by_square, by_x] = y.vjp(1.0, &[&square, &x])?.try_into().unwrap();
    assert_values(by_square.detach(), &[2.0]);
    assert!(!tape.unrecorded(|| y.vjp(1.0, &[&x]))?[0].wants_gradient());
    assert_values((by_x + y)?.backward()?.of(&x), &[24.0]);
    Ok(())
}

#[test]
fn an_unrecorded_stretch_is_a_constant() {
    assert_values(slope(&[3.0], |x| x.tape().unrecorded(|| &x * &x)? * x), &[9.0]);
}

#[test]
fn random_numbers_follow_seed_step_and_shard() {
    let draw = |tape: Tape| [tape.random().next_f64(), tape.random().next_f64()];
    assert_eq!(draw(Tape::seeded(1, 2).shard(3)), draw(Tape::seeded(1, 2).shard(3)));
    let tapes = [
        Tape::seeded(1, 2),
        Tape::seeded(2, 1),
        Tape::seeded(1, 3),
        Tape::seeded(1, 2).shard(1),
        Tape::new(),
        Tape::new(),
    ];
    assert_eq!(tapes.into_iter().flat_map(draw).map(f64::to_bits).collect::<std::collections::HashSet<_>>().len(), 12);
}

#[test]
fn a_printed_loss_is_not_a_float() -> Result<()> {
    let tape = Tape::new();
    let loss = tape.watch(Tensor::scalar(14.0f32)?);
    assert_eq!(format!("{loss} {loss:.2?}"), "Var(14., dtype=f32) Var(14., dtype=f32)");
    Ok(())
}

/// A `Drop` on a type that names the tape's lifetime would reject this.
#[test]
fn a_list_may_be_declared_before_its_tape() {
    let mut list = Vec::new();
    let tape = Tape::new();
    list.push(tape.watch(vector(&[1.0])));
    assert_eq!(tape.report().nodes, list.len());
}
