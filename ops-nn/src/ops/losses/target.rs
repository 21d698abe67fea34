//! Checking a target against its prediction.

use autograd::{Operand, Var};
use tensor_core::{Result, ensure};

/// The target as a `Var` like the prediction, which has been widened. Only a single number is broadcast.
pub(super) fn target_for<'t>(prediction: &Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    let target = target.into_var(prediction)?.widened()?;
    prediction.value().ensure_like(target.value())?;
    let (expected, got) = (prediction.shape(), target.shape());
    if got.is_empty() {
        return target.expand(expected);
    }
    ensure!(expected == got, Shape, "the target must have the prediction's shape {expected}, got {got}");
    Ok(target)
}
