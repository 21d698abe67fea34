//! Losses with one term for each element. The terms are summed as they are computed, and not stored.

mod bce;
mod cpu;
mod cuda;
mod kl_div;
mod residual;
mod terms;

use autograd::{Keeps, One, Op, Operand, Tiling, Var};
use tensor_core::{Result, Tensor};

use super::reduction::Reduction;
use super::target::target_for;
pub use bce::{BceWithLogits, bce_with_logits};
pub use kl_div::{KlDiv, kl_div};
pub use residual::{L1, Mse, SmoothL1, l1, mse, smooth_l1};

/// The methods that each loss has. It needs a field `reduction`, and a method `reduced` that [`reduce`] can call.
macro_rules! shared_methods {
    ($loss:ident, $name:literal) => {
        #[tensor_core::located]
        impl $loss {
            /// The mean of the terms.
            pub fn new() -> Self {
                Self::default()
            }

            /// Sets how the terms are combined.
            pub fn reduction(mut self, reduction: Reduction) -> Self {
                self.reduction = reduction;
                self
            }

            /// The loss of `prediction` against a target of the same shape, or against one number.
            pub fn forward<'t>(&self, prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
                let loss =
                    super::reduce(prediction, target, self.reduction, |x, t, reduction| self.reduced(x, t, reduction));
                tensor_core::Context::context(loss, $name)
            }
        }
    };
}
use shared_methods;

fn reduce<'t>(
    prediction: Var<'t>,
    target: impl Operand<'t>,
    reduction: Reduction,
    loss: impl FnOnce(Var<'t>, Var<'t>, Reduction) -> Result<Var<'t>>,
) -> Result<Var<'t>> {
    let prediction = prediction.widened()?;
    let target = target_for(&prediction, target)?;
    // In tiles, the terms are local and their sum is a fold.
    if [&prediction, &target].iter().any(|input| input.value().is_placeholder()) {
        combine(loss(prediction, target, Reduction::None)?, reduction)
    } else {
        loss(prediction, target, reduction)
    }
}

fn combine(terms: Var<'_>, reduction: Reduction) -> Result<Var<'_>> {
    match reduction {
        Reduction::Mean => terms.mean(),
        Reduction::Sum => terms.sum(),
        Reduction::None => Ok(terms),
    }
}

fn tiling_of_terms<O: Op<Out = One>>(
    reduction: Reduction,
    inputs: &[Tensor],
    op: impl Fn() -> O + Send + Sync + 'static,
) -> Result<Option<Tiling>> {
    let tiling = Tiling::pointwise(inputs, move |_| Ok(op()))?;
    Ok((reduction == Reduction::None).then(|| tiling.keeping(Keeps::Inputs)))
}

/// The cotangent of each term. One of 0 leaves the term out of the gradient, so a masked target may be NaN.
fn share<'t>(dy: Var<'t>, reduction: Reduction, terms: &Var<'t>) -> Result<Var<'t>> {
    if reduction == Reduction::Mean { dy / terms.value().len() as f64 } else { Ok(dy) }
}
