//! A checkpoint must change nothing but memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use autograd::check::{GradientCheck, scrambled, sweep_op_allocations};
use autograd::{Checkpointed, ErrorKind, Fingerprint, Layer, Module, Param, Result, Tape, Tensor, Var, checkpoint};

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

#[test]
fn a_fingerprint_estimates_distance_and_ignores_strides() -> Result<()> {
    let x = normal(0, &[2, 5, 90, 91]);
    let original = Fingerprint::of([&x])?;
    assert_eq!(Fingerprint::of([&scrambled(&x)?])?, original);
    assert_values(Tensor::scalar(original.norm()), &[x.norm()?.item()?]);

    let mut one_element = x.clone();
    one_element.slice_add(tensor_core::s![1, 2, 3, 4], 0.25)?;
    for other in [one_element, (&x + 0.001)?, (&x + normal(1, x.shape()))?, x.flip(0)?] {
        let ratio = original.distance(&Fingerprint::of([&other])?) / (other - &x)?.norm()?.item::<f64>()?;
        assert!((0.4..1.8).contains(&ratio), "the estimate is {ratio} times the distance");
    }
    Ok(())
}
