//! Whatever undoing the layers loses, the gradients are those of the plain mode.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use autograd::{Gradients, Layer, Module, Result, Tape, Tensor, from_fn};
use ops_nn::{Activation, Adam, Conv, ConvOptions, GroupNorm, Optimizer, Sequential};
use ops_reversible::{AdditiveCoupling, AffineCoupling, Invertible, ReversibleSequence};
use tensor_core::{DType, RandomStream, s};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::support::{Scale, assert_fails, normal};

/// A kind of network whose F and G end in a convolution.
#[derive(Clone, Copy, Debug)]
struct Family {
    has_norm: bool,
    has_bias: bool,
    activation: Activation,
    kernel: usize,
    gain: f64,
    is_affine: bool,
}

const BARE: Family =
    Family { has_norm: false, has_bias: true, activation: Activation::Relu, kernel: 3, gain: 1.0, is_affine: false };
const UNBIASED: Family = Family { has_bias: false, ..BARE };
const NORMED: Family = Family { has_norm: true, activation: Activation::LeakyRelu(0.01), ..BARE };
const AFFINE: Family = Family { is_affine: true, ..NORMED };
const SMOOTH_AFFINE: Family = Family { has_norm: false, activation: Activation::Tanh, ..AFFINE };

impl Family {
    fn build(self, blocks: usize, channels: usize, seed: u64) -> Result<ReversibleSequence> {
        let (mut random, half) = (RandomStream::new(seed), channels / 2);
        let mut inner = || -> Result<Sequential> {
            let (outputs, options) = (if self.is_affine { channels } else { half }, ConvOptions::new());
            let conv = Conv::new(half, outputs, [self.kernel; 2], options.padding(self.kernel / 2), &mut random)?;
            conv.weight.set((conv.weight.value() * self.gain)?)?;
            let start = Sequential::new();
            let start = if self.has_norm { start.then(GroupNorm::new(half / 2, half)?) } else { start };
            Ok(start.then(self.activation).then(if self.has_bias { conv } else { conv.without_bias() }))
        };
        let block = |_| -> Result<Box<dyn Invertible>> {
            let (f, g) = (inner()?, inner()?);
            Ok(if self.is_affine { Box::new(AffineCoupling::new(f, g)) } else { Box::new(AdditiveCoupling::new(f, g)) })
        };
        (0..blocks).map(block).collect()
    }
}

/// Inputs that rounding treats badly.
#[derive(Clone, Copy, Debug)]
enum Input {
    Ordinary,
    LargeSample,
    TinySample,
    LargeChannel,
    LargeRegion,
    LargePixel,
    Offset,
    Rectified,
    ZeroBackground,
}

impl Input {
    const ALL: [Self; 9] = [
        Self::Ordinary,
        Self::LargeSample,
        Self::TinySample,
        Self::LargeChannel,
        Self::LargeRegion,
        Self::LargePixel,
        Self::Offset,
        Self::Rectified,
        Self::ZeroBackground,
    ];

    fn draw(self, shape: [usize; 4], seed: u64) -> Result<Tensor> {
        let (x, mut factor) = (RandomStream::new(!seed).normal(shape, DType::F32)?, Tensor::ones(shape, DType::F32)?);
        match self {
            Self::Ordinary => {}
            Self::LargeSample => factor.slice_assign(s![0], 1e4)?,
            Self::TinySample => factor.slice_assign(s![0], 1e-6)?,
            Self::LargeChannel => factor.slice_assign(s![.., 1], 1e4)?,
            Self::LargeRegion => factor.slice_assign(s![.., .., ..3, ..3], 1e5)?,
            Self::LargePixel => factor.slice_assign(s![0, 0, 4, 4], 1e9)?,
            Self::Offset => return x + 1e4,
            Self::Rectified => return x.map(|value| value.max(0.0)),
            Self::ZeroBackground => factor.slice_assign(s![.., .., 2..], 0.0)?,
        }
        x * factor
    }
}

/// The gradient of each sample of the input, and then of each param.
fn gradients(model: &ReversibleSequence, x: &Tensor, is_inverse: bool) -> Result<Vec<Tensor>> {
    let tape = Tape::seeded(0, 0);
    let x = tape.watch(x.clone());
    let y = if is_inverse { model.inverse(x.clone(), &[]) } else { model.forward(x.clone()) }?;
    let gradients = tape.backward_from([(y, tape.random().normal(x.shape(), x.dtype())?)])?;
    let of_samples = gradients.of(&x)?.chunk(0, x.shape()[0])?;
    of_samples.into_iter().map(Ok).chain(model.params().iter().map(|param| gradients.of(param))).collect()
}

