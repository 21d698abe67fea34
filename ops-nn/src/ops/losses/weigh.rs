//! A product in which a weight of 0 leaves its term out, whatever that holds.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Tiling, Var, apply};
use tensor_core::{Result, Tensor, cuda, with_float};

cuda::formula! {
    static WEIGH: cuda::FLOATS = |term, weight| "weight == 0 ? T(0) : term * weight";
}

/// terms·weights with broadcasting, but 0 where the weight is 0, even if the term is NaN or infinite.
pub(super) fn weigh<'t>(terms: Var<'t>, weights: impl Operand<'t>) -> Result<Var<'t>> {
    let weights = weights.into_var(&terms)?;
    apply(Weigh, [terms, weights])
}

/// [`weigh`] for tensors.
pub(super) fn product(inputs: [Tensor; 2]) -> Result<Tensor> {
    with_float!(inputs[0].dtype(), T => if inputs[0].is_cuda() {
        WEIGH.apply(inputs, [])
    } else {
        Tensor::elementwise(inputs, |[term, weight]: [T; 2]| if weight == 0.0 { 0.0 } else { term * weight })
    })
}

struct Weigh;

impl AnyOrderOp for Weigh {
    const NAME: &str = "weigh";
    type In = Fixed<2>;
    type Out = One;
    /// Each factor is kept only for the gradient of the other.
    type Saved = [Option<Tensor>; 2];

    fn forward(self, inputs: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = [0, 1].map(|input| cx.needs(1 - input).then(|| inputs[input].clone()));
        Ok((product(inputs)?, saved))
    }

    fn backward<'t>([terms, weights]: Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let by_weights = cx.needs(1).then(|| cx.unbroadcast(1, weigh(cx.input(0, terms)?, &dy)?)).transpose()?;
        let by_terms = cx.needs(0).then(|| cx.unbroadcast(0, weigh(dy, cx.input(1, weights))?)).transpose()?;
        Ok([by_terms, by_weights])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Inputs)))
    }
}
