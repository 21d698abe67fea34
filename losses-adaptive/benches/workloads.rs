//! The timed workloads of the robust losses and the DCT.

use std::f64::consts::{E, PI};
use std::process::ExitCode;

use autograd::{Module, Result, Tape, Tensor};
use harness::{Timer, Workload, device, sized};
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions, Channels, dct};
use tensor_core::{DType, Device, RandomStream, ensure};

fn main() -> ExitCode {
    let volume = |timer: &mut Timer, batch, sides: [usize; 3]| {
        let sides @ [depth, width, height] = shrunk(sides);
        let robust = AdaptiveLoss::volume(sides, Channels::Last(1), AdaptiveOptions::new())?;
        mean_loss(timer, &robust, &[batch, depth, width, height, 1])
    };
    let workloads = [
        Workload::new("adaptive", |timer| {
            let columns = sized(65536, 256);
            mean_loss(timer, &AdaptiveLoss::new([columns], AdaptiveOptions::new())?, &[64, columns])
        }),
        Workload::new("adaptive-volume", move |timer| volume(timer, 2, [96, 112, 96])),
        Workload::new("adaptive-mni", move |timer| volume(timer, 1, [197, 233, 189])).only_by_name(),
        Workload::new("dct-128", |timer| cosine_transform(timer, [128, 128, 128])),
        Workload::new("dct-mni", |timer| cosine_transform(timer, [197, 233, 189])),
    ];
    harness::run_workloads(
        &workloads.map(|workload| workload.on_cuda().when_emulated("256 columns, or an eighth of each side")),
    )
}

fn shrunk(sides: [usize; 3]) -> [usize; 3] {
    sides.map(|side| sized(side, side / 8))
}

/// The mean loss and all three gradients.
fn mean_loss(timer: &mut Timer, robust: &AdaptiveLoss, shape: &[usize]) -> Result<()> {
    robust.set_device(device())?;
    let x = RandomStream::new(0).normal_on(shape, DType::F32, device())?;
    let (loss, gradients, leaf) = timer.time(|| {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let loss = robust.mean(x.clone())?;
        Ok((loss.item::<f64>()?, loss.backward()?, x.leaf()))
    })?;
    ensure!(gradients.len() == 3, Check, "there are {} gradients", gradients.len());
    timer.show_inputs([&x])?;
    timer.show_results([&gradients.of(leaf)?])?;

    // At α = c = 1, the loss is √(1 + r²) − 1 + ln(2e·K₁(1)), and ⟨x, gradient⟩ is the mean of r²/√(1 + r²).
    const BESSEL_K1_AT_1: f64 = 0.601_907_230_197_234_6;
    let r = robust.coefficients(Tape::inference().input(x.clone()))?.detach()?.to_device(Device::CPU)?;
    let mean_of = |function: fn(f64) -> f64| r.clone().map(function)?.mean()?.item::<f64>();
    ensure_close("the loss", loss, mean_of(|r| r.hypot(1.0) - 1.0)? + (2.0 * E * BESSEL_K1_AT_1).ln())?;
    let along_x = (gradients.of(leaf)? * &x)?.sum()?.item()?;
    ensure_close("the gradient along x", along_x, mean_of(|r| r * r / r.hypot(1.0))?)
}

fn cosine_transform(timer: &mut Timer, sides: [usize; 3]) -> Result<()> {
    let sides = shrunk(sides);
    let x = RandomStream::new(0).normal_on(sides, DType::F32, device())?;
    let coefficients = timer.time(|| dct(Tape::inference().input(x.clone()), ..)?.detach())?;
    timer.show_inputs([&x])?;
    timer.show_results([&coefficients])?;
    ensure_close("the norm", coefficients.norm()?.item()?, x.norm()?.item()?)?;

    // One coefficient, by its definition.
    let (mut got, mut want) = (coefficients, x.to_device(Device::CPU)?.to_dtype(DType::F64)?);
    for (frequency, side) in sized([5, 62, 111], [5, 8, 13]).into_iter().zip(sides).rev() {
        let angle = PI * frequency as f64 / side as f64;
        let basis = Tensor::from_fn([side], |j| (2.0 / side as f64).sqrt() * (angle * (j as f64 + 0.5)).cos())?;
        (got, want) = (got.select(-1, frequency)?, (want * basis)?.sum_over(-1)?);
    }
    ensure_close("a coefficient", got.item()?, want.item()?)
}

fn ensure_close(what: &str, got: f64, want: f64) -> Result<()> {
    ensure!((got - want).abs() <= 1e-5 * want.abs().max(1.0), Check, "{what} is {got}, not {want}");
    Ok(())
}
