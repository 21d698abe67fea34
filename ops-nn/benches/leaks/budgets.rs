//! Recipes, blocks that run again, and tiles must all end with their step.
//!
//! A block is two rounds of convolution, norm and ReLU on 16 channels of 128 × 128, so an activation A takes 1 MiB.

use autograd::check::Steps;
use autograd::{Budget, Budgeted, Layer, Result, Tape};
use harness::Scenario;
use ops_nn::{Activation, Adam, BatchNorm, Conv, ConvOptions, Dropout, Optimizer, Sequential, mse};
use tensor_core::memory::MIB;
use tensor_core::{DType, RandomStream, ensure};

const CHANNELS: usize = 16;
const SIDE: usize = 128;

pub(crate) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, mebibytes| Scenario::new(name).steps(6, 18).peak_mib(mebibytes);
    vec![
        // The outputs of four convolutions, one that is computed again, and a cotangent. Bits, params and scratch take
        // under one more. Keeping each ReLU's and dropout's output would add 5A.
        scenario("lean-step", 7).run(|steps| train(steps, [2, 1], None, "conv")),
        // Without running again, 12 blocks would keep their inputs and two outputs each, which is 35A.
        scenario("budget-blocks", 24).run(|steps| train(steps, [12, 1], Some(24 * MIB), "conv")),
        // With 4 samples, one activation takes 4 MiB.
        scenario("budget-tiles", 6).run(|steps| train(steps, [1, 4], Some(6 * MIB), "tiles")),
    ]
}

/// The tape's report must name `op`, which shows that the step ran as the scenario means it to.
fn train(steps: &mut Steps, [blocks, samples]: [usize; 2], budget: Option<usize>, op: &str) -> Result<()> {
    let (random, mut model) = (&mut RandomStream::new(0), Sequential::new());
    for block in 0..blocks {
        let mut layers = Sequential::new();
        for inputs in [if block == 0 { 1 } else { CHANNELS }, CHANNELS] {
            let conv = Conv::new(inputs, CHANNELS, [3, 3], ConvOptions::new().padding(1), random)?;
            layers = layers.then(conv).then(BatchNorm::new(CHANNELS)?).then(Activation::Relu);
        }
        layers.push(Dropout::new(0.1)?);
        if block + 1 == blocks {
            layers.push(Conv::new(CHANNELS, 1, [1, 1], ConvOptions::new(), random)?);
        }
        model.push(Budgeted::new(layers));
    }
    let (mut adam, _budget) = (Adam::new(&model, 0.01), budget.map(Budget::new).transpose()?);
    let (mut first, mut last) = (None, 0.0);
    for step in steps {
        let tape = Tape::seeded(0, step.index);
        // No two neighbouring steps have the same shape.
        let x = tape.random().normal([samples, 1, SIDE - step.index % 3, SIDE], DType::F32)?;
        let loss = mse(model.forward(tape.input(x))?, 2.0)?;
        ensure!(tape.report().lines.iter().any(|line| line.op == op), Check, "no `{op}` is on the tape");
        last = loss.item::<f64>()?;
        first.get_or_insert(last);
        adam.step(loss.backward()?)?;
    }
    ensure!(first.is_some_and(|first| last < first), Check, "the loss went from {first:?} to {last}");
    Ok(())
}
