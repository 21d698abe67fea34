//! An Adam step of a 784-1024-1024-10 network on a batch of 256.

use autograd::{Layer, Result, Tape};
use harness::{Timer, Workload};
use ops_nn::{Activation, Adam, Linear, Optimizer, Sequential, mse};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn workloads() -> Vec<Workload> {
    vec![Workload::new("mlp", mlp)]
}

fn mlp(timer: &mut Timer) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let model = Sequential::new()
        .then(Linear::new(784, 1024, random)?)
        .then(Activation::Relu)
        .then(Linear::new(1024, 1024, random)?)
        .then(Activation::Relu)
        .then(Linear::new(1024, 10, random)?);
    let (x, mut optimizer) = (random.normal([256, 784], DType::F32)?, Adam::new(&model, 1e-3));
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
