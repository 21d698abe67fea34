//! The vectors along an axis: their lengths, directions, angles and cross products.

use tensor_core::{Axes, Axis, Context, Keep, Reduction, Result, Tensor, ensure, located};

use crate::{AnyOrderOp, Backward, Forward, One, Operand, Saved, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// (Σ |x|ᵖ)^(1/p) over the given axes. For ±∞ that is the largest or smallest size, and for 0 the count of what is not 0.
    /// The slope is 0 where an element is.
    pub fn p_norm_over(self, axes: impl Axes, p: f64) -> Result<Self> {
        let axes = axes.reduction(self.shape()).context("p_norm")?;
        ensure!(!p.is_nan(), Argument, "p_norm: p must be a number, got NaN");
        match p {
            0.0 => self.sign()?.abs()?.sum_over(&axes),
            1.0 => self.abs()?.sum_over(&axes),
            2.0 => self.norm_over(&axes),
            _ if p > 0.0 && axes.count() == 0 => self.sum_over(&axes),
            f64::INFINITY => self.abs()?.max_over(&axes)?.widened(),
            f64::NEG_INFINITY => self.abs()?.min_over(&axes)?.widened(),
            _ => apply(PNorm { axes, p }, self),
        }
        .context("p_norm")
    }

    /// The vectors along `axis` with the length 1. One that is shorter than 10⁻¹² is divided by that.
    pub fn normalize(self, axis: impl Axis) -> Result<Self> {
        let dtype = self.dtype();
        self.over_length(axis, 1e-12).context("normalize")?.to_dtype(dtype)
    }

    /// The cosines of the angles between the vectors along `axis`, after broadcasting. A length under 10⁻⁸ counts as that.
    pub fn cosine_similarity(self, other: impl Operand<'t>, axis: impl Axis) -> Result<Self> {
        let other = other.into_var(&self)?;
        let cosine = || {
            let shape = self.shape().broadcast(other.shape())?;
            let axis = axis.resolve(shape.len())?;
            // Only the axis itself is broadcast first, so that no unit vector is held twice.
            let unit = |x: Self| {
                let mut own = [&vec![1; shape.len() - x.rank()], &x.shape()[..]].concat();
                own[axis] = shape[axis];
                x.expand(own)?.over_length(axis, 1e-8)
            };
            (unit(self)? * unit(other))?.sum_over(axis)
        };
        cosine().context("cosine_similarity")
    }

    /// The cross products of the vectors along `axis`, which have three elements. The other axes broadcast.
    pub fn cross(self, other: impl Operand<'t>, axis: impl Axis) -> Result<Self> {
        let other = other.into_var(&self)?;
        let (axis, left, right) = (axis.resolve(self.rank()).context("cross")?, self.shape(), other.shape());
        ensure!(
            left.len() == right.len() && [left[axis], right[axis]] == [3, 3],
            Shape,
            "cross: both must have one rank, and 3 elements along axis {axis}, got the shapes {left} and {right}"
        );
        let product = |i, j| self.clone().select(axis, i)? * other.clone().select(axis, j);
        let component = |i, j| (product(i, j)? - product(j, i)).context("cross");
        Var::stack([component(1, 2)?, component(2, 0)?, component(0, 1)?], axis)
    }

    fn over_length(self, axis: impl Axis, least: f64) -> Result<Self> {
        let length = self.clone().norm_over(Keep([axis]))?.maximum(least)?;
        self / length
    }
}

#[derive(Clone, Saved)]
struct PNorm {
    axes: Reduction,
    p: f64,
}

impl AnyOrderOp for PNorm {
    const NAME: &str = "p_norm";
    type In = One;
    type Out = One;
    /// The input and the output.
    type Saved = (Self, [Tensor; 2]);

    /// The element that weighs most is taken out, so that no power overflows.
    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (Self { axes, p }, sizes) = (&self, x.clone().abs()?);
        let scale = if *p > 0.0 { sizes.max_over(Keep(axes)) } else { sizes.min_over(Keep(axes)) }?;
        let scale = scale.keep_where(&(scale.is_finite()? & scale.greater(0))?, 1)?;
        let y =
            ((sizes / &scale)?.pow(*p)?.sum_over(Keep(axes))?.pow(p.recip())? * scale)?.reshape(axes.output_shape())?;
        Ok((y.clone(), (self, [x, y])))
    }

    /// The slope is sign(x)·(|x|/y)^(p − 1).
    fn backward<'t>((Self { axes, p }, [x, y]): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let (x, y) = (cx.input(0, x)?, cx.output(0, y)?.reshape(axes.kept_shape())?);
        let (is_zero, sign) = (y.value().equal(0)?, x.value().clone().sign()?);
        let is_flat = (x.value().equal(0)? | &is_zero)?;
        let ratio = (x.abs()? / y.masked_fill(&is_zero, 1.0))?.masked_fill(&is_flat, 1.0)?;
        (ratio.pow(p - 1.0)? * sign.masked_fill(&is_flat, 0.0))? * dy.reshape(axes.kept_shape())
    }
}
