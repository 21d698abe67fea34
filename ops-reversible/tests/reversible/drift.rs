//! The drift check is silent, warns or fails according to the real error of the rebuilt input.

use std::cell::Cell;

use autograd::{Gradients, Layer, Result, Tape, Tensor, from_fn};
use ops_nn::{Activation, Conv, ConvOptions, GroupNorm, Sequential};
use ops_reversible::{AdditiveCoupling, AffineCoupling, Invertible, ReversibleSequence};
use tensor_core::{DType, RandomStream};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::support::{Scale, assert_fails, distance, normal};

thread_local! {
    static WARNINGS: Cell<usize> = const { Cell::new(0) };
}

/// Counts this crate's warnings, for each thread.
struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() == Level::WARN && metadata.target().starts_with("ops_reversible")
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

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Silent,
    Warned,
    Failed,
}

fn gradients(model: &ReversibleSequence, x: &Tensor) -> Result<Gradients> {
    let tape = Tape::seeded(0, 0);
    let y = model.forward(tape.watch(x.clone()))?;
    tape.backward_from([(y, tape.random().normal(x.shape(), x.dtype())?)])
}

fn outcome(model: &ReversibleSequence, x: &Tensor) -> Outcome {
    static LISTEN: std::sync::Once = std::sync::Once::new();
    LISTEN.call_once(|| tracing::subscriber::set_global_default(Listener).expect("there is no other subscriber"));
    WARNINGS.set(0);
    match gradients(model, x) {
        Ok(_) if WARNINGS.get() == 0 => Outcome::Silent,
        Ok(_) => Outcome::Warned,
        failure => {
            assert_fails(failure, &["to layer", "relative error of about", "keep_every"]);
            Outcome::Failed
        }
    }
}

/// A kind of deep network on 16 channels, whose F and G end in a 3×3 convolution.
#[derive(Clone, Copy, Debug)]
struct Family {
    has_norm: bool,
    activation: Activation,
    gain: f64,
    is_affine: bool,
}

const NORMED: Family = Family { has_norm: true, activation: Activation::LeakyRelu(0.01), gain: 1.0, is_affine: false };
const SMOOTH: Family = Family { activation: Activation::Silu, ..NORMED };
const BARE: Family = Family { has_norm: false, activation: Activation::Relu, ..NORMED };
const AFFINE: Family = Family { is_affine: true, ..NORMED };

impl Family {
    fn build(self, blocks: usize) -> Result<ReversibleSequence> {
        let (mut random, outputs) = (RandomStream::new(0), if self.is_affine { 16 } else { 8 });
        let mut inner = || -> Result<Sequential> {
            let conv = Conv::new(8, outputs, [3, 3], ConvOptions::new().padding(1), &mut random)?;
            conv.weight.set((conv.weight.value() * self.gain)?)?;
            let start = if self.has_norm { Sequential::new().then(GroupNorm::new(4, 8)?) } else { Sequential::new() };
            Ok(start.then(self.activation).then(conv))
        };
        let block = |_| -> Result<Box<dyn Invertible>> {
            let (f, g) = (inner()?, inner()?);
            Ok(if self.is_affine { Box::new(AffineCoupling::new(f, g)) } else { Box::new(AdditiveCoupling::new(f, g)) })
        };
        (0..blocks).map(block).collect()
    }
}

fn input() -> Result<Tensor> {
    RandomStream::new(1).normal([2, 16, 16, 16], DType::F32)
}

#[test]
fn the_outcome_follows_the_real_error() -> Result<()> {
    let (x, strong, weak) = (input()?, Family { gain: 4.0, ..NORMED }, Family { gain: 0.1, ..AFFINE });
    let silent = [(NORMED, 256), (SMOOTH, 64), (strong, 16), (BARE, 16), (weak, 64)];
    let warned = [(strong, 256), (BARE, 64), (AFFINE, 16)];
    for (cases, errors, want) in [(&silent[..], 0.0..1e-4, Outcome::Silent), (&warned[..], 1e-4..1e-2, Outcome::Warned)]
    {
        for &(family, blocks) in cases {
            let (model, tape) = (family.build(blocks)?, Tape::inference());
            let error = distance(model.inverse(model.forward(tape.input(x.clone()))?, &[])?.value(), &x)?;
            let got = outcome(&model, &x);
            // The estimate is good to a factor of about two, and rounding differs between processors, so a case
            // that comes near a limit may fall on either side.
            let is_near_a_limit = [errors.start, errors.end].iter().any(|limit| (0.4..2.5).contains(&(error / limit)));
            assert!(
                errors.contains(&error) && got == want || is_near_a_limit,
                "{blocks} of {family:?}: {error:e}, {got:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn keeping_inputs_cures_what_would_fail() -> Result<()> {
    let x = input()?;
    for (family, blocks, period) in [(BARE, 256, 16), (AFFINE, 64, 4)] {
        let model = family.build(blocks)?;
        assert_eq!(outcome(&model, &x), Outcome::Failed);
        let model = model.keep_every(period)?;
        assert_eq!(outcome(&model, &x), Outcome::Silent);
        let (got, want) = (gradients(&model, &x)?, gradients(&model.plain(true), &x)?);
        let mut errors = Gradients::new();
        want.params().try_for_each(|(param, want)| errors.insert(param, (got.of(param)? - want)?))?;
        let error = errors.norm()? / want.norm()?;
        // One unit that rounding moves across its kink can change the gradients by about 10⁻³.
        assert!(error < 1e-2, "{family:?}: the gradients are off by {error:e}");
    }
    Ok(())
}

#[test]
fn a_wrong_inverse_is_caught_at_limits_that_can_be_set_and_warns_once() -> Result<()> {
    let (x, faulty) =
        (normal(&[4, 64], 0)?, |fault| Scale::new(0.5, fault).map(|layer| ReversibleSequence::new().then(layer)));
    assert_eq!(outcome(&faulty(1e-5)?, &x), Outcome::Silent);
    assert_eq!(outcome(&faulty(0.1)?, &x), Outcome::Failed);
    assert_eq!(outcome(&faulty(f64::NAN)?.drift_limits(1.0, f64::INFINITY)?, &x), Outcome::Failed);
    assert_eq!(outcome(&faulty(0.1)?.without_drift_check(), &x), Outcome::Silent);
    assert_eq!(outcome(&faulty(0.1)?.drift_limits(1e-2, 1.0)?, &x), Outcome::Warned);
    let model = faulty(1e-3)?;
    assert_eq!([outcome(&model, &x), outcome(&model, &x)], [Outcome::Warned, Outcome::Silent]);
    Ok(())
}

#[test]
fn an_input_of_zeros_and_a_forward_pass_that_overflows_are_not_drift() -> Result<()> {
    let zeros = Tensor::zeros([2, 16, 4, 4], DType::F32)?;
    assert_eq!(outcome(&BARE.build(4)?, &zeros), Outcome::Silent);
    assert_eq!(
        outcome(&ReversibleSequence::new().then(AdditiveCoupling::without_g(Activation::Tanh)), &zeros),
        Outcome::Silent
    );
    let overflowing = ReversibleSequence::new().then(AdditiveCoupling::without_g(from_fn(|x| x + f64::INFINITY)));
    assert_eq!(outcome(&overflowing, &zeros), Outcome::Silent);
    Ok(())
}
