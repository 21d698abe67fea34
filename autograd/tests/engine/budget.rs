//! Recipes, blocks and tiles, with the basic ops and with an op from outside.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use autograd::check::sweep_allocations;
use autograd::{Backward, Budget, ErrorKind, Forward, Keeps, One, Op, Param, Result, Tape, Tensor, Tiling, Var};
use autograd::{apply, budgeted, budgeted_many, checkpoint};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, INFER, Keep, s};

use crate::support::{accounted, assert_error, normal};

const SIDE: usize = 384;
/// The bytes of a table of all pairs.
const TABLE: usize = SIDE * SIDE * size_of::<f64>();

type Function = for<'t> fn(Var<'t>) -> Result<Var<'t>>;

/// x³, which offers a recipe and runs on tiles.
struct Cube;

impl Op for Cube {
    const NAME: &str = "cube";
    type In = One;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Tensor)> {
        Ok((cx.recomputable(x.clone(), |x: Tensor| x.map(|x| x * x * x))?, x))
    }

    fn backward(x: Tensor, dy: Tensor, _: &mut Backward) -> Result<Tensor> {
        dy.zip_map(x, |dy, x| 3.0 * x * x * dy)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Inputs).recomputable()))
    }
}

fn pairs(x: Var<'_>) -> Result<Var<'_>> {
    (x.clone().unsqueeze(1)? - x.sin()?)?.cos()
}

/// The output and the gradient of a function of a vector, and the peak.
fn run(budget: Option<usize>, function: impl for<'t> Fn(Var<'t>) -> Result<Var<'t>>) -> Result<(Vec<f64>, usize)> {
    let mut outcome = (Vec::new(), 0);
    accounted(|account| {
        let (tape, _budget) = (Tape::seeded(0, 0), budget.map(Budget::new).transpose()?);
        let x = tape.watch(normal(0, &[SIDE]));
        let y = function(x.clone())?;
        let gradient = y.clone().sin()?.sum()?.backward()?.of(&x)?;
        outcome = ([y.to_vec()?, gradient.to_vec()?].concat(), account.usage().peak);
        Ok(())
    })?;
    assert!(budget.is_none_or(|budget| outcome.1 <= budget));
    Ok(outcome)
}

#[track_caller]
fn assert_close(got: &[f64], want: &[f64]) {
    let size = want.iter().fold(1.0, |size: f64, value| size.max(value.abs()));
    assert!(got.len() == want.len() && got.iter().zip(want).all(|(got, want)| (got - want).abs() <= 1e-10 * size));
}

#[test]
fn an_outside_op_is_computed_again_and_not_kept() -> Result<()> {
    let (tape, values) = (Tape::new(), normal(0, &[SIDE, SIDE]));
    let x = tape.watch(values.clone());
    let loss = apply(Cube, x.clone())?.transpose(0, 1)?.sin()?.sum()?;
    assert_eq!(tape.report().bytes, TABLE);
    let want = values.map(|x| 3.0 * x * x * (x * x * x).cos())?;
    assert_close(&loss.backward()?.of(&x)?.to_vec()?, &want.to_vec()?);
    Ok(())
}

#[test]
fn a_result_that_outlives_its_tape_keeps_no_recipe_alive() -> Result<()> {
    accounted(|account| {
        let result = apply(Cube, Tape::new().watch(normal(0, &[SIDE, SIDE])))?.detach()?;
        assert_eq!(account.usage().live, result.storage_bytes());
        Ok(())
    })
}

