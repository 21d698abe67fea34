//! Softmax and its logarithm. Each overwrites its input if it can, and saves only its output.
//!
//! On the CPU, where the axis runs through adjacent elements, [`rows`] does each line while it is in the cache. Any
//! other layout takes a few passes over the whole tensor, which vectorise across the lines.

mod cuda;
mod rows;

use autograd::{Backward, Forward, One, Op, Tape, Var, apply};
use tensor_core::cpu::math;
use tensor_core::{Axis, Context, Float, Keep, Result, Tensor, with_float};

/// eˣ over its sum along `axis`.
pub fn softmax(x: Var<'_>, axis: impl Axis) -> Result<Var<'_>> {
    apply(Softmax::<false>(axis.resolve(x.rank()).context("softmax")?), x)
}

/// The logarithm of [`softmax`], which stays accurate where that underflows.
pub fn log_softmax(x: Var<'_>, axis: impl Axis) -> Result<Var<'_>> {
    apply(Softmax::<true>(axis.resolve(x.rank()).context("log_softmax")?), x)
}

struct Softmax<const IS_LOG: bool>(usize);

impl<const IS_LOG: bool> Op for Softmax<IS_LOG> {
    const NAME: &'static str = if IS_LOG { "log_softmax" } else { "softmax" };
    type In = One;
    type Out = One;
    type Saved = (usize, Option<Tensor>);

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Self(axis) = self;
        let y = with_float!(x.dtype(), T => {
            if x.is_empty() {
                Ok(x)
            } else if x.is_cuda() {
                cuda::forward(x, axis, IS_LOG)
            } else if rows::suit(&x, axis)? {
                rows::forward::<T>(x, axis, IS_LOG)
            } else {
                in_passes::<T>(x, axis, IS_LOG)
            }
        })?;
        Ok((y.clone(), (axis, cx.needs(0).then_some(y))))
    }

    fn backward((axis, y): Self::Saved, dy: Tensor, cx: &mut Backward) -> Result<Tensor> {
        let y = cx.saved(y)?;
        if y.is_cuda() {
            return cuda::backward(&y, dy, axis, IS_LOG);
        }
        if rows::suit(&y, axis)? {
            return with_float!(y.dtype(), T => rows::backward::<T>(&y, dy, axis, IS_LOG));
        }
        let tape = Tape::inference();
        Self::gradient(tape.input(y), tape.input(dy), axis)?.detach()
    }

    fn backward_recorded<'t>((axis, y): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        Self::gradient(cx.output(0, y)?, dy, axis)
    }
}

impl<const IS_LOG: bool> Softmax<IS_LOG> {
    /// y·dy − y·Σ y·dy, and for the logarithm dy − eʸ·Σ dy.
    fn gradient<'t>(y: Var<'t>, dy: Var<'t>, axis: usize) -> Result<Var<'t>> {
        let (direct, probabilities) = if IS_LOG { (dy, y.exp()?) } else { ((dy * &y)?, y) };
        let total = direct.clone().sum_over(Keep(axis))?;
        direct - probabilities * total
    }
}

fn in_passes<T: Float>(x: Tensor, axis: usize, is_log: bool) -> Result<Tensor> {
    let largest = x.max_over(Keep(axis))?;
    let weights = |x| {
        Tensor::elementwise(
            [x, largest.clone()],
            #[inline(always)]
            |[x, largest]: [T; 2]| math::exp(x - largest),
        )
    };
    if !is_log {
        let weights = weights(x)?;
        let total = weights.sum_over(Keep(axis))?;
        return weights / total;
    }
    let log_total = weights(x.clone())?.sum_over(Keep(axis))?.ln()?;
    // The largest goes first: added to the logarithm, it would round that away.
    Tensor::elementwise([x, largest, log_total], |[x, largest, log_total]: [T; 3]| x - largest - log_total)
}
