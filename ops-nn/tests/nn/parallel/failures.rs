//! Whatever one rank does wrong, the job ends with an error that says what.

use std::panic::catch_unwind;

use autograd::{Gradients, Layer, Module, Param, Result, Tape, Tensor};
use ops_nn::parallel::{Rank, threads};
use ops_nn::{Linear, mse};
use tensor_core::memory::{Account, Refusal};
use tensor_core::{DType, Device, ErrorKind, RandomStream, ensure};

use crate::support::assert_fails;

fn linear(outputs: usize) -> Result<Linear> {
    Linear::new(2, outputs, &mut RandomStream::new(0))
}

fn gradients_of(model: &Linear) -> Result<Gradients> {
    mse(model.forward(Tape::new().input(Tensor::ones([1, 2], DType::F32)?))?, 0.0)?.backward()
}

/// Runs `work` on three ranks, tells it which is the odd one, and checks that every rank hears of the cause.
#[track_caller]
fn assert_all_fail(parts: &[&str], work: impl Fn(&Rank, bool) -> Result<()> + Sync) {
    let outcome = threads(3, |rank| {
        assert_fails(work(rank, rank.index() == 2), parts);
        Ok(())
    });
    assert_fails(outcome, &["an earlier call on this rank failed"]);
}

#[test]
fn models_that_differ_are_an_error_that_names_the_param() {
    let with = |change: fn(&mut [Linear; 2]) -> Result<()>, parts: &[&str]| {
        assert_all_fail(parts, |rank, is_odd| {
            let mut layers = [linear(2)?, linear(2)?];
            if is_odd {
                change(&mut layers)?;
            }
            rank.broadcast(&layers).map(drop)
        });
    };
    with(|layers| linear(3).map(|wider| layers[1] = wider), &["`1.weight`", "[2, 2] on rank 0", "[3, 2] on rank 2"]);
    with(|layers| layers[1].bias.set_dtype(DType::F64), &["`1.bias`", "f32", "f64"]);
    with(|layers| layers[0].bias.take().map(|_| Ok(())).unwrap(), &["rank 2 lacks `0.bias`"]);
    with(
        |layers| {
            layers[0].weight.set_frozen(true);
            Ok(())
        },
        &["`0.weight`", "frozen"],
    );
    with(
        |layers| {
            layers[1].weight = layers[0].weight.clone();
            Ok(())
        },
        &["`1.weight`", "tied to `0.weight`"],
    );
    assert_all_fail(&["rank 0 lacks `1.weight` of rank 2"], |rank, is_odd| {
        rank.broadcast((linear(2)?, is_odd.then(|| linear(2)).transpose()?)).map(drop)
    });
    assert_all_fail(&["average", "`weight`", "f64"], |rank, is_odd| {
        let model = linear(2)?;
        let mut replica = rank.broadcast(&model)?;
        model.set_dtype(if is_odd { DType::F64 } else { DType::F32 })?;
        replica.average(Gradients::new(), 1).map(drop)
    });
}

#[test]
fn threads_may_not_share_one_model() -> Result<()> {
    let model = linear(2)?;
    assert_all_fail(&["share `weight`", "inside the closure"], |rank, _| rank.broadcast(&model).map(drop));
    Ok(())
}

#[test]
fn a_gradient_for_a_param_that_was_not_broadcast_is_an_error() {
    let outcome = threads(2, |rank| {
        let model = linear(2)?;
        rank.broadcast(&model.weight)?.average(gradients_of(&model)?, 1)
    });
    assert_fails(outcome, &["not broadcast", "failures.rs"]);
}

#[test]
fn samples_that_would_overflow_their_sum_are_an_error() {
    let outcome = threads(2, |rank| {
        let model = linear(2)?;
        rank.broadcast(&model)?.average(gradients_of(&model)?, usize::MAX)
    });
    assert_fails(outcome, &["average", "samples at most", &usize::MAX.to_string()]);
}

#[test]
fn ranks_that_are_out_of_step_do_not_hang() {
    assert_all_fail(&["mean", "barrier", "the same calls"], |rank, is_odd| match is_odd {
        true => rank.barrier(),
        false => rank.mean(1.0, 1).map(drop),
    });
    assert_all_fail(&["sum", "one shape"], |rank, is_odd| {
        rank.sum(Tensor::zeros([2 + usize::from(is_odd)], DType::F32)?).map(drop)
    });
    assert_all_fail(&["different replicas"], |rank, is_odd| {
        let mut replicas = [rank.broadcast(linear(2)?)?, rank.broadcast(linear(2)?)?];
        replicas[usize::from(is_odd)].average(Gradients::new(), 1).map(drop)
    });
    let outcome = threads(2, |rank| (0..3 + rank.index()).try_for_each(|_| rank.barrier()));
    assert_fails(outcome, &["equally many steps"]);
}

#[test]
fn the_first_error_or_panic_of_any_rank_reaches_the_caller() {
    let outcome = threads(3, |rank| {
        rank.barrier()?;
        ensure!(rank.index() != 1, Format, "the scan is damaged");
        rank.barrier()
    });
    assert_eq!(outcome.unwrap_err().to_string(), "rank 1: the scan is damaged");
    let panic =
        catch_unwind(|| threads(3, |rank| if rank.index() == 2 { panic!("on purpose") } else { rank.barrier() }));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"on purpose"));
    assert_fails(threads(0, |_| Ok(())), &["1 to 1024", "got 0"]);
}

#[test]
fn a_damaged_checkpoint_ends_the_job() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    assert_fails(threads(2, |rank| rank.read_checkpoint(file.path())), &["rank 0", &file.path().display().to_string()]);
    Ok(())
}

#[test]
fn one_rank_may_run_out_of_memory_anywhere() {
    for request in 1.. {
        let account = Account::new(Device::CPU);
        let work = |rank: &Rank| {
            let (own, model) = (Account::new(Device::CPU), linear(2)?);
            let counter = Param::buffer(Tensor::scalar(0i64)?);
            own.refuse(if rank.is_first() { Refusal::Never } else { Refusal::Only(request) });
            own.run(|| {
                let mut replica = rank.broadcast((&model, &counter))?;
                counter.set(Tensor::scalar(1i64)?)?;
                replica.average(gradients_of(&model)?, 1).map(drop)
            })
        };
        let outcome = account.run(|| threads(2, work));
        assert_eq!(account.usage().live, 0);
        match outcome {
            Ok(_) => return assert!(request > 10),
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
        }
    }
}