#[test]
fn basic_ops_run_in_tiles_and_never_hold_a_whole_table() -> Result<()> {
    let endings: [Function; 14] = [
        |y| apply(Cube, y)?.mean(),
        |y| y.sum_over(0),
        |y| y.max_over(1),
        |y| y.min_over(0),
        |y| y.max(),
        |y| y.norm_over(0),
        |y| y.log_sum_exp_over(1),
        |y| Ok(y.min_with_indices(0)?.0),
        |y| y.transpose(0, 1)?.slice(s![5..300, 3..])?.mean_over(1),
        |y| y.reshape([INFER, 8, 16])?.square()?.sum_over([0, 2]),
        |y| Var::cat([y.clone().tanh()?, y], 0)?.mean_over(0),
        |y| (y.clone() - y.mean_over(Keep(0))?)?.abs()?.mean(),
        |y| y.clone().matmul(y.tape().input(normal(1, &[SIDE, 3]))),
        |y| y.clamp(-0.5, 0.5)?.max_over(0),
    ];
    for (index, ending) in endings.into_iter().enumerate() {
        println!("ending {index}");
        let within = |budget| run(budget, |x| budgeted([x], move |[x]| ending(pairs(x)?)));
        assert_close(&within(Some(TABLE / 2))?.0, &within(None)?.0);
    }
    Ok(())
}

/// Eight blocks that each keep two tables, and that count their runs on real values.
fn counted<'t>(x: Var<'t>, runs: &Arc<AtomicUsize>) -> Result<Var<'t>> {
    (0..8).try_fold(x, |x, _| {
        let runs = Arc::clone(runs);
        budgeted([x], move |[x]| {
            runs.fetch_add(usize::from(!x.value().is_placeholder()), Relaxed);
            pairs(x)?.sin()?.mean_over(1)
        })
    })
}

#[test]
fn only_as_many_blocks_run_again_as_the_budget_forces_and_no_bit_changes() -> Result<()> {
    let runs = Arc::new(AtomicUsize::new(0));
    let (want, plain_peak) = run(None, |x| counted(x, &runs))?;
    for (budget, again) in [(plain_peak + MIB, 0), (plain_peak - TABLE, 1), (plain_peak - 3 * TABLE, 2)] {
        runs.store(0, Relaxed);
        assert!(run(Some(budget), |x| counted(x, &runs))?.0 == want);
        assert_eq!(runs.load(Relaxed), 8 + again);
    }
    Ok(())
}

