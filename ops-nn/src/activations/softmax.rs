//! Softmax and its logarithm. Each overwrites its input if it can, and saves only its output.

use autograd::{AnyOrderOp, Backward, Forward, One, Var, apply};
use tensor_core::cpu::math;
use tensor_core::{Axis, Context, Keep, Result, Tensor, with_float};

/// eˣ over its sum along `axis`.
pub fn softmax(x: Var<'_>, axis: impl Axis) -> Result<Var<'_>> {
    apply(Softmax(axis.resolve(x.rank()).context("softmax")?), x)
}

/// The logarithm of [`softmax`], which stays accurate where that underflows.
pub fn log_softmax(x: Var<'_>, axis: impl Axis) -> Result<Var<'_>> {
    apply(LogSoftmax(axis.resolve(x.rank()).context("log_softmax")?), x)
}

struct Softmax(usize);

impl AnyOrderOp for Softmax {
    const NAME: &str = "softmax";
    type In = One;
    type Out = One;
    type Saved = (usize, Option<Tensor>);

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Self(axis) = self;
        let largest = largest(&x, axis)?;
        let weights = exp_of_difference(x, largest)?;
        let total = weights.sum_over(Keep(axis))?;
        let y = (weights / total)?;
        Ok((y.clone(), (axis, cx.needs(0).then_some(y))))
    }

    /// y·dy − y·Σ y·dy.
    fn backward<'t>((axis, y): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let y = cx.output(0, y)?;
        let product = (dy * &y)?;
        let total = product.clone().sum_over(Keep(axis))?;
        product - y * total
    }
}

struct LogSoftmax(usize);

impl AnyOrderOp for LogSoftmax {
    const NAME: &str = "log_softmax";
    type In = One;
    type Out = One;
    type Saved = (usize, Option<Tensor>);

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Self(axis) = self;
        let largest = largest(&x, axis)?;
        let log_total = exp_of_difference(x.clone(), largest.clone())?.sum_over(Keep(axis))?.ln()?;
        // The largest goes first: added to the logarithm, it would round that away.
        let y = with_float!(x.dtype(), T => {
            Tensor::elementwise([x, largest, log_total], |[x, largest, log_total]: [T; 3]| x - largest - log_total)
        })?;
        Ok((y.clone(), (axis, cx.needs(0).then_some(y))))
    }

    /// dy − eʸ·Σ dy.
    fn backward<'t>((axis, y): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let total = dy.clone().sum_over(Keep(axis))?;
        dy - cx.output(0, y)?.exp()? * total
    }
}

fn largest(x: &Tensor, axis: usize) -> Result<Tensor> {
    if x.is_empty() { x.scalar_like(0.0) } else { x.max_over(Keep(axis)) }
}

fn exp_of_difference(x: Tensor, shift: Tensor) -> Result<Tensor> {
    with_float!(x.dtype(), T => {
        Tensor::elementwise([x, shift], #[inline(always)] |[x, shift]: [T; 2]| math::exp(x - shift))
    })
}
