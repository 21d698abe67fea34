//! Common losses. Classes are on axis 1, and a target never broadcasts against its prediction by accident.

mod classes;
mod dice;
mod pointwise;
mod reduction;
mod target;
mod weigh;

pub use classes::{CrossEntropy, cross_entropy, nll};
pub use dice::Dice;
pub use pointwise::{BceWithLogits, KlDiv, L1, Mse, SmoothL1, bce_with_logits, kl_div, l1, mse, smooth_l1};
pub use reduction::Reduction;
