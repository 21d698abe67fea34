//! Linear recurrences, and the running product. No gradient divides, so they are right where a factor is 0.

use tensor_core::{Axis, Context, Result, Tensor, located};

use super::{saved_for, unbroadcast};
use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Operand, Saved, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// The running products along `axis`.
    pub fn cumprod(self, axis: impl Axis) -> Result<Self> {
        self.tape().input(self.value().full_like(0.0)?).recurrence(axis, self, 1.0).context("cumprod")
    }

    /// yᵢ = `factors`ᵢ·yᵢ₋₁ + `self`ᵢ along `axis`, as [`Tensor::recurrence`].
    pub fn recurrence(self, axis: impl Axis, factors: impl Operand<'t>, start: f64) -> Result<Self> {
        let factors = factors.into_var(&self)?;
        apply(Recurrence { axis: axis.resolve(self.rank())?, start }, [self, factors])
    }
}

#[derive(Clone, Copy, Saved)]
struct Recurrence {
    axis: usize,
    start: f64,
}

impl AnyOrderOp for Recurrence {
    const NAME: &str = "recurrence";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    /// The factors, and the output.
    type Saved = (Self, (Tensor, Option<Tensor>));

    fn forward(self, [terms, factors]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let y = terms.recurrence(self.axis, &factors, self.start)?;
        let saved = (factors, saved_for(cx, 1, &y));
        Ok((y, (self, saved)))
    }

    /// The terms get gᵢ = aᵢ₊₁·gᵢ₊₁ + dyᵢ, which is a recurrence from the other end, and the factors a get gᵢ·yᵢ₋₁.
    fn backward<'t>(
        (op, (factors, y)): Self::Saved,
        dy: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 2]> {
        let (Self { axis, start }, shape) = (op, dy.shape().clone());
        let delayed = |x: Var<'t>, first: f64| {
            let first = x.value().scalar_like(first)?.expand(shape.replace_axis(axis, &[shape[axis].min(1)]))?;
            Var::cat([x.tape().input(first), x.narrow(axis, ..shape[axis].saturating_sub(1))?], axis)
        };
        let factors = delayed(cx.input(1, factors)?.expand(&shape)?.flip(axis)?, 0.0)?;
        let by_terms = dy.flip(axis)?.recurrence(axis, factors, 0.0)?.flip(axis)?;
        let by_factors = unbroadcast(cx, 1, || delayed(cx.output(0, y)?, start)? * &by_terms)?;
        Ok([Some(by_terms), by_factors])
    }
}
