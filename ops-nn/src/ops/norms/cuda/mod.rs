//! The norms' CUDA kernels.

pub(super) mod channels;
pub(super) mod rows;

use tensor_core::{Result, Tensor};

const MOMENTS: &str = include_str!("moments.cu");

fn contiguous(tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
    tensor.map(Tensor::contiguous).transpose()
}
