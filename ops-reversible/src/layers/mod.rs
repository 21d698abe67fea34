//! The built-in invertible layers.

mod coupling;
mod half;
mod permutation;
mod resample;

pub use coupling::{AdditiveCoupling, AffineCoupling};
pub(crate) use half::Half;
pub use permutation::ChannelPermutation;
pub use resample::InvertibleResample;
