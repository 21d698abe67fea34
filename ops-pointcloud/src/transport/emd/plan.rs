//! What a solver finds for one pair of clouds.

use tensor_core::{DType, Device, Result, Tensor};

/// A way to move one cloud's mass onto the other's, as entries sorted by their indices.
///
/// For equal sizes and uniform weights, `y_indices` is a permutation: the match of each point of x. An exact plan has
/// fewer than N + M entries. A pair with a coordinate that is not finite has none, and its bounds are NaN.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The point of x that each entry leaves, as `i64`s.
    pub x_indices: Tensor,
    /// The point of y that it reaches, as `i64`s.
    pub y_indices: Tensor,
    /// The mass that it moves, as `f64`s that sum to 1.
    pub masses: Tensor,
    /// No plan costs less. This is a dual bound, taken over all pairs of points.
    pub lower: f64,
    /// What this plan costs.
    pub upper: f64,
}

impl Plan {
    pub(super) fn spoiled(device: Device) -> Result<Self> {
        let (indices, masses) =
            (Tensor::zeros_on([0], DType::I64, device)?, Tensor::zeros_on([0], DType::F64, device)?);
        Ok(Self { x_indices: indices.clone(), y_indices: indices, masses, lower: f64::NAN, upper: f64::NAN })
    }
}
