//! Softmax and its logarithm. Each overwrites its input if it can, and saves only its output.
//!
//! On the CPU, where the axis runs through adjacent elements, [`rows`] does each line while it is in the cache. Any
//! other layout takes a few [`passes`] over the whole tensor, which vectorise across the lines.

mod cuda;
mod formulas;
mod passes;
mod rows;

use autograd::{Backward, Forward, Keeps, One, Op, Tiling, Var, apply};
use tensor_core::{Axis, Context, Keep, Result, Tensor, located, with_float};

/// eˣ over its sum along `axis`.
#[located]
pub fn softmax(x: Var<'_>, axis: impl Axis) -> Result<Var<'_>> {
    apply(Softmax::<false>(axis.resolve(x.rank()).context("softmax")?), x)
}

/// The logarithm of [`softmax`], which stays accurate where that underflows.
#[located]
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
            } else if rows::are_adjacent(&x, axis)? {
                rows::forward::<T>(x, axis, IS_LOG)
            } else {
                passes::forward::<T>(x, axis, IS_LOG)
            }
        })?;
        Ok((y.clone(), (axis, cx.needs(0).then_some(y))))
    }

    fn backward((axis, y): Self::Saved, dy: Tensor, cx: &mut Backward) -> Result<Tensor> {
        let y = cx.saved(y)?;
        if y.is_cuda() {
            return cuda::backward(&y, dy, axis, IS_LOG);
        }
        with_float!(y.dtype(), T => match rows::are_adjacent(&y, axis)? {
            true => rows::backward::<T>(&y, dy, axis, IS_LOG),
            false => passes::backward::<T, IS_LOG>(y, dy, axis),
        })
    }

    /// The [`formulas`], in ops.
    fn backward_recorded<'t>((axis, y): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let y = cx.output(0, y)?;
        let is_dominant = y.value().greater(formulas::dominance_bound(IS_LOG))?;
        let is_unused_nan = (y.value().is_nan()? & dy.value().equal(0.0)?.all_over(Keep(axis))?)?;
        let y = y.masked_fill(&is_unused_nan, 0.0)?;
        let (direct, probabilities) = if IS_LOG { (dy, y.exp()?) } else { ((dy * &y)?, y) };
        let total = direct.clone().sum_over(Keep(axis))?;
        let lesser = (direct - probabilities * total)?.masked_fill(&is_dominant, 0.0)?;
        let others = lesser.clone().sum_over(Keep(axis))?;
        (-others)?.keep_where(&is_dominant, lesser)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let Self(axis) = *self;
        Ok(Some(Tiling::pointwise(inputs, move |_| Ok(Self(axis)))?.whole_along(axis..axis + 1).keeping(Keeps::Output)))
    }
}
