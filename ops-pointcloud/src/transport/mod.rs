//! Losses that move one cloud's mass onto the other's.
//!
//! At the optimum, the gradient of each is that of its cost with the plan held fixed. So the forward pass computes the
//! gradients, and saves nothing else.

mod cuda;
mod emd;
mod problem;
mod sinkhorn;

pub use emd::{Emd, Plan, Transport};
pub use sinkhorn::{Convergence, Divergence, Sinkhorn};
