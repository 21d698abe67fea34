//! The norms' CUDA kernels.

pub(super) mod channels;
pub(super) mod rows;

use tensor_core::{Result, Tensor};

const MOMENTS: &str = include_str!("moments.cu");

/// A param or a statistic as the kernels read it.
fn contiguous(tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
    tensor.map(|tensor| tensor.widened()?.contiguous()).transpose()
}