/// The largest relative error of a gradient against the plain mode's, where that one is finite.
fn worst_error(model: ReversibleSequence, x: &Tensor, is_inverse: bool) -> Result<f64> {
    let (got, mut worst) = (gradients(&model, x, is_inverse)?, 0.0);
    for (got, want) in got.iter().zip(gradients(&model.plain(true), x, is_inverse)?) {
        let (got, want) = (got.to_dtype(DType::F64)?, want.to_dtype(DType::F64)?);
        let (error, norm) = ((got - &want)?.norm()?.item::<f64>()?, want.norm()?.item::<f64>()?);
        if norm.is_finite() && error != 0.0 {
            worst = std::cmp::max_by(worst, (error / norm).abs(), f64::total_cmp);
        }
    }
    Ok(worst)
}

#[test]
fn a_large_sample_does_not_hide_the_drift_of_another() -> Result<()> {
    for seed in 0..3 {
        let error = worst_error(AFFINE.build(32, 16, seed)?, &Input::LargeSample.draw([2, 16, 8, 8], seed)?, false)?;
        assert!(error < 1e-5, "seed {seed}: {error:e}");
    }
    Ok(())
}

#[test]
fn drift_flips_no_relu_of_a_deep_network() -> Result<()> {
    for seed in 0..3 {
        let error = worst_error(BARE.build(72, 16, seed)?, &Input::Ordinary.draw([2, 16, 16, 16], seed)?, false)?;
        assert!(error < 1e-5, "seed {seed}: {error:e}");
    }
    Ok(())
}

#[test]
fn small_states_get_the_plain_gradients_from_any_input_in_both_directions() -> Result<()> {
    let cases = [BARE, UNBIASED, NORMED, AFFINE, SMOOTH_AFFINE].map(|family| Input::ALL.map(|input| (family, input)));
    for (&(family, input), seed) in cases.as_flattened().iter().zip(0..) {
        let (blocks, channels) = ([1, 2, 5, 19][seed as usize % 4], [4, 8, 12][seed as usize / 4 % 3]);
        for is_inverse in [false, true] {
            let x = input.draw([3, channels, 8, 8], seed)?;
            let error = worst_error(family.build(blocks, channels, seed)?, &x, is_inverse)?;
            assert!(error < 1e-5, "{blocks} of {family:?} on {input:?}: {error:e}");
        }
    }
    Ok(())
}

#[test]
fn large_states_get_gradients_within_one_percent_from_any_input() -> Result<()> {
    for (input, seed) in Input::ALL.into_iter().zip(0..) {
        let family = Family { kernel: 1, ..[NORMED, UNBIASED, AFFINE][seed as usize % 3] };
        let family = if let Input::Offset = input { Family { kernel: 1, ..NORMED } } else { family };
        let error = worst_error(family.build(3, 8, seed)?, &input.draw([8, 8, 128, 128], seed)?, false)?;
        assert!(error < 1e-2, "{family:?} on {input:?}: {error:e}");
    }
    Ok(())
}

#[test]
fn a_loss_on_a_small_window_of_a_large_state_gets_the_plain_gradients() -> Result<()> {
    let (model, shape) = (Family { kernel: 1, ..NORMED }.build(3, 8, 0)?, [8, 8, 128, 128]);
    let (x, mut cotangent) = (Input::Ordinary.draw(shape, 0)?, Tensor::zeros(shape, DType::F32)?);
    cotangent.slice_assign(s![.., .., ..10, ..10], 1.0)?;
    let by_input = |model: &ReversibleSequence| {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        tape.backward_from([(model.forward(x.clone())?, cotangent.clone())])?.of(&x)?.to_vec::<f32>()
    };
    assert!(by_input(&model)? == by_input(&model.plain(true))?);
    Ok(())
}

#[test]
fn a_deep_network_trains_and_a_copy_of_it_goes_on_bit_for_bit() -> Result<()> {
    let x = Input::Ordinary.draw([2, 8, 8, 8], 0)?;
    let step = |model: &ReversibleSequence| -> Result<(f64, Gradients)> {
        let tape = Tape::new();
        let loss = model.forward(tape.input(x.clone()))?.square()?.mean()?;
        Ok((loss.item()?, loss.backward()?))
    };
    let (model, copy) = (BARE.build(72, 8, 0)?, BARE.build(72, 8, 1)?);
    let (mut optimizer, first) = (Adam::new(&model, 1e-3), step(&model)?.0);
    (0..8).try_for_each(|_| optimizer.step(step(&model)?.1))?;

    copy.params().iter().zip(model.params()).try_for_each(|(to, from)| to.set(from.value()))?;
    let ((last, want), (_, got)) = (step(&model)?, step(&copy)?);
    assert!(last < first / 10.0, "the loss went from {first} to {last}");
    for (own, original) in copy.params().iter().zip(model.params()) {
        assert_eq!(got.of(own)?.to_vec::<f32>()?, want.of(&original)?.to_vec::<f32>()?);
    }
    Ok(())
}

