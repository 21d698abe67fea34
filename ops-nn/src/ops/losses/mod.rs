//! Common losses. Classes are on axis 1, and a target never broadcasts against its prediction by accident.

mod classes;
mod dice;
mod pointwise;

use autograd::{Operand, Var};
use tensor_core::{Result, ensure};

pub use classes::{CrossEntropy, cross_entropy, nll};
pub use dice::Dice;
pub use pointwise::{BceWithLogits, L1, Mse, bce_with_logits, l1, mse};

/// How a loss combines its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean, which is NaN if there are none.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Not at all: the loss has one element for each term.
    None,
}

/// The target as a `Var` of the prediction's shape. Only a single number is broadcast.
fn target_for<'t>(prediction: &Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    let target = target.into_var(prediction)?;
    prediction.value().ensure_like(target.value())?;
    let (expected, got) = (prediction.shape(), target.shape());
    if got.is_empty() {
        return target.expand(expected);
    }
    ensure!(expected == got, Shape, "the target must have the prediction's shape {expected}, got {got}");
    Ok(target)
}
