//! Common losses. Classes are on axis 1, and a target never broadcasts against its prediction by accident.

mod classes;
mod dice;
mod pointwise;
mod reduction;
mod target;
mod weigh;

pub use classes::{CrossEntropy, cross_entropy, nll};
pub use dice::Dice;
pub use pointwise::{BceWithLogits, L1, Mse, bce_with_logits, l1, mse};
pub use reduction::Reduction;
