//! The timed workloads of reversible sequences, and the U-Net whose memory is measured.

#[path = "../examples/common/unet.rs"]
mod unet;

use std::process::ExitCode;

use autograd::{Layer, Module, Result, Tape};
use harness::{Timer, Workload, device, sized};
use ops_nn::{Activation, Adam, Conv, ConvOptions, GroupNorm, Optimizer, Sequential};
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::{DType, RandomStream, ensure};
use unet::{Design, UNet};

fn main() -> ExitCode {
    harness::run_workloads(&[
        Workload::new("reversible-2d", |timer| train(timer, &sized([8, 32, 64, 64], [1, 8, 8, 8]), 16))
            .on_cuda()
            .when_emulated("a state of 1×8×8×8"),
        Workload::new("reversible-3d", |timer| train(timer, &sized([1, 60, 32, 32, 32], [1, 8, 4, 4, 4]), 4))
            .on_cuda()
            .when_emulated("a state of 1×8×4×4×4"),
        Workload::new("unet-128", |timer| unet(timer, 1, false)).only_by_name().on_cuda(),
        Workload::new("unet-128-plain", |timer| unet(timer, 1, true)).only_by_name().on_cuda(),
        Workload::new("unet-128-deep", |timer| unet(timer, 4, false)).only_by_name().on_cuda(),
        Workload::new("unet-128-deep-plain", |timer| unet(timer, 4, true)).only_by_name().on_cuda(),
    ])
}

/// An Adam step on the mean square of the output, with the input's gradient.
fn train(timer: &mut Timer, shape: &[usize], depth: usize) -> Result<()> {
    let (mut random, half, kernel) = (RandomStream::new(0), shape[1] / 2, vec![3; shape.len() - 2]);
    let x = random.normal_on(shape, DType::F32, device())?;
    let mut inner = || -> Result<Sequential> {
        let conv = Conv::new(half, half, &kernel, ConvOptions::new().padding(1), &mut random)?.without_bias();
        Ok(Sequential::new().then(GroupNorm::new(half / 2, half)?).then(Activation::LeakyRelu(0.01)).then(conv))
    };
    let model =
        (0..depth).map(|_| Ok(AdditiveCoupling::new(inner()?, inner()?))).collect::<Result<ReversibleSequence>>()?;
    model.set_device(device())?;
    let input_gradient = |model: &ReversibleSequence| -> Result<_> {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let mut gradients = model.forward(x.clone())?.square()?.mean()?.backward()?;
        Ok((gradients.remove(&x), gradients))
    };
    timer.show_training(&[&x], &model, || Ok(input_gradient(&model)?.1))?;
    let mut optimizer = Adam::new(&model, 1e-3);
    timer.time(|| optimizer.step(input_gradient(&model)?.1))?;

    let (got, want) = (input_gradient(&model)?.0, input_gradient(&model.plain(true))?.0);
    let error = got.zip(want).map(|(got, want)| ((got - &want)?.norm()? / want.norm()?)?.item::<f64>()).transpose()?;
    ensure!(error.is_some_and(|error| error < 1e-2), Check, "the gradient is off the plain one by {error:?}");
    Ok(())
}

/// One forward and backward pass of the published network, with the sum of its probabilities as the loss.
fn unet(timer: &mut Timer, blocks: usize, is_plain: bool) -> Result<()> {
    let mut random = RandomStream::new(0);
    let design = Design { inputs: 4, classes: 3, widths: [60, 120, 240, 360, 480], blocks, is_plain };
    ensure!(!harness::is_emulated(), Device, "the U-Net is too large for the stand-in");
    let model = UNet::new(&design, &mut random)?.to_device(device())?;
    let x = random.normal_on([1, 4, 128, 128, 128], DType::F32, device())?;
    let count = model.param_count();
    ensure!(blocks > 1 || count == 12_365_283, Check, "the network has {count} params");
    let (gradients, slope) = timer.time_once(|| {
        let tape = Tape::new();
        let y = model.forward(tape.input(x.clone()))?.sigmoid()?;
        let slope = (y.value() - y.value().clone().square()?)?.sum()?.item::<f64>()?;
        Ok((y.sum()?.backward()?, slope))
    })?;
    // The gradients of the head's biases add up to the sigmoid's slopes, Σ y·(1 − y).
    let mut of_biases = gradients.params().filter(|(_, gradient)| gradient.shape() == [design.classes]);
    let total = of_biases.next().map_or(Ok(0.0), |(_, gradient)| gradient.sum()?.item::<f64>())?;
    ensure!((total / slope - 1.0).abs() < 1e-3, Check, "the head's biases got {total}, not {slope}");
    let is_complete = gradients.len() == model.params().len() && gradients.norm()?.is_finite();
    ensure!(is_complete, Check, "some gradients are missing or not finite");
    Ok(())
}
