//! Batch, group, instance and layer normalisation.
//!
//! They differ only in which elements share a mean and a variance, so all four layers run one op.

mod cpu;
mod cuda;
mod kernels;
mod layers;
mod moments;
mod normalize;
mod running;
mod saved;
mod scope;

pub use layers::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm};
pub use running::RunningStatistics;
