//! An Adam step of a 784-1024-1024-10 network on a batch of 256.

use autograd::{Layer, Module, Result, Tape};
use harness::{Timer, Workload, device, sized};
use ops_nn::{Activation, Adam, Linear, Optimizer, Sequential, mse};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn workloads() -> Vec<Workload> {
    vec![Workload::new("mlp", mlp).on_cuda().when_emulated("hidden layers of 128, and a batch of 8")]
}

fn mlp(timer: &mut Timer) -> Result<()> {
    let (random, width) = (&mut RandomStream::new(0), sized(1024, 128));
    let model = Sequential::new()
        .then(Linear::new(784, width, random)?)
        .then(Activation::Relu)
        .then(Linear::new(width, width, random)?)
        .then(Activation::Relu)
        .then(Linear::new(width, 10, random)?)
        .to_device(device())?;
    let (x, mut optimizer) = (random.normal_on([sized(256, 8), 784], DType::F32, device())?, Adam::new(&model, 1e-3));
    timer.show_training(&[&x], &model, || mse(model.forward(Tape::new().input(x.clone()))?, 0.0)?.backward())?;
    let mut step = || {
        let tape = Tape::new();
        let loss = mse(model.forward(tape.input(x.clone()))?, 0.0)?;
        optimizer.step(loss.backward()?)?;
        loss.item::<f64>()
    };
    let (first, last) = (step()?, timer.time(&mut step)?);
    ensure!(last < first / 2.0, Check, "the loss went from {first} to {last}");
    Ok(())
}
