//! A step of the `fine_tune` example on 16 images of 112²: LoRA under checkpoints, on frozen weights in bf16.

#[path = "../../examples/fine_tune/model.rs"]
mod model;

use autograd::{Layer, Module, Result, Tape};
use harness::{Timer, Workload};
use ops_nn::{AdamW, Linear, Optimizer, cross_entropy};
use tensor_core::{DType, RandomStream, ensure};

use model::{Dinov2, FEATURES};

pub(crate) fn workloads() -> Vec<Workload> {
    vec![Workload::new("fine-tune", time)]
}

fn time(timer: &mut Timer) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let (images, labels) = (random.normal([16, 3, 112, 112], DType::F32)?, random.integers([16], 0..10)?);
    let model = (Dinov2::new(random)?, Linear::new(FEATURES, 10, random)?);
    model.set_frozen_dtype(DType::BF16)?;
    let (mut optimizer, mut losses) = (AdamW::new(&model, 1e-4), Vec::new());
    let backward = || {
        let tape = Tape::new().mixed_precision(true);
        let loss = cross_entropy(model.1.forward(model.0.forward(tape.input(images.clone()))?)?, &labels)?;
        Ok::<_, autograd::Error>((loss.item::<f64>()?, loss.backward()?))
    };
    timer.show_training(&[&images, &labels], &model, || Ok(backward()?.1))?;
    timer.time(|| {
        let (loss, gradients) = backward()?;
        optimizer.step(gradients).map(|()| losses.push(loss))
    })?;
    ensure!(losses.last() < losses.first(), Check, "the losses are {losses:?}");
    Ok(())
}
