//! A checkpoint must change nothing but memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use autograd::check::{GradientCheck, scrambled, sweep_op_allocations};
use autograd::{Checkpointed, ErrorKind, Fingerprint, Layer, Module, Param, Result, Tape, Tensor, Var, checkpoint};
use tensor_core::{DType, RandomStream, s};

use crate::support::*;

/// Uses a param, the mode, random numbers, a condition and a buffer that it also updates.
#[derive(Module)]
struct Stateful {
    weight: Param,
    level: Param,
}

impl Stateful {
    fn new() -> Arc<Self> {
        Arc::new(Self { weight: Param::new(normal(0, &[4, 4])), level: Param::buffer(vector(&[1.0])) })
    }
}

impl Layer for Stateful {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        let tape = x.tape();
        let (level, noise) = (tape.read(&self.level)?, tape.random().uniform(x.shape(), x.dtype())?);
        tape.update(&self.level, (&level * 0.9)?)?;
        let x = if tape.is_training() { (x * noise)? } else { x };
        extras.iter().try_fold((x.matmul(&self.weight)? * level)?, |x, extra| x + extra)?.tanh()
    }
}

#[derive(Module)]
struct Twice<L>(L);

impl<L: Layer> Layer for Twice<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        self.0.forward_with(self.0.forward_with(x, extras)?, extras)
    }
}

