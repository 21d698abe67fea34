//! What registration minimises, and how its result is judged. All of it runs on any device.

mod correlation;
mod jacobian;
mod smoothness;

pub use correlation::local_cross_correlation;
pub use jacobian::jacobian_determinant;
pub use smoothness::{bending_energy, diffusion};
