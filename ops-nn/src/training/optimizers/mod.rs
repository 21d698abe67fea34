//! Optimisers. A first-order optimiser is a rule for one element, on the one engine in `descent`.

mod adagrad;
mod adam;
mod descent;
mod first_order;
mod lbfgs;
mod line_search;
mod optimizer;
mod resume;
mod roster;
mod rule;
mod screen;
mod sgd;
mod state;

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use lbfgs::Lbfgs;
pub use optimizer::Optimizer;
pub use roster::ParamGroup;
pub use sgd::Sgd;
pub use state::{OptimizerState, Resumable};
