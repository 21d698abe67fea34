//! Powers.

use tensor_core::{Result, Tensor, located};

use super::unbroadcast;
use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Tiling, Var, apply};

/// aᵇ, whose slopes are b·aᵇ⁻¹ and aᵇ·ln a. At a = 0 both take their limits instead of 0·∞.
struct Pow;

impl AnyOrderOp for Pow {
    const NAME: &str = "pow";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = Option<[Tensor; 2]>;

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = cx.needs_any().then(|| [a.clone(), b.clone()]);
        Ok((a.pow(b)?, saved))
    }

    fn backward<'t>(saved: Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let [a, b] = cx.saved(saved)?;
        let (a, b) = (cx.input(0, a)?, cx.input(1, b)?);
        let da = unbroadcast(cx, 0, || {
            // Where b = 0 any finite power serves, unless the slope is to be differentiated by b.
            let is_flat =
                if b.wants_gradient() { b.value().equal(0)? & a.value().equal(0) } else { b.value().equal(0) };
            &dy * (a.clone().pow((&b - 1)?.masked_fill(&is_flat?, 0.0))? * &b)
        })?;
        let db = unbroadcast(cx, 1, || {
            let is_flat = (a.value().equal(0)? & b.value().greater_equal(0))?;
            dy * (a.clone().masked_fill(&is_flat, 1.0)?.ln()? * a.pow(b))
        })?;
        Ok([da, db])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Inputs)))
    }
}

#[located]
impl<'t> Var<'t> {
    /// Each element raised to `exponent`.
    pub fn pow(self, exponent: impl Operand<'t>) -> Result<Self> {
        let exponent = exponent.into_var(&self)?;
        apply(Pow, [self, exponent])
    }
}
