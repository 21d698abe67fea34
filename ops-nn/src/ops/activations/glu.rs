//! The gated linear unit.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Tiling, Var, apply};
use tensor_core::cpu::math;
use tensor_core::{Axis, Context, Result, Tensor, cuda, ensure, located, with_float};

cuda::formula! {
    static GATE: cuda::FLOATS = |a, b| "a * sigmoid(b)";
}

/// a·σ(b), where a and b are the halves of `axis`.
#[located]
pub fn glu(x: Var<'_>, axis: impl Axis) -> Result<Var<'_>> {
    let length = x.length(axis).context("glu")?;
    ensure!(length.is_multiple_of(2), Shape, "glu: the axis must have an even length, got {length} in {}", x.shape());
    apply(Gate, [x.clone().narrow(axis, ..length / 2)?, x.narrow(axis, length / 2..)?])
}

/// a·σ(b). Both its gradients are made of this op again, since σ′(b) = σ(b)·σ(−b).
struct Gate;

impl AnyOrderOp for Gate {
    const NAME: &str = "glu";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = [Option<Tensor>; 2];

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = [cx.needs(1).then(|| a.clone()), cx.needs_any().then(|| b.clone())];
        let y = with_float!(a.dtype().widened(), T => if a.is_cuda() {
            GATE.apply([a, b], [])
        } else {
            Tensor::elementwise([a, b], #[inline(always)] |[a, b]: [T; 2]| a * math::sigmoid(b))
        })?;
        Ok((y, saved))
    }

    fn backward<'t>([a, b]: Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let b = cx.input(1, b)?;
        let by_a = apply(Self, [dy, b.clone()])?;
        let by_b = cx.needs(1).then(|| apply(Self, [(&by_a * cx.input(0, a))?, (-b)?])).transpose()?;
        Ok([cx.needs(0).then_some(by_a), by_b])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Inputs)))
    }
}
