//! Steps that break off. P and the network are those of [`mlp`].

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;

use autograd::check::{Steps, sweep_allocations};
use autograd::{Backward, Forward, Layer, Module, One, Op, Result, Tensor, apply, from_fn};
use harness::Scenario;
use ops_nn::{Adam, Resumable, Sequential};
use tensor_core::cpu::parallel;
use tensor_core::{bail, ensure};

use crate::mlp::{self, STEP};

pub(crate) fn scenarios() -> Vec<Scenario> {
    let faults = [
        Fault::ShapeInForward,
        Fault::ErrorInBackward,
        Fault::PanicInForward,
        Fault::PanicInBackward,
        Fault::PanicOnWorker,
    ];
    let error_midway = faults.into_iter().fold(Scenario::new("error-midway"), |scenario, fault| {
        scenario.variant(format!("{fault:?}"), move |steps| error_midway(steps, fault))
    });
    vec![
        error_midway.steps(10, 100).peak_bytes(STEP),
        Scenario::new("alloc-failure").steps(1, 2).peak_bytes(STEP).run(allocation_failure),
    ]
}

/// An op that passes its input on and saves it, until it fails in its own way.
#[derive(Clone, Copy, Debug, PartialEq, autograd::Saved)]
enum Fault {
    ShapeInForward,
    ErrorInBackward,
    PanicInForward,
    PanicInBackward,
    PanicOnWorker,
}

impl Op for Fault {
    const NAME: &str = "fault";
    type In = One;
    type Out = One;
    type Saved = (Self, Tensor);

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        match self {
            Self::ShapeInForward => _ = x.matmul(&x)?,
            Self::PanicInForward => panic_quietly(),
            Self::PanicOnWorker => {
                // The barrier keeps one thread from taking both jobs.
                let both = Barrier::new(parallel::threads().min(2));
                parallel::try_for_each(0..2, |_| {
                    let _held = x.copy()?;
                    both.wait();
                    panic_quietly()
                })?;
            }
            Self::ErrorInBackward | Self::PanicInBackward => {}
        }
        Ok((x.clone(), (self, x)))
    }

    fn backward((fault, _x): Self::Saved, _: Tensor, _: &mut Backward) -> Result<Tensor> {
        if fault == Self::PanicInBackward {
            panic_quietly();
        }
        bail!(Numerical, "this failure is planned")
    }
}

/// Unwinds without calling the panic hook, which would print.
fn panic_quietly() -> ! {
    resume_unwind(Box::new("this panic is planned"))
}

fn error_midway(steps: &mut Steps, fault: Fault) -> Result<()> {
    let (model, mut optimizer) = mlp::with_adam()?;
    let faulty = from_fn(|x| {
        let (before, after) = model.layers().split_at(3);
        let x = apply(fault, before.iter().try_fold(x, |x, layer| layer.forward(x))?)?;
        after.iter().try_fold(x, |x, layer| layer.forward(x))
    });
    let should_panic = !matches!(fault, Fault::ShapeInForward | Fault::ErrorInBackward);
    for step in steps {
        let outcome = catch_unwind(AssertUnwindSafe(|| mlp::train(&faulty, &mut optimizer, step.index)));
        let is_as_planned = outcome.map_or(should_panic, |result| !should_panic && result.is_err());
        ensure!(is_as_planned, Check, "the step did not fail as planned");
        mlp::train(&model, &mut optimizer, step.index)?;
    }
    mlp::ensure_trained(&model)
}

fn allocation_failure(steps: &mut Steps) -> Result<()> {
    for _ in steps {
        for failing_step in 0..2 {
            let make = || {
                let (model, mut optimizer) = mlp::with_adam()?;
                (0..failing_step).try_for_each(|step| mlp::train(&model, &mut optimizer, step).map(drop))?;
                Ok((model, optimizer))
            };
            let step = |(model, optimizer): &mut (Sequential, Adam)| {
                // The new state is the result: a tensor for the loss could fail after the update is made.
                mlp::train(model, optimizer, failing_step).map(|_| Vec::new())
            };
            let state = |(model, optimizer): &(Sequential, Adam)| {
                let params = model.params().into_iter().map(|param| param.value());
                params.chain(optimizer.state()?.into_values()).map(digest).collect()
            };
            let allocations = sweep_allocations(make, step, state)?;
            ensure!(allocations > 10, Check, "the sweep met only {allocations} allocations");
        }
    }
    Ok(())
}

/// A hash of the bits in an `f32` tensor, which any change of one element alters. The sweep's own copies of the whole
/// state would take more heap than the steps that it checks.
fn digest(tensor: Tensor) -> Result<Tensor> {
    let Ok(values) = tensor.as_slice::<f32>() else { return Ok(tensor) };
    let mix = |hash: i64, value: &f32| (hash.rotate_left(5) ^ i64::from(value.to_bits())).wrapping_mul(0x100_0000_01B3);
    Tensor::scalar(values.iter().fold(0, mix))
}
