//! Batch, group, instance, layer and RMS normalisation.
//!
//! They differ only in which elements share a mean and a variance, so all these layers run one op.

mod cpu;
mod cuda;
mod kernels;
mod layers;
mod moments;
mod normalize;
mod running;
mod saved;
mod scope;

pub use layers::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm};
pub use running::RunningStatistics;
