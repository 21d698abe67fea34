//! Small layers and comparisons that the other modules share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use autograd::{Layer, Module, Param, Result, Tensor, Var};
use ops_nn::{Activation, Linear, Sequential};
use ops_reversible::{AdditiveCoupling, AffineCoupling, Invertible, ReversibleSequence};
use tensor_core::{DType, RandomStream};

pub(crate) fn normal(shape: &[usize], seed: u64) -> Result<Tensor> {
    RandomStream::new(seed).normal(shape, DType::F64)
}

/// A linear layer and tanh, in `f64`.
pub(crate) fn dense(inputs: usize, outputs: usize, random: &mut RandomStream) -> Result<Sequential> {
    let layer = Sequential::new().then(Linear::new(inputs, outputs, random)?).then(Activation::Tanh);
    layer.set_dtype(DType::F64)?;
    Ok(layer)
}

/// An additive and an affine coupling on four features, both of which use their conditions.
pub(crate) fn small_flow(random: &mut RandomStream) -> Result<ReversibleSequence> {
    let mut inner = |inputs, outputs| dense(inputs, outputs, random).map(Conditioned);
    let additive = AdditiveCoupling::new(inner(2, 2)?, inner(2, 2)?);
    Ok(ReversibleSequence::new().then(additive).then(AffineCoupling::new(inner(3, 2)?, inner(1, 6)?).split_at(1)))
}

/// Multiplies a layer's output by each float condition, and zeroes it where a `bool` one is true.
#[derive(Module)]
pub(crate) struct Conditioned<L>(pub L);

impl<L: Layer> Layer for Conditioned<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, conditions: &[Var<'t>]) -> Result<Var<'t>> {
        conditions.iter().try_fold(self.0.forward_with(x, conditions)?, |y, condition| {
            if condition.dtype().is_float() { y * condition } else { y.masked_fill(condition.value(), 0.0) }
        })
    }
}

/// A user's own invertible layer: y = x·exp(w). Its inverse is off by a factor of `1 + fault`, which only it reads.
#[derive(Module)]
pub(crate) struct Scale {
    log_factor: Param,
    fault: Param,
}

impl Scale {
    pub(crate) fn new(log_factor: f64, fault: f64) -> Result<Self> {
        Ok(Self { log_factor: Param::new(Tensor::scalar(log_factor)?), fault: Param::buffer(Tensor::scalar(fault)?) })
    }
}

impl Layer for Scale {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        x.tape().param(&self.log_factor)?.exp()? * x
    }
}

impl Invertible for Scale {
    fn inverse<'t>(&self, y: Var<'t>, _: &[Var<'t>]) -> Result<Var<'t>> {
        let tape = y.tape();
        (y / tape.param(&self.log_factor)?.exp()?)? * (tape.read(&self.fault)? + 1.0)?
    }

    fn forward_with_log_determinant<'t>(&self, x: Var<'t>, _: &[Var<'t>]) -> Result<(Var<'t>, Var<'t>)> {
        let elements: usize = x.shape()[1..].iter().product();
        let log_determinant = (x.tape().param(&self.log_factor)? * elements as f64)?.expand([x.length(0)?])?;
        Ok((self.forward(x)?, log_determinant))
    }
}

/// Counts the calls of a layer.
#[derive(Module)]
pub(crate) struct Counted<L>(pub L, #[module(skip)] pub Arc<AtomicUsize>);

impl<L: Layer> Layer for Counted<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.1.fetch_add(1, Relaxed);
        self.0.forward(x)
    }
}

/// ‖got − want‖ over the larger of ‖want‖ and 1.
pub(crate) fn distance(got: &Tensor, want: &Tensor) -> Result<f64> {
    assert_eq!(got.shape(), want.shape());
    let (got, want) = (got.to_dtype(DType::F64)?, want.to_dtype(DType::F64)?);
    Ok((got - &want)?.norm()?.item::<f64>()? / want.norm()?.item::<f64>()?.max(1.0))
}

#[track_caller]
pub(crate) fn assert_close(got: &Tensor, want: &Tensor) -> Result<()> {
    assert!(distance(got, want)? < 1e-10, "got {got}\nwant {want}");
    Ok(())
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("this should fail").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "`{message}` lacks one of {parts:?}");
}
