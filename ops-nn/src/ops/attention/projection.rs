//! A linear layer for sequences whose padding may hold anything.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, One, Var, apply};
use tensor_core::{DType, Keep, Result, Tensor};

use crate::ops::layers::linear_with;

/// [`linear`](crate::linear), except that a row of `x` whose cotangent is all zero adds nothing to the weight's gradient,
/// even if it is not finite.
pub(super) fn project<'t>(x: Var<'t>, weight: Var<'t>, bias: Option<Var<'t>>) -> Result<Var<'t>> {
    linear_with(x, weight, bias, |x, weight| {
        apply(Project(x.tape().product_dtype([x.value(), weight.value()])?), [x, weight])
    })
}

/// x·weightᵀ in this dtype.
struct Project(DType);

impl AnyOrderOp for Project {
    const NAME: &str = "projection";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    /// Each factor is kept only for the gradient of the other.
    type Saved = ([Option<Tensor>; 2], [DType; 2]);

    fn forward(self, [x, weight]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (y, dtypes) = (x.matmul_to(&weight.transpose(0, 1)?, self.0)?, [x.dtype(), weight.dtype()]);
        Ok((y, ([cx.needs(1).then_some(x), cx.needs(0).then_some(weight)], dtypes)))
    }

    fn backward<'t>(
        ([x, weight], dtypes): Self::Saved,
        dy: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 2]> {
        let by_weight = cx.needs(1).then(|| {
            let (x, dy) = (cx.input(0, x)?.flatten(0, -2)?, dy.clone().flatten(0, -2)?);
            dy.clone().transpose(0, 1)?.matmul_to(without_padding(x, dy.value())?, dtypes[1])
        });
        let by_x = cx.needs(0).then(|| dy.matmul_to(cx.input(1, weight), dtypes[0]));
        Ok([by_x.transpose()?, by_weight.transpose()?])
    }
}

/// `x` with 0 for each value that is not finite, in the rows whose cotangent is all zero.
fn without_padding<'t>(x: Var<'t>, dy: &Tensor) -> Result<Var<'t>> {
    // Asking a GPU would wait for it.
    if !dy.is_cuda() && x.value().sum()?.item::<f64>()?.is_finite() {
        return Ok(x);
    }
    let is_kept = (x.value().is_finite()? | dy.not_equal(0.0)?.any_over(Keep(1))?)?;
    x.keep_where(&is_kept, 0.0)
}