#[test]
fn blocks_nest_with_each_other_and_with_checkpoints() -> Result<()> {
    fn inner(x: Var<'_>) -> Result<Var<'_>> {
        budgeted([x], |[x]| pairs(x)?.mean_over(1))
    }
    let models: [Function; 3] = [
        |x| budgeted([x], |[x]| inner(inner(x)?.tanh()?)),
        |x| inner(budgeted([x], |[x]| checkpoint(x, |x| x.tanh()))?),
        |x| {
            let both = budgeted_many(vec![x], |x| Ok(vec![pairs(x[0].clone())?.max_over(0)?, x[0].clone()]))?;
            &both[0] * &both[1]
        },
    ];
    for (index, model) in models.into_iter().enumerate() {
        println!("model {index}");
        assert_close(&run(Some(TABLE / 2), model)?.0, &run(None, model)?.0);
    }
    Ok(())
}

#[test]
fn a_block_that_does_not_repeat_itself_is_an_error_and_not_a_wrong_gradient() -> Result<()> {
    let model: Function = |x| {
        (0..8).try_fold(x, |x, _| {
            let calls = AtomicUsize::new(0);
            budgeted([x], move |[x]| pairs((x * calls.fetch_add(1, Relaxed) as f64)?)?.sin()?.mean_over(1))
        })
    };
    assert_error(run(Some(run(None, model)?.1 - TABLE), model), ErrorKind::Numerical, "through the tape");
    Ok(())
}

#[test]
fn what_cannot_fit_is_an_error_that_says_what_to_do() -> Result<()> {
    assert_error(run(Some(TABLE), |x| pairs(x)?.mean()), ErrorKind::OutOfMemory, "Wrap the model's blocks");
    accounted(|_| {
        let budget = Budget::new(MIB)?;
        assert_error(Tensor::zeros([MIB], DType::F32), ErrorKind::OutOfMemory, "4 MiB are needed");
        assert_error(Budget::new(MIB), ErrorKind::Argument, "has one already");
        drop(budget);
        Tensor::zeros([MIB], DType::F32).map(drop)
    })
}

#[test]
fn a_block_that_reads_a_value_or_writes_a_buffer_does_so_once_and_with_real_numbers() -> Result<()> {
    type Effect = fn(&Param, Var<'_>) -> Result<()>;
    let effects: [Effect; 3] = [
        |buffer, y| buffer.add_scaled(&y.mean_over(0)?.detach()?, 1.0),
        |buffer, y| y.tape().update(buffer, y.clone().select(0, 5)?.value().clone()),
        |_, y| y.max()?.item::<f64>().map(|largest| assert!(largest > 0.5)),
    ];
    for effect in effects {
        let within = |bytes: usize| -> Result<Vec<f64>> {
            let (buffer, tape, _budget) = (Param::buffer(normal(1, &[SIDE])), Tape::new(), Budget::new(bytes)?);
            let (x, own) = (tape.watch(normal(0, &[SIDE])), buffer.clone());
            let y = budgeted([x], move |[x]| {
                let y = pairs(x)?;
                effect(&own, y.clone()).and_then(|()| y.mean_over(1))
            })?;
            drop(counted(y, &Arc::default())?.sum()?.backward()?);
            buffer.value().to_vec()
        };
        let (tape, buffer) = (Tape::inference(), Param::buffer(normal(1, &[SIDE])));
        effect(&buffer, pairs(tape.input(normal(0, &[SIDE])))?)?;
        for bytes in [5 * MIB, 12 * MIB, 100 * MIB] {
            assert_close(&Account::new(Device::CPU).run(|| within(bytes))?, &buffer.value().to_vec()?);
        }
    }
    Ok(())
}

#[test]
fn an_overdraft_is_reported_once_also_beside_another_tape_and_without_a_backward_pass() -> Result<()> {
    accounted(|_| {
        let (_budget, other) = (Budget::new(MIB)?, Tape::new());
        let forward = |tape: &Tape, side: usize, goes_back: bool| {
            let loss = pairs(tape.watch(normal(0, &[side])))?.mean()?;
            if goes_back { loss.backward().map(drop) } else { Ok(()) }
        };
        other.watch(normal(0, &[1]));
        assert_error(forward(&Tape::new(), SIDE, true), ErrorKind::OutOfMemory, "needs a budget of");
        forward(&Tape::new(), 8, true)?;
        drop(other);
        forward(&Tape::new(), SIDE, false)?;
        assert_error(forward(&Tape::new(), SIDE, false), ErrorKind::OutOfMemory, "Tape::inference()");
        Ok(())
    })
}

#[test]
fn a_second_derivative_through_tiles_is_an_error_with_a_cure() {
    let outcome = run(Some(TABLE / 2), |x| {
        let y = budgeted([x.clone()], |[x]| pairs(x)?.mean())?;
        Ok(y.vjp(1.0, &[&x])?.remove(0))
    });
    assert_error(outcome, ErrorKind::Gradient, "state a larger budget");
}

#[test]
fn a_refused_allocation_within_tiles_is_an_error_that_leaks_nothing() -> Result<()> {
    let step = |x: &mut Tensor| {
        let (tape, _budget) = (Tape::new(), Budget::new(96 << 10)?);
        let x = tape.watch(x.clone());
        Ok(vec![budgeted([x.clone()], |[x]| pairs(x)?.max_over(0))?.sum()?.backward()?.of(&x)?])
    };
    let within_an_account = |x: &mut Tensor| Account::new(Device::CPU).run(|| step(x));
    sweep_allocations(|| Ok(normal(0, &[96])), within_an_account, |_| Ok(Vec::new())).map(drop)
}
