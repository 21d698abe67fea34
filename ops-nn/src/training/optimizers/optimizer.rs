//! What a loop asks of an optimiser, and the checks that all optimisers share.

use autograd::{Gradients, Param};
use tensor_core::{Error, ErrorKind, Result, ensure};

use super::state::Resumable;

/// Updates params from their gradients.
///
/// An optimiser does not keep its params alive, and drops its state for one that is gone. To write your own, take the
/// gradients with [`Gradients::drain_params`] and update through [`Param::write`](autograd::Param::write).
pub trait Optimizer: Resumable + Send {
    /// Consumes the gradients and updates their params in place. A param without a gradient is left alone.
    ///
    /// It is all or nothing: after an error, the params and the optimiser are as before. A gradient for a param that the
    /// optimiser was not given is an error, and so is an option outside its range.
    ///
    /// A gradient that is not finite, or so large that the update would overflow, is an error of the kind
    /// [`Numerical`](tensor_core::ErrorKind::Numerical). The loop may skip that batch and go on.
    #[track_caller]
    fn step(&mut self, gradients: Gradients) -> Result<()>;

    /// The learning rate. A [`ParamGroup`](crate::ParamGroup) may scale it.
    fn rate(&self) -> f64;

    /// Sets the learning rate for the coming steps.
    fn set_rate(&mut self, rate: f64);
}

/// Refuses an option that is negative, infinite or NaN.
pub(super) fn ensure_amount(name: &str, value: f64) -> Result<()> {
    ensure!(value.is_finite() && value >= 0.0, Argument, "the {name} must be finite and not negative, got {value}");
    Ok(())
}

/// A param in a message. One that was given to the optimiser on its own has no name.
pub(super) fn describe(name: &str, param: &Param) -> String {
    let name = if name.is_empty() { String::new() } else { format!(" `{name}`") };
    format!("the param{name} made at {}", param.origin())
}

/// The error for a gradient with the element `value`, which is NaN or infinite.
pub(super) fn not_finite(name: &str, param: &Param, value: f64) -> Error {
    let message = format!(
        "the gradient of {} holds {value}, so the step was not taken. Skip this batch, or find the op at fault with \
         `Tape::detect_nan`",
        describe(name, param)
    );
    Error::new(ErrorKind::Numerical, message)
}
