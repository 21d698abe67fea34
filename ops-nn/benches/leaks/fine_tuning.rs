//! Mixed precision must keep no rounded or widened copy of a weight from step to step.

use autograd::check::Steps;
use autograd::{Layer, Module, Result, Tape};
use harness::Scenario;
use ops_nn::{Activate, Adam, Linear, Lora, Optimizer, mse};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn scenarios() -> Vec<Scenario> {
    // The base takes 2 MiB while it is made in f32, and 1 MiB more as it is rounded.
    vec![Scenario::new("mixed-precision").steps(10, 100).peak_bytes(3300 << 10).run(adapters)]
}

fn adapters(steps: &mut Steps) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let layer = Lora::new(Linear::new(1024, 512, random)?, 4, random)?;
    layer.set_frozen_dtype(DType::BF16)?;
    let (x, mut optimizer, mut losses) = (random.normal([8, 1024], DType::F32)?, Adam::new(&layer, 1e-2), [0.0; 2]);
    for (step, _) in steps.enumerate() {
        let tape = Tape::new().mixed_precision(true);
        let loss = mse(layer.forward(tape.input(x.clone()))?.gelu()?, 0.5)?;
        losses[step.min(1)] = loss.item::<f64>()?;
        optimizer.step(loss.backward()?)?;
    }
    ensure!(losses[1] < 0.5 * losses[0], Check, "the first and the last loss are {losses:?}");
    Ok(())
}