#[test]
fn a_short_sequence_on_a_huge_state_frees_its_input_only_if_it_can_rebuild_it() -> Result<()> {
    let block = |slope: f64| AdditiveCoupling::new(from_fn(move |b| b.abs()? * slope), from_fn(move |a| a * slope));
    let states_held = |model: &ReversibleSequence, x: &Tensor| -> Result<usize> {
        let tape = Tape::new();
        let _output = model.forward(tape.watch(x.clone()))?;
        Ok(tape.report().bytes / x.storage_bytes())
    };
    let draw = |input: Input| input.draw([1, 2, 1024, 2048], 0);
    let (ordinary, background) = (draw(Input::Ordinary)?, draw(Input::Rectified)?);
    let (offset, quantised) = (draw(Input::Offset)?, ((&ordinary * 1024)?.round()? / 1024)?);
    let cases = [(&ordinary, 2, 1), (&background, 1, 1), (&background, 2, 2), (&offset, 1, 2), (&quantised, 2, 2)];
    for (x, blocks, states) in cases {
        let model: ReversibleSequence = [0.3, 0.7].into_iter().take(blocks).map(block).collect();
        assert_eq!(states_held(&model, x)?, states);
        assert!(worst_error(model, x, false)? < 1e-2);
    }

    // The output shows no sign of the shift that has rounded the input away.
    let shift = |by: f64| AdditiveCoupling::without_g(from_fn(move |b| (b * 0.0)? + by));
    let model = ReversibleSequence::new().then(block(0.5)).then(shift(1e4)).then(shift(-1e4));
    assert_fails(gradients(&model, &ordinary, false), &["layer 0", "drifted", "keep_every"]);
    assert!(worst_error(model.keep_every(3)?, &ordinary, false)? < 1e-2);
    Ok(())
}

#[test]
fn random_numbers_that_bypass_the_tape_are_an_error_in_any_layer() -> Result<()> {
    static SEED: AtomicU64 = AtomicU64::new(0);
    let mut mask = Tensor::zeros([4, 8], DType::F32)?;
    mask.slice_assign(s![.., 0], f64::NEG_INFINITY)?;
    let x = normal(&[4, 16], 0)?.to_dtype(DType::F32)?;
    for (offset, place) in [mask, Tensor::scalar(1e6f32)?].iter().flat_map(|offset| (0..3).map(move |at| (offset, at)))
    {
        let block = |index| {
            let offset = offset.clone();
            AdditiveCoupling::without_g(from_fn(move |b| {
                let seed = if index == place { SEED.fetch_add(1, Relaxed) } else { 0 };
                (b * RandomStream::new(seed).uniform([4, 8], DType::F32)?)? + &offset
            }))
        };
        assert_fails(gradients(&(0..3).map(block).collect(), &x, false), &[&format!("layer {place}"), "the tape"]);
    }
    Ok(())
}

#[test]
fn a_forward_pass_that_overflows_is_not_an_error() -> Result<()> {
    let overflowing =
        ReversibleSequence::new().then(AdditiveCoupling::new(from_fn(|b| b + f64::INFINITY), Activation::Tanh));
    assert_eq!(worst_error(overflowing, &Input::Ordinary.draw([2, 4, 4, 4], 0)?, false)?, 0.0);
    Ok(())
}

thread_local! {
    static WARNINGS: Cell<usize> = const { Cell::new(0) };
}

/// Counts the warnings, for each thread.
struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() == Level::WARN
    }
    fn event(&self, _: &Event) {
        WARNINGS.set(WARNINGS.get() + 1);
    }
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// The number of warnings in a backward pass.
fn warnings(model: &ReversibleSequence) -> Result<usize> {
    static LISTEN: std::sync::Once = std::sync::Once::new();
    LISTEN.call_once(|| tracing::subscriber::set_global_default(Listener).expect("there is no other subscriber"));
    WARNINGS.set(0);
    gradients(model, &normal(&[4, 64], 0)?, false)?;
    Ok(WARNINGS.get())
}

#[test]
fn a_wrong_inverse_is_caught_at_limits_that_can_be_set_and_warns_once() -> Result<()> {
    let faulty = |fault| -> Result<ReversibleSequence> {
        let after = AdditiveCoupling::without_g(from_fn(|b| b * 1e12));
        Ok(ReversibleSequence::new().then(Scale::new(0.5, fault)?).then(after).then(Scale::new(0.0, 0.0)?))
    };
    assert_eq!(warnings(&faulty(1e-5)?)?, 0);
    assert_fails(warnings(&faulty(0.1)?), &["layer 0", "inverse", "1.0e-1"]);
    assert_fails(warnings(&faulty(f64::NAN)?.drift_limits(1.0, f64::INFINITY)?), &["layer 0", "inverse"]);
    assert_eq!(warnings(&faulty(0.1)?.without_drift_check())?, 0);
    assert_eq!(warnings(&faulty(0.1)?.drift_limits(1e-2, 1.0)?)?, 1);
    let model = faulty(1e-3)?;
    assert_eq!([warnings(&model)?, warnings(&model)?], [1, 0]);
    assert!(worst_error(model, &normal(&[4, 64], 0)?, false)? < 1e-12);
    Ok(())
}
