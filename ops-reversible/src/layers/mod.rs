//! The built-in invertible layers.

mod coupling;
mod permutation;
mod resample;

pub use coupling::{AdditiveCoupling, AffineCoupling};
pub use permutation::ChannelPermutation;
pub use resample::InvertibleResample;
