//! The kinds of terms.

/// The CUDA kernels number these in order.
#[derive(Clone, Copy)]
pub(super) enum Term {
    Square,
    SmoothL1,
    Bce,
}
