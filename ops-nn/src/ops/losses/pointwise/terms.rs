//! The kinds of terms, and the order in which they are summed.

use std::cmp::Reverse;

use tensor_core::Tensor;

/// The CUDA kernels number these in order.
#[derive(Clone, Copy)]
pub(super) enum Term {
    Mse,
    L1,
    BceWithLogits,
}

/// The axes from the widest stride to the narrowest. Summing in this order spares a copy if the channels are last.
pub(super) fn memory_order(x: &Tensor) -> Vec<usize> {
    let mut order: Vec<usize> = (0..x.rank()).collect();
    order.sort_by_key(|&axis| Reverse(x.strides()[axis].unsigned_abs()));
    order
}
