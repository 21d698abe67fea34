//! Optimisers. A first-order optimiser is a rule for one element, on the one engine in `descent`.

mod adagrad;
mod adam;
mod descent;
mod lbfgs;
mod line_search;
mod roster;
mod sgd;
mod state;

use autograd::{Gradients, Result};

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use lbfgs::Lbfgs;
pub use roster::ParamGroup;
pub use sgd::Sgd;
pub use state::{OptimizerState, Resumable};

/// Updates params from their gradients.
///
/// An optimiser does not keep its params alive, and drops its state for one that is gone. To write your own, take the
/// gradients with [`Gradients::drain_params`] and update through [`Param::write`](autograd::Param::write).
pub trait Optimizer: Resumable + Send {
    /// Consumes the gradients and updates their params in place. A param without a gradient is left alone.
    ///
    /// It is all or nothing: after an error, the params and the optimiser are as before. A gradient for a param that the
    /// optimiser was not given is an error, and so is an option outside its range.
    fn step(&mut self, gradients: Gradients) -> Result<()>;

    /// The learning rate. A [`ParamGroup`] may scale it.
    fn rate(&self) -> f64;

    /// Sets the learning rate for the coming steps.
    fn set_rate(&mut self, rate: f64);
}

/// Gives a struct with the fields `rule` and `descent` what all first-order optimisers have.
macro_rules! first_order {
    ($optimizer:ident, $name:literal) => {
        impl $optimizer {
            /// Sets the weight decay of the params whose group has none of its own.
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.descent.weight_decay = weight_decay;
                self
            }

            /// Like [`Self::add_group`], for building.
            pub fn group(mut self, module: impl autograd::Module, group: super::ParamGroup) -> Self {
                self.add_group(module, group);
                self
            }

            /// Trains the params of `module` with these options. One that the optimiser already has keeps its state.
            pub fn add_group(&mut self, module: impl autograd::Module, group: super::ParamGroup) {
                self.descent.roster.add(&module, group);
            }
        }

        impl super::Optimizer for $optimizer {
            fn step(&mut self, gradients: autograd::Gradients) -> Result<()> {
                tensor_core::Context::context(self.descent.step(&self.rule, gradients), $name)
            }

            fn rate(&self) -> f64 {
                self.descent.rate
            }

            fn set_rate(&mut self, rate: f64) {
                self.descent.rate = rate;
            }
        }

        impl super::Resumable for $optimizer {
            fn state(&self) -> Result<super::OptimizerState> {
                self.descent.state($name, self.rule.moments())
            }

            fn set_state(&mut self, state: &super::OptimizerState) -> Result<()> {
                tensor_core::Context::context(self.descent.set_state($name, self.rule.moments(), state), $name)
            }
        }
    };
}

use first_order;

/// Refuses an option that is negative, infinite or NaN.
fn ensure_amount(name: &str, value: f64) -> Result<()> {
    tensor_core::ensure!(
        value.is_finite() && value >= 0.0,
        Argument,
        "the {name} must be finite and not negative, got {value}"
    );
    Ok(())
}
