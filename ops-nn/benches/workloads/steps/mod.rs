//! Whole training steps: forward, cross-entropy, backward and Adam. The models are those of `peers/steps.py`, and
//! their code is the same with and without a budget.

mod pointnet;
mod transformer;
mod unet;

use autograd::{Module, Result, Tape, Tensor, Var};
use harness::{Timer, Workload, device, sized};
use ops_nn::{Adam, Optimizer};
use tensor_core::{DType, RandomStream, ensure};

pub(crate) fn workloads() -> Vec<Workload> {
    let workloads = [
        Workload::new("step-unet", |timer| unet::time(timer, sized([96; 3], [8; 3]), false)),
        Workload::new("step-unet-bf16", |timer| unet::time(timer, sized([96; 3], [8; 3]), true)),
        Workload::new("step-transformer", transformer::time),
        Workload::new("step-pointnet", pointnet::time),
        Workload::new("step-brain", |timer| unet::time(timer, sized([240, 240, 160], [8; 3]), false)).only_by_name(),
    ];
    let steps = workloads.map(|workload| workload.counting_set_up().on_cuda().when_emulated("a small batch"));
    steps.into_iter().chain([Workload::new("load-weights", transformer::time_loading).counting_set_up()]).collect()
}

trait Model: Module {
    fn loss<'t>(&self, inputs: Var<'t>, labels: Var<'t>) -> Result<Var<'t>>;
}

fn draw_labels(random: &mut RandomStream, shape: &[usize], classes: usize) -> Result<Tensor> {
    (random.uniform(shape, DType::F32)? * classes as f64)?.floor()?.to_dtype(DType::I64)
}

fn train(timer: &mut Timer, model: impl Model, batch: [Tensor; 2], classes: usize, is_mixed: bool) -> Result<()> {
    model.set_device(device())?;
    let [inputs, labels] = batch.map(|tensor| tensor.to_device(device()));
    let (inputs, labels, mut adam, mut losses) = (inputs?, labels?, Adam::new(&model, 1e-4), Vec::new());
    timer.show_training(&[&inputs, &labels], &model, || {
        let tape = Tape::new().mixed_precision(is_mixed);
        model.loss(tape.input(inputs.clone()), tape.input(labels.clone()))?.backward()
    })?;
    timer.time(|| {
        let tape = Tape::new().mixed_precision(is_mixed);
        let loss = model.loss(tape.input(inputs.clone()), tape.input(labels.clone()))?;
        adam.step(loss.backward()?)?;
        loss.item::<f64>().map(|loss| losses.push(loss))
    })?;
    // A fresh model does about as well as chance, and then learns its one batch.
    let (is_near_chance, falls) = ((losses[0] - (classes as f64).ln()).abs() < 0.6, losses.is_sorted_by(|a, b| a > b));
    ensure!(is_near_chance && falls, Check, "the losses are {losses:?}");
    Ok(())
}
