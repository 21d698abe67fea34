//! Whole training runs within a budget.

use std::ops::Range;
use std::path::Path;

use autograd::{Budgeted, Layer, Module, Result, Tape, Tensor};
use ops_nn::data::prefetch;
use ops_nn::{Activation, Adam, BatchNorm, Checkpoint, Conv, ConvOptions, Dropout, GroupNorm, Linear, Optimizer};
use ops_nn::{Attention, Sequential, mse, parallel};
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::{DType, Device, RandomStream};

use super::{least_in, within};
use crate::support::{assert_close, assert_fails, contents, normal};

type Contents = Vec<Vec<f64>>;

fn conv(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Conv> {
    Ok(Conv::new(inputs, outputs, [3, 3], ConvOptions::new().padding(1), random)?.without_bias())
}

/// Each block is wide inside and narrow at its ends.
fn network() -> Result<Sequential> {
    let (random, mut model) = (&mut RandomStream::new(0), Sequential::new());
    for _ in 0..3 {
        let wide = Sequential::new().then(conv(2, 16, random)?).then(BatchNorm::new(16)?).then(Activation::Gelu);
        model.push(Budgeted::new(wide.then(Dropout::new(0.2)?).then(conv(16, 2, random)?)));
    }
    model.set_dtype(DType::F64).map(|()| model)
}

/// Its sides change from step to step, and the first is the largest.
fn batch(step: usize) -> Tensor {
    normal(&[2, 2, 96 - 17 * (step % 3), 64 - 9 * (step % 2)], step as u64)
}

fn train(model: Sequential, steps: Range<usize>, file: Option<&Path>) -> Result<Contents> {
    let mut adam = Adam::new(&model, 0.01);
    if let Some(file) = file.filter(|_| steps.start > 0) {
        Checkpoint::read(file)?.restore(&model, &mut [&mut adam])?;
    }
    for (step, batch) in steps.clone().zip(prefetch(steps.map(batch), 2)?) {
        let tape = Tape::seeded(0, step);
        adam.step(mse(model.forward(tape.input(batch))?, 1.0)?.backward()?)?;
    }
    file.map(|file| Checkpoint::of(&model).with_optimizer(&adam)?.save(file)).transpose()?;
    Ok(contents(&model))
}

fn run(budget: Option<usize>, steps: Range<usize>, file: Option<&Path>) -> Result<(Contents, usize)> {
    within(Device::CPU, budget, network, |model| train(model, steps, file))
}

#[test]
fn training_on_changing_shapes_fits_and_ends_like_the_plain_run() -> Result<()> {
    let (want, plain_peak) = run(None, 0..4, None)?;
    for budget in [plain_peak * 9 / 10, plain_peak * 2 / 3, plain_peak * 2 / 5] {
        assert_close(&run(Some(budget), 0..4, None)?.0.concat(), &want.concat(), 1e-9);
    }
    Ok(())
}

#[test]
fn a_budget_that_forces_nothing_changes_no_bit() -> Result<()> {
    assert!(run(Some(1 << 30), 0..3, None)?.0 == run(None, 0..3, None)?.0);
    Ok(())
}

#[test]
fn a_run_resumes_bit_for_bit() -> Result<()> {
    let (folder, plain_peak) = (tempfile::tempdir()?, run(None, 0..1, None)?.1);
    let file = folder.path().join("run.safetensors");
    for budget in [plain_peak * 3 / 4, plain_peak / 2].map(Some) {
        run(budget, 0..2, Some(&file))?;
        assert!(run(budget, 2..5, Some(&file))?.0 == run(budget, 0..5, None)?.0);
    }
    Ok(())
}

/// The optimiser's state is most of the memory here, and does not exist in the first step.
#[test]
fn the_least_budget_of_the_first_step_holds_for_the_next() -> Result<()> {
    let build = || {
        let random = &mut RandomStream::new(0);
        let layer =
            |_| Ok(Budgeted::new(Sequential::new().then(Linear::new(256, 256, random)?).then(Activation::Gelu)));
        Ok(((0..4).map(layer).collect::<Result<Vec<_>>>()?, random.normal([512, 256], DType::F32)?))
    };
    let run = |budget| {
        within(Device::CPU, Some(budget), build, |(layers, x)| {
            let mut adam = Adam::new(&layers, 0.01);
            (0..3).try_for_each(|_| {
                let tape = Tape::new();
                adam.step(
                    layers.iter().try_fold(tape.input(x.clone()), |x, layer| layer.forward(x))?.mean()?.backward()?,
                )
            })
        })
    };
    let error = run(2 << 20).expect_err("the params and their moments take 3 MiB");
    let least = least_in(&error);
    assert_fails::<()>(
        Err(error),
        &["params, optimiser state and data", "the gradients of params", "the inputs of blocks"],
    );
    run(least)?;
    least_in(&run(least * 9 / 10).expect_err("the least budget is tight"));
    Ok(())
}

#[test]
fn the_error_names_the_layer_that_keeps_a_block_from_tiles() -> Result<()> {
    let build = || Ok((Budgeted::new(Linear::new(16, 16, &mut RandomStream::new(0))?), normal(&[1, 1, 512, 16], 0)));
    let outcome = within(Device::CPU, Some(100 << 10), build, |(layer, x)| {
        let tape = Tape::new();
        let y = layer.run([tape.input(x.to_dtype(DType::F32)?)], |layer, [x]| {
            Attention::new().forward(layer.forward(x.clone())?, x.clone(), x)
        });
        y?.sum()?.backward().map(drop)
    });
    assert_fails(outcome, &["needs a budget of", "cannot be cut into tiles", "attention", file!()]);
    Ok(())
}

#[test]
fn inference_runs_in_tiles_too() -> Result<()> {
    let infer = |model: Sequential| {
        let tape = Tape::inference();
        model.forward(tape.input(batch(0)))?.to_vec::<f64>()
    };
    let (want, plain_peak) = within(Device::CPU, None, network, infer)?;
    assert_close(&within(Device::CPU, Some(plain_peak * 2 / 3), network, infer)?.0, &want, 1e-12);
    Ok(())
}

#[test]
fn reversible_sequences_train_beside_blocks_within_them_and_around_them() -> Result<()> {
    let build = || {
        let random = &mut RandomStream::new(1);
        let mut inner = || {
            let wide = Sequential::new().then(conv(1, 8, random)?).then(GroupNorm::new(2, 8)?).then(Activation::Gelu);
            Ok::<_, autograd::Error>(wide.then(conv(8, 1, random)?))
        };
        let around = ReversibleSequence::new().then(AdditiveCoupling::new(Budgeted::new(inner()?), inner()?));
        let enclosed = ReversibleSequence::new().then(AdditiveCoupling::new(inner()?, inner()?));
        let model = network()?.then(around).then(Budgeted::new(enclosed));
        model.set_dtype(DType::F64).map(|()| model)
    };
    let run = |budget| within(Device::CPU, budget, build, |model| train(model, 0..2, None));
    let (want, plain_peak) = run(None)?;
    assert_close(&run(Some(plain_peak * 3 / 5))?.0.concat(), &want.concat(), 1e-9);
    Ok(())
}

#[test]
fn ranks_on_threads_share_one_budget() -> Result<()> {
    let train = |()| {
        parallel::threads(2, |rank| {
            let model = network()?;
            let (mut adam, mut replica) = (Adam::new(&model, 0.01), rank.broadcast(&model)?);
            for step in 0..3 {
                let tape = rank.tape(0, step);
                let loss = mse(model.forward(tape.input(batch(step + 6 * rank.index())))?, 1.0)?;
                adam.step(replica.average(loss.backward()?, 2)?)?;
            }
            Ok(contents(&model).concat())
        })
    };
    let run = |budget| within(Device::CPU, budget, || Ok(()), train);
    let (want, least) = (run(None)?.0, least_in(&run(Some(1 << 20)).expect_err("two ranks need more")));
    assert!(least < self::run(None, 0..1, None)?.1, "two ranks need {least} bytes, which is more than one plain step");
    assert_close(&run(Some(least))?.0.concat(), &want.concat(), 1e-9);
    Ok(())
}
