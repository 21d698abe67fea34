//! The leak scenarios of the robust losses.

use autograd::check::Steps;
use autograd::{Module, Param, Result, Tape, Tensor};
use harness::{Scenario, device, sized};
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions, Channels, dct};
use ops_nn::{Adagrad, Adam, AdamW, Optimizer, Sgd};
use tensor_core::{DType, RandomStream, ensure};

harness::leak_scenarios![
    // 3 params, 3 gradients, 6 moments and 3 volumes for the target, the residual and scratch.
    Scenario::new("volume-adaptive")
        .steps(10, 50)
        .peak_bytes(15 * 48 * 40 * 32 * 4)
        .on_cuda()
        // The same 15 volumes, of 3840 bytes each.
        .when_emulated("a volume of 12×10×8, and 10 steps", |scenario| scenario.steps(4, 10).peak_bytes(15 * 3840))
        .variant("SGD", |steps| volume_adaptive(steps, |params| Sgd::new(params, sgd_rate())))
        .variant("SGD with momentum", |steps| volume_adaptive(steps, |params| Sgd::new(params, sgd_rate())
            .momentum(0.9)))
        .variant("Adam", |steps| volume_adaptive(steps, |params| Adam::new(params, 0.01)))
        .variant("AdamW", |steps| volume_adaptive(steps, |params| AdamW::new(params, 0.01)))
        .variant("Adagrad", |steps| volume_adaptive(steps, |params| Adagrad::new(params, 0.01))),
    // 6 tensors of 0.125 MiB at the longest length, and 1 MiB for the plan and scratch.
    Scenario::new("varying-dct").steps(200, 1000).peak_mib(2).run(varying_dct),
];

/// The gradient of a mean shrinks with the number of voxels, so the rate grows with it.
fn sgd_rate() -> f64 {
    sized(100.0, 100.0 / 64.0)
}

/// Fits a volume to a target through the volume loss, which must save one volume and no more.
fn volume_adaptive<O: Optimizer>(steps: &mut Steps, make_optimizer: fn(Vec<Param>) -> O) -> Result<()> {
    let sides @ [depth, width, height] = sized([48, 40, 32], [12, 10, 8]);
    let target = RandomStream::new(0).normal_on([1, depth, width, height, 1], DType::F32, device())?;
    let volume = Param::new(target.full_like(0.0)?);
    let robust = AdaptiveLoss::volume(sides, Channels::Last(1), AdaptiveOptions::new())?.to_device(device())?;
    let mut optimizer = make_optimizer((&volume, &robust).params());
    let (mut first, mut last) = (None, f64::NAN);
    for _ in steps {
        let tape = Tape::new();
        let loss = robust.mean((tape.param(&volume)? - &target)?)?;
        let saved = tape.report().bytes;
        ensure!(saved == target.storage_bytes(), Check, "the loss saved {saved} bytes, and not one volume");
        last = loss.item()?;
        first.get_or_insert(last);
        optimizer.step(loss.backward()?)?;
    }
    ensure!(Some(last) < first, Check, "the loss went from {first:?} to {last}");
    Ok(())
}

/// A new length in every step, which would fill a cache of plans. The gradient of ½·|DCT x|² is x.
fn varying_dct(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    for step in steps {
        let length = if step.gives_floor { 1009 } else { 2 + step.index % 4096 };
        let tape = Tape::new();
        let x = tape.watch(random.normal([8, length], DType::F32)?);
        let gradient: Tensor = (dct(x.clone(), 1)?.square()?.sum()? * 0.5)?.backward()?.of(&x)?;
        let error: f64 = (gradient - x.value())?.abs()?.max()?.item()?;
        ensure!(error < 1e-4, Check, "at the length {length}, the gradient is off by {error}");
    }
    Ok(())
}
