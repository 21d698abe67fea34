//! What the backward kernels of both devices take and give.

use autograd::Saved;
use tensor_core::Tensor;

use super::scope::Scope;

/// The output is never kept, so that the activation after a norm can write over it.
#[derive(Clone, Saved)]
pub(super) struct NormalizeSaved {
    pub scope: Scope,
    pub epsilon: f64,
    pub x: Option<Tensor>,
    pub weight: Option<Tensor>,
    /// For [`Scope::Trailing`], a GPU keeps each row's mean and 1/σ, and the CPU nothing: it measures a row again in cache.
    pub moments: Tensor,
    pub are_moments_given: bool,
    pub input_count: usize,
}

/// The gradients of x if it was asked for, and of the weight and the bias as the columns of an `f64` matrix.
pub(super) type RawGradients = (Option<Tensor>, Tensor);
