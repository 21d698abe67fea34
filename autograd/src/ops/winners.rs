//! The elements that equal a maximum or a minimum, and so share its gradient. A NaN always wins.

use tensor_core::cpu::bits;
use tensor_core::{Keep, Reduction, Result, Shape, Tensor, cuda, with_float};

use crate::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};

cuda::formula! {
    static WINNERS: cuda::FLOATS = |x, best| "x == best || x != x ? T(1) : T(0)";
    static AWARD: cuda::FLOATS = |winners, share| "winners == 0 ? T(0) : share";
}

/// 1 for the winners, and 0 elsewhere. It is written over `x` if it can be.
pub(super) fn winners(x: Tensor, best: Tensor) -> Result<Tensor> {
    with_float!(x.dtype().widened(), T => if x.is_cuda() {
        WINNERS.apply([x, best], [])
    } else {
        Tensor::elementwise([x, best], |[x, best]: [T; 2]| -> T { if x == best || x.is_nan() { 1.0 } else { 0.0 } })
    })
}

/// The share for the winners, and 0 elsewhere. It is written over `winners` if it can be.
pub(super) fn award(winners: Tensor, share: Tensor) -> Result<Tensor> {
    with_float!(share.dtype().widened(), T => if share.is_cuda() {
        AWARD.apply([winners, share], [])
    } else {
        Tensor::elementwise([winners, share], |[winner, share]: [T; 2]| if winner == 0.0 { 0.0 } else { share })
    })
}

/// What the forward pass keeps to know the winners by.
#[derive(Clone, Saved)]
pub(super) enum Winners {
    /// On a GPU, where a recipe for `x` costs little time.
    Values {
        x: Tensor,
        best: Tensor,
    },
    Marked(Marks),
}

/// As an op of a share, it gives that to the winners, and is its own adjoint.
#[derive(Clone, Saved)]
pub(super) enum Marks {
    Table(Tensor),
    /// The bits lie in the input's order in memory.
    Bits {
        words: Tensor,
        shape: Shape,
        order: Vec<usize>,
    },
}

impl Winners {
    /// `best` has kept the reduced axes.
    pub(super) fn of(x: Tensor, best: Tensor) -> Result<Self> {
        if x.is_cuda() {
            return Ok(Self::Values { x, best });
        }
        let (shape, order) = (x.shape().clone(), x.memory_order());
        let (x, best) = (x.permute(order.iter().copied())?, best.permute(order.iter().copied())?);
        let words = with_float!(x.dtype().widened(), T => bits::pack([&x, &best], |[x, best]: [T; 2]| (x == best) | x.is_nan()))?;
        Ok(Self::Marked(Marks::Bits { words, shape, order }))
    }

    /// Divides each element of `dy` equally among its winners.
    pub(super) fn share_out<'t>(self, dy: Var<'t>, axes: &Reduction) -> Result<Var<'t>> {
        let marks = match self {
            Self::Values { x, best } => Marks::Table(winners(x, best)?),
            Self::Marked(marks) => marks,
        };
        let count = |words: &[u32]| words.iter().map(|word| word.count_ones() as usize).sum::<usize>();
        let share = match &marks {
            Marks::Table(winners) => (dy / winners.sum_over(Keep(axes))?)?,
            // Each has a winner, so then there are no ties.
            Marks::Bits { words, .. } if count(words.as_slice()?) == dy.value().len() => dy,
            Marks::Bits { .. } => {
                let ties = marks.clone().award(dy.value().scalar_like(1.0)?)?.sum_over(Keep(axes))?;
                (dy / ties)?
            }
        };
        apply(marks, share)
    }
}

impl Marks {
    fn award(self, share: Tensor) -> Result<Tensor> {
        match self {
            Self::Table(winners) => award(winners, share),
            Self::Bits { words, shape, order } => {
                let share = { share }.expand(shape)?.permute(order.iter().copied())?;
                with_float!(share.dtype().widened(), T => bits::gate(&words, share, |_: T| 0.0))?.unpermute(&order)
            }
        }
    }
}

impl AnyOrderOp for Marks {
    const NAME: &str = "award";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Option<Self>;

    fn forward(self, share: Tensor, cx: &mut Forward) -> Result<(Tensor, Option<Self>)> {
        let saved = cx.needs(0).then(|| self.clone());
        Ok((self.award(share)?, saved))
    }

    fn backward<'t>(marks: Option<Self>, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        cx.unbroadcast(0, apply(cx.saved(marks)?, dy)?)
    }
}
