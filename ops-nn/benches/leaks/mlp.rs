//! The network that most scenarios train: three Linear(256, 256) with tanh between, on fresh batches of 64.
//!
//! Its params take P = 771 KiB, a weight W = 256 and an activation A = 64. Each bound is a count of such tensors, and
//! [`NUMBERS`] for the losses and the like. On the CUDA stand-in the width is 32 and the batch 16.

use autograd::{Gradients, Layer, Module, Result, Tape, Var};
use harness::{Scenario, device, sized};
use ops_nn::{Activation, Adam, Linear, Optimizer, Sequential, mse};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) const WIDTH: usize = 256;
pub(crate) const BATCH: usize = 64;
pub(crate) const RATE: f64 = 1e-3;

pub(crate) const ACTIVATION: usize = BATCH * WIDTH * size_of::<f32>();
pub(crate) const WEIGHT: usize = WIDTH * WIDTH * size_of::<f32>();
pub(crate) const LAYER: usize = WEIGHT + WIDTH * size_of::<f32>();
pub(crate) const PARAMS: usize = 3 * LAYER;
/// In a matrix product, each of the two threads packs half of a weight.
pub(crate) const SCRATCH: usize = WEIGHT;
/// Room for tensors of one number.
pub(crate) const NUMBERS: usize = 1 << 10;

/// A step peaks at the first layer's gradient, with the params, their gradients, two moments, the batch and a cotangent.
pub(crate) const STEP: usize = 4 * PARAMS + 2 * ACTIVATION + SCRATCH + NUMBERS;

/// Lets a scenario run on CUDA. On the stand-in P is 12,672 bytes and A is 2,048, and it may keep `activations` more
/// than the 4P + 2A of a step.
pub(crate) fn on_cuda(scenario: Scenario, activations: usize) -> Scenario {
    let shrink =
        |scenario: Scenario| scenario.steps(10, 90).peak_bytes(4 * 12_672 + (2 + activations) * 2048 + NUMBERS);
    scenario.on_cuda().when_emulated("a width of 32, batches of 16 and 100 steps", shrink)
}

fn width() -> usize {
    sized(WIDTH, 32)
}

pub(crate) fn linear(random: &mut RandomStream) -> Result<Linear> {
    Linear::new(width(), width(), random)?.to_device(device())
}

pub(crate) fn model() -> Result<Sequential> {
    let random = &mut RandomStream::new(0);
    let model = Sequential::new().then(linear(random)?).then(Activation::Tanh).then(linear(random)?);
    Ok(model.then(Activation::Tanh).then(linear(random)?))
}

pub(crate) fn with_adam() -> Result<(Sequential, Adam)> {
    let model = model()?;
    let optimizer = Adam::new(&model, RATE);
    Ok((model, optimizer))
}

pub(crate) fn tape(step: usize) -> Tape {
    Tape::seeded(0, step)
}

pub(crate) fn batch(tape: &Tape) -> Result<Var<'_>> {
    Ok(tape.input(tape.random().normal_on([sized(BATCH, 16), width()], DType::F32, device())?))
}

/// The error on a fresh batch. The target is the input plus 1, so an untrained network's error is about 2.
pub(crate) fn loss<'t>(model: &dyn Layer, tape: &'t Tape) -> Result<Var<'t>> {
    loss_at(model, batch(tape)?)
}

pub(crate) fn loss_at<'t>(model: &dyn Layer, x: Var<'t>) -> Result<Var<'t>> {
    let target = (x.value() + 1.0)?;
    mse(model.forward(x)?, target)
}

/// One plain step, which gives its loss.
pub(crate) fn train(model: &dyn Layer, optimizer: &mut dyn Optimizer, step: usize) -> Result<f64> {
    let tape = tape(step);
    let loss = loss(model, &tape)?;
    optimizer.step(loss.backward()?)?;
    loss.item()
}

/// Checks the error on a batch that training never saw.
pub(crate) fn ensure_trained(model: &dyn Layer) -> Result<()> {
    let error = loss(model, &tape(usize::MAX).recording(false))?.item::<f64>()?;
    ensure!(error < 1.8, Check, "training has left the error at {error}");
    Ok(())
}

pub(crate) fn ensure_close(model: &dyn Module, got: &Gradients, want: &Gradients) -> Result<()> {
    for param in model.params() {
        let (got, want) = (got.of(&param)?, want.of(&param)?);
        let error = ((got - &want)?.norm()? / want.norm())?.item::<f64>()?;
        ensure!(error < 1e-5, Check, "a gradient is off by a share of {error}");
    }
    Ok(())
}
