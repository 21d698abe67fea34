//! One step of SGD with momentum for a ResNet-18, on 8 images of 224 × 224.

#[path = "../../examples/resnet/model.rs"]
mod model;

use autograd::{Result, Tape};
use harness::{Timer, Workload};
use ops_nn::{Optimizer, Sgd, cross_entropy};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn workloads() -> Vec<Workload> {
    vec![Workload::new("resnet18", train).only_by_name()]
}

fn train(timer: &mut Timer) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let model = model::ResNet18::new(1000, random)?;
    let (images, classes) = (random.normal([8, 3, 224, 224], DType::F32)?, random.integers([8], 0..1000)?);
    let (mut optimizer, mut first) = (Sgd::new(&model, 1e-3).momentum(0.9), None);
    let last = timer.time(|| {
        let tape = Tape::new();
        let loss = cross_entropy(model.forward(tape.input(images.clone()), |_, _| Ok(()))?, &classes)?;
        let value = loss.item::<f64>()?;
        first.get_or_insert(value);
        optimizer.step(loss.backward()?).map(|()| value)
    })?;
    ensure!(Some(last) < first && last > 0.0, Check, "the loss went from {first:?} to {last}");
    Ok(())
}