#[test]
fn nested_checkpoints_give_the_plain_values_gradients_and_buffers() -> Result<()> {
    let outcome = |wrap: fn(Arc<Stateful>) -> Box<dyn Layer>, is_training: bool| -> Result<Vec<f64>> {
        let (layer, tape) = (Stateful::new(), Tape::seeded(1, 0));
        let (x, condition) = (tape.input(normal(1, &[2, 4])), tape.watch(normal(2, &[4])));
        let y =
            tape.with_training(is_training, || wrap(layer.clone()).forward_with(x, std::slice::from_ref(&condition)))?;
        let (values, next_random) = (y.to_vec()?, tape.random().next_f64());
        layer.weight.set(normal(3, &[4, 4]))?;
        let gradients = y.sum()?.backward()?;
        let (by_weight, by_condition) = (gradients.of(&layer.weight)?.to_vec()?, gradients.of(&condition)?.to_vec()?);
        Ok([values, vec![next_random], by_weight, by_condition, layer.level.value().to_vec()?].concat())
    };
    for is_training in [true, false] {
        let plain = outcome(|layer| Box::new(Twice(Twice(layer))), is_training)?;
        accounted(|_| {
            let nested =
                outcome(|layer| Box::new(Checkpointed::new(Twice(Checkpointed::new(Twice(layer))))), is_training)?;
            assert_values(Ok(vector(&nested)), &plain);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn params_train_even_if_the_input_wants_no_gradient_unless_frozen() -> Result<()> {
    let (layer, other) = (Checkpointed::new(Stateful::new()), Param::new(vector(&[1.0])));
    let count = |chosen: &dyn Module| -> Result<usize> {
        let tape = Tape::new();
        Ok((layer.forward(tape.input(normal(0, &[4])))? * &other)?.sum()?.backward_for(chosen)?.len())
    };
    assert_eq!((count(&layer)?, count(&other)?, count(&(&layer, &other))?), (1, 1, 2));
    layer.set_frozen(true);
    assert!(!layer.forward(Tape::new().input(normal(0, &[4])))?.wants_gradient());
    assert_eq!(layer.named_params()[0].0, "weight");
    Ok(())
}

#[test]
fn state_that_bypasses_the_tape_is_an_error_and_not_a_wrong_gradient() {
    let counted = |function: for<'t> fn(Var<'t>, u32) -> Result<Var<'t>>| {
        slope(&[1.0, 2.0], |x| {
            let calls = AtomicU32::new(0);
            checkpoint(x, move |x| function(x, calls.fetch_add(1, Ordering::Relaxed)))
        })
    };
    assert_error(counted(|x, call| x * (1.0 + 1e-6 * f64::from(call))), ErrorKind::Numerical, "through the tape");
    assert_error(counted(|x, call| x.narrow(0, call as usize..)), ErrorKind::Tape, "the shape [1], and not [2]");
    assert_error(counted(|x, _| x * &Param::new(vector(&[1.0]))), ErrorKind::Tape, "which the first run did not");
    assert_values(counted(|x, _| (x - 1.5)?.sqrt()), &[f64::NAN, 0.5 / 0.5f64.sqrt()]);
}

#[test]
fn a_checkpoint_passes_the_checks_and_refuses_a_second_derivative() -> Result<()> {
    fn op([x]: [Var; 1]) -> Result<Var> {
        checkpoint(x, |x| x.clone().sin()? * x.tape().random().uniform(x.shape(), x.dtype()))
    }
    GradientCheck::new().run([normal(0, &[2, 3])], op)?;
    sweep_op_allocations([normal(0, &[2, 3])], op)?;
    assert_error(GradientCheck::new().order(2).run([normal(0, &[2])], op), ErrorKind::Gradient, "without a checkpoint");
    Ok(())
}

/// What can be added to an output of the shape [4, 8] to drown its changes in any norm.
pub(crate) fn blinding_offsets() -> Result<Vec<Tensor>> {
    let part = |items, value| {
        let mut offset = Tensor::zeros([4, 8], DType::F32)?;
        offset.slice_assign(items, value).map(|()| offset)
    };
    let columns = [f64::NEG_INFINITY, -1e9, f64::NAN].map(|value| part(s![.., 3], value));
    columns.into_iter().chain([part(s![1, ..], 1e12), Tensor::full([4, 8], 1e4, DType::F32)]).collect()
}

/// The gradient of a checkpoint of x·noise + offset. `seed` gives each call's seed.
pub(crate) fn slope_with_own_noise(offset: &Tensor, seed: fn(u32) -> u32) -> Result<Tensor> {
    let (tape, calls, offset) = (Tape::new(), AtomicU32::new(0), offset.clone());
    let x = tape.watch(Tensor::ones([4, 8], DType::F32)?.to_device(offset.device())?);
    let y = checkpoint(x.clone(), move |x| {
        let mut random = RandomStream::new(seed(calls.fetch_add(1, Ordering::Relaxed)).into());
        let noise = random.uniform_on([4, 8], DType::F32, x.device())?;
        (x * noise)? + &offset
    })?;
    y.sum()?.backward()?.of(&x)
}

#[test]
fn no_huge_or_missing_value_hides_random_numbers_that_bypass_the_tape() -> Result<()> {
    let want = RandomStream::new(0).uniform([4, 8], DType::F32)?.to_vec::<f32>()?;
    for offset in blinding_offsets()?.into_iter().chain([Tensor::scalar(4e6f32)?]) {
        assert_eq!(slope_with_own_noise(&offset, |_| 0)?.to_vec::<f32>()?, want);
        // Fresh numbers, a switch that flips, a change between the passes, and a coin that seldom differs.
        let seeds: [fn(u32) -> u32; 4] = [|call| call, |call| call % 2, |call| call.min(1), |call| (call == 1).into()];
        for seed in seeds {
            assert_error(slope_with_own_noise(&offset, seed), ErrorKind::Numerical, "through the tape");
        }
    }
    Ok(())
}

#[test]
fn an_output_of_rounding_noise_is_accepted_though_recording_changes_it() -> Result<()> {
    // Unrecorded, the sum takes over the buffer of `exp`. Recorded, that is saved, and the transposed one is taken.
    fn noise(x: Var<'_>) -> Result<Var<'_>> {
        let sum = (x.clone().exp()? + (x.clone().transpose(0, 1)? * 2.0)?)?;
        sum.clone().sum_over(1)? - sum.flip(1)?.sum_over(1)?
    }
    let outcome = |wrap: for<'t> fn(Var<'t>) -> Result<Var<'t>>| -> Result<(Vec<f64>, Vec<f64>)> {
        let tape = Tape::new();
        let x = tape.watch(normal(0, &[70, 70]));
        let y = wrap(x.clone())?;
        Ok((y.to_vec()?, y.sum()?.backward()?.of(&x)?.to_vec()?))
    };
    let (got, want) = (outcome(|x| checkpoint(x, noise))?, outcome(noise)?);
    assert_ne!(got.0, want.0, "recording no longer changes the rounding, so this test needs another function");
    assert_eq!(got.1, want.1);
    Ok(())
}

/// Checks the distances of changes to `x`, whose elements are normal and at least a few thousand.
pub(crate) fn check_fingerprint(x: &Tensor) -> Result<()> {
    let original = Fingerprint::of(x)?;
    assert_eq!(original.distance(&scrambled(x)?)?, 0.0);
    assert_eq!(Fingerprint::of(&x.transpose(0, 1)?)?.distance(&x.transpose(0, 1)?.copy()?)?, 0.0);
    assert_eq!(original.distance(&x.narrow(0, 1..)?)?, f64::INFINITY);
    assert_eq!(Fingerprint::of(&x.narrow(0, ..0)?)?.distance(&x.narrow(0, ..0)?)?, 0.0);

    let mut one_element = x.clone();
    one_element.slice_add(s![1, 2], 1e-5)?;
    assert!(original.distance(&one_element)? > 0.0);
    let unrelated =
        [x * 2.0, x * 0.5, x * 0.0, x * f64::NAN, -x, x.flip(0)].map(|other| (other, Fingerprint::UNRELATED));
    for (other, want) in unrelated.into_iter().chain([(x * 1.0001, 1e-4)]) {
        let ratio = original.distance(&other?)? / want;
        assert!((0.4..2.0).contains(&ratio), "the estimate is {ratio} times {want}");
    }
    let constant = Fingerprint::of(&x.full_like(0.0)?)?;
    assert_eq!(constant.distance(&x.full_like(-0.0)?)?, 0.0);
    // One and the same change in every element may come near a whole period of the wave, so only the mean is known.
    let distances = [1e-30, 1e-9, 0.3, 1.0, -7.0, 1e20].map(|value| constant.distance(&x.full_like(value)?));
    let distances = distances.into_iter().collect::<Result<Vec<_>>>()?;
    assert!(distances.iter().all(|&distance| distance > 1e-5), "{distances:?}");
    assert!(distances.iter().sum::<f64>() / 6.0 > 0.4 * Fingerprint::UNRELATED, "{distances:?}");
    Ok(())
}

#[test]
fn a_fingerprint_estimates_relative_errors_and_ignores_strides() -> Result<()> {
    [DType::F32, DType::F64]
        .into_iter()
        .try_for_each(|dtype| check_fingerprint(&normal(0, &[301, 450]).to_dtype(dtype)?))
}

#[test]
fn random_numbers_that_the_outputs_hide_are_an_error_too() -> Result<()> {
    for (input, gate, offset) in [(1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (1.0, 1.0, -1e9)] {
        let (tape, calls) = (Tape::new(), AtomicU32::new(0));
        let x = tape.watch(Tensor::full([4, 8], input, DType::F32)?);
        let y = checkpoint(x, move |x| {
            let noise = RandomStream::new(calls.fetch_add(1, Ordering::Relaxed).into()).uniform([4, 8], DType::F32);
            ((x * noise)? * gate)? + offset
        })?;
        assert_error(y.sum()?.backward(), ErrorKind::Numerical, "other constants");
    }
    Ok(())
}
