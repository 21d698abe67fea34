//! Ops that pass one of several values on, and the gradient back to it.

use tensor_core::{Result, Tensor, located};

use super::unbroadcast;
use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Region, Tiling, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// This element where `mask` is true and `other`'s elsewhere: NumPy's `where(mask, self, other)`.
    ///
    /// The unused side gets a zero cotangent, which still gives NaN if that side's slope is not finite.
    pub fn keep_where(self, mask: &Tensor, other: impl Operand<'t>) -> Result<Self> {
        let other = other.into_var(&self)?;
        apply(KeepWhere(mask.clone()), [self, other])
    }

    /// `value` where `mask` is true, and this element elsewhere.
    pub fn masked_fill(self, mask: &Tensor, value: f64) -> Result<Self> {
        value.into_var(&self)?.keep_where(mask, self)
    }

    /// The larger of each pair. On a tie, each gets half of the gradient.
    pub fn maximum(self, other: impl Operand<'t>) -> Result<Self> {
        let other = other.into_var(&self)?;
        apply(Extreme::<true>, [self, other])
    }

    /// The smaller of each pair. On a tie, each gets half of the gradient.
    pub fn minimum(self, other: impl Operand<'t>) -> Result<Self> {
        let other = other.into_var(&self)?;
        apply(Extreme::<false>, [self, other])
    }

    /// Limits each element to `low..=high`. The slope is 0 at the bounds and beyond.
    pub fn clamp(self, low: f64, high: f64) -> Result<Self> {
        apply(Clamp { low, high }, self)
    }
}

struct KeepWhere(Tensor);

impl AnyOrderOp for KeepWhere {
    const NAME: &str = "keep_where";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, [kept, other]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Tensor)> {
        Ok((kept.keep_where(&self.0, other)?, self.0))
    }

    fn backward<'t>(mask: Tensor, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        Ok([
            unbroadcast(cx, 0, || dy.clone().keep_where(&mask, 0.0))?,
            unbroadcast(cx, 1, || dy.masked_fill(&mask, 0.0))?,
        ])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (mask, shapes) = (self.0.clone(), [0, 1].map(|input| inputs[input].shape().clone()));
        let shape = mask.shape().broadcast(&shapes[0])?.broadcast(&shapes[1])?;
        let reach = move |region: &mut Region| shapes.iter().map(|shape| region.before_broadcast(shape)).collect();
        let tiling = Tiling::by_op(shape, reach, move |region| region.of(&mask).map(Self));
        Ok(Some(tiling.giving(Tensor::common_dtype(inputs)?).keeping(Keeps::Nothing)))
    }
}

struct Extreme<const LARGER: bool>;

impl<const LARGER: bool> AnyOrderOp for Extreme<LARGER> {
    const NAME: &'static str = if LARGER { "maximum" } else { "minimum" };
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    /// For each side, the mask of where it lost. A NaN makes neither lose. Then the mask of the ties.
    type Saved = Option<([Tensor; 2], Tensor)>;

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (winner, loser) = if LARGER { (&a, &b) } else { (&b, &a) };
        let masks = || -> Result<_> { Ok(([winner.less(loser)?, loser.less(winner)?], a.equal(&b)?)) };
        let saved = cx.needs_any().then(masks).transpose()?;
        Ok((if LARGER { a.maximum(b)? } else { a.minimum(b)? }, saved))
    }

    fn backward<'t>(saved: Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let (lost, tied) = cx.saved(saved)?;
        let shared = (&dy * 0.5)?.keep_where(&tied, dy)?;
        let gradient = |side: usize| unbroadcast(cx, side, || shared.clone().masked_fill(&lost[side], 0.0));
        Ok([gradient(0)?, gradient(1)?])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?))
    }
}

struct Clamp {
    low: f64,
    high: f64,
}

impl AnyOrderOp for Clamp {
    const NAME: &str = "clamp";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    /// The mask of the elements strictly between the bounds.
    type Saved = Option<Tensor>;

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Option<Tensor>)> {
        let is_inside = cx.needs(0).then(|| x.greater(self.low)? & x.less(self.high)).transpose()?;
        Ok((x.clamp(self.low, self.high)?, is_inside))
    }

    fn backward<'t>(is_inside: Option<Tensor>, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.keep_where(&cx.saved(is_inside)?, 0.0)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let Self { low, high } = *self;
        Ok(Some(Tiling::pointwise(inputs, move |_| Ok(Self { low, high }))?.keeping(Keeps::Output)))
    }
}
