//! The built-in invertible layers.

mod act_norm;
mod coupling;
#[cfg(feature = "linalg")]
mod mixing;
mod permutation;
mod resample;

pub use act_norm::ActNorm;
pub use coupling::{AdditiveCoupling, AffineCoupling};
#[cfg(feature = "linalg")]
pub use mixing::InvertibleConv;
pub use permutation::ChannelPermutation;
pub use resample::InvertibleResample;
