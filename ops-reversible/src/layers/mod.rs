//! The built-in invertible layers.

mod coupling;
mod half;
mod permutation;
mod resample;

pub use coupling::{Additive, Affine};
pub(crate) use half::Half;
pub use permutation::Permutation;
pub use resample::Resample;
