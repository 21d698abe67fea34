//! One bit for each element of a rectifier's output, which is all that its gradient needs.

use autograd::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};
use tensor_core::cpu::bits;
use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Tensor, with_float};

use crate::ops::launch::in_place;

cuda::program! {
    static SIGNS: cuda::FLOATS_AND_HALVES = [include_str!("signs.cu")];
}

#[derive(Clone, Copy, Saved)]
pub(super) struct Rectifier {
    /// The slope below 0. Without one, the gradient there is 0 whatever the cotangent, and NaN counts as above.
    pub leak: Option<f64>,
}

/// As an op, it multiplies by the rectifier's slopes, and is its own adjoint.
#[derive(Clone, Saved)]
pub(super) struct Signs {
    rectifier: Rectifier,
    /// The axes in the output's order in memory, in which the bits lie.
    order: Vec<usize>,
    words: Tensor,
}

impl Signs {
    pub(super) fn of(y: &Tensor, rectifier: Rectifier) -> Result<Self> {
        let order = y.memory_order();
        let (y, leaks) = (y.permute(order.iter().copied())?.contiguous()?, rectifier.leak.is_some());
        let words = if y.is_cuda() {
            let count = bits::word_count(y.len());
            let mut words = cuda::dirty([count], DType::U32, y.device())?;
            SIGNS.kernel("pack", &y)?.launch(Grid::cover(count), (&mut words, &y, y.len(), count, leaks))?;
            words
        } else {
            with_float!(y.dtype().widened(), T => bits::pack([&y], move |[y]: [T; 1]| (y > 0.0) | (y.is_nan() & !leaks)))?
        };
        Ok(Self { rectifier, order, words })
    }

    fn gate(&self, dy: Tensor) -> Result<Tensor> {
        let leak = self.rectifier.leak;
        if dy.is_cuda() {
            let (kernel, count, word_count) = (SIGNS.kernel("gate", &dy)?, dy.len(), self.words.len());
            let (mut dx, dy) = in_place(dy)?;
            let arguments = (&mut dx, dy.as_ref(), &self.words, count, word_count, leak.is_some(), leak.unwrap_or(0.0));
            return kernel.launch(Grid::cover(word_count), arguments).map(|()| dx);
        }
        with_float!(dy.dtype().widened(), T => match leak {
            Some(leak) => bits::gate(&self.words, dy, move |dy: T| leak as T * dy),
            None => bits::gate(&self.words, dy, |_: T| 0.0),
        })
    }
}

impl AnyOrderOp for Signs {
    const NAME: &str = "rectifier_slope";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, mut dy: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        dy = dy.permute(self.order.iter().copied())?;
        Ok((self.gate(dy)?.unpermute(&self.order)?, self))
    }

    fn backward<'t>(signs: Self, dz: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(signs, dz)
    }
}
