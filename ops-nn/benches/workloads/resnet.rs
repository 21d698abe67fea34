//! One step of SGD with momentum for a ResNet-18, on 8 images of 224 × 224.

#[path = "../../examples/resnet/model.rs"]
mod model;

use autograd::{Module, Result, Tape};
use harness::{Timer, Workload, device, sized};
use ops_nn::{Optimizer, Sgd, cross_entropy};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn workloads() -> Vec<Workload> {
    vec![Workload::new("resnet18", train).only_by_name().on_cuda().when_emulated("2 images of 32 × 32")]
}

fn train(timer: &mut Timer) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let model = model::ResNet18::new(1000, random)?.to_device(device())?;
    let (count, side) = sized((8, 224), (2, 32));
    let images = random.normal_on([count, 3, side, side], DType::F32, device())?;
    let classes = random.integers([count], 0..1000)?.to_device(device())?;
    timer.show_training(&[&images, &classes], &model, || {
        cross_entropy(model.forward(Tape::new().input(images.clone()), |_, _| Ok(()))?, &classes)?.backward()
    })?;
    let mut optimizer = Sgd::new(&model, 1e-3).momentum(0.9);
    let mut step = || {
        let tape = Tape::new();
        let loss = cross_entropy(model.forward(tape.input(images.clone()), |_, _| Ok(()))?, &classes)?;
        optimizer.step(loss.backward()?)?;
        loss.item::<f64>()
    };
    let (first, last) = (step()?, timer.time(&mut step)?);
    ensure!(last < first && last > 0.0, Check, "the loss went from {first} to {last}");
    Ok(())
}
