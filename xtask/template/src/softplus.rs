//! y = ln(1 + eˣ). Its slope is 1 − e⁻ʸ, so it saves its output and can write over its input.

use autograd::{Backward, Forward, One, Op, Result, Saved, Tensor, Var, apply};
use tensor_core::located;

/// ln(1 + eˣ) of each element, a smooth form of max(x, 0).
#[located]
pub fn softplus(x: Var<'_>) -> Result<Var<'_>> {
    apply(Softplus, x)
}

struct Softplus;

#[derive(Clone, Saved)]
struct SoftplusSaved {
    y: Tensor,
}

impl Op for Softplus {
    const NAME: &str = "softplus";
    type In = One;
    type Out = One;
    type Saved = SoftplusSaved;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, SoftplusSaved)> {
        let y = x.map(|x| x.max(0.0) + (-x.abs()).exp().ln_1p())?;
        Ok((y.clone(), SoftplusSaved { y }))
    }

    fn backward(saved: SoftplusSaved, dy: Tensor, _: &mut Backward) -> Result<Tensor> {
        dy * saved.y.map(|y| -(-y).exp_m1())
    }
}
