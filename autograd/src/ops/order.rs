//! Medians and quantiles.

use tensor_core::{Axes, Axis, Context, Reduction, Result, Tensor, located};

use super::winners::Winners;
use crate::{AnyOrderOp, Backward, Forward, One, Var, apply};

#[located]
impl Var<'_> {
    /// The middle element, as [`Tensor::median`]. Ties share the gradient.
    pub fn median(self) -> Result<Self> {
        self.median_over(..)
    }

    /// [`Var::median`] over the given axes.
    pub fn median_over(self, axes: impl Axes) -> Result<Self> {
        apply(Median(axes.reduction(self.shape()).context("median")?), self)
    }

    /// The medians along `axis` and their indices. Of ties, the one at that index takes the whole gradient.
    pub fn median_with_indices(self, axis: impl Axis) -> Result<(Self, Tensor)> {
        let (_, indices) = self.value().median_with_indices(axis)?;
        Ok((self.gather(axis, &indices.unsqueeze(axis)?)?.squeeze([axis])?, indices))
    }

    /// The value along `axis` that this share of the elements lies below, as [`Tensor::quantile`].
    pub fn quantile(self, axis: impl Axis, share: f64) -> Result<Self> {
        let (indices, weights) = self.value().quantile_terms(axis, share)?;
        (self.gather(axis, &indices)?.move_axis(axis, -1)? * weights)?.sum_over(-1)
    }
}

struct Median(Reduction);

impl AnyOrderOp for Median {
    const NAME: &str = "median";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = (Reduction, Option<Winners>);

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (y, axes) = (x.median_over(&self.0)?, self.0);
        let winners = cx.needs(0).then(|| Winners::of(x, y.reshape(axes.kept_shape())?)).transpose()?;
        Ok((y, (axes, winners)))
    }

    fn backward<'t>((axes, winners): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        cx.saved(winners)?.share_out(dy.reshape(axes.kept_shape())?, &axes)
    }
}
