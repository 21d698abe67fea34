//! The working set of the loss kernel.

use std::ops::Range;

use tensor_core::Float;

use super::exact::Slopes;
use super::series::Horner;

/// The columns in a tile. All of its arrays together stay in the first-level cache.
pub(crate) const TILE: usize = 256;

/// Loops run over a multiple of this many lanes, so that none ends in scalar code.
const VECTOR: usize = 16;

/// Up to this u, products of 1 + u with the other factors of a loss stay finite in `f32`.
pub(super) const LARGEST_RATIO: f64 = (1u128 << 90) as f64;

/// An exponential magnifies its argument's relative error by the argument. This much keeps five digits of an `f32`.
pub(super) const LARGEST_EXPONENT: f64 = 16.0;

/// What a pass over a tile computes.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub value: bool,
    /// The derivatives by x and by the scale.
    pub slopes: bool,
    /// The derivative by the shape as well.
    pub by_shape: bool,
}

/// Some columns of a loss, and one row of residuals at a time.
///
/// A formula is several short loops over these arrays, and not one long one: the processor then overlaps the chains
/// of dependent operations of many vectors.
#[repr(C, align(64))]
pub(crate) struct Tile<T> {
    /// The shape input, and then α or ν.
    pub shape: [T; TILE],
    /// The derivative of α or ln ν by the shape input.
    pub shape_slope: [T; TILE],
    /// The scale input, and then c.
    pub scale: [T; TILE],
    /// The derivative of c by the scale input.
    pub scale_slope: [T; TILE],
    pub inverse_scale: [T; TILE],
    /// What the likelihood adds to ρ, and to its derivative by the shape.
    pub normaliser: [[T; TILE]; 2],
    /// α − 2, more exact than a rounded α could give it.
    pub(super) gap: [T; TILE],
    /// 1/|α − 2| or 1/ν.
    pub(super) inverse_spread: [T; TILE],
    /// 2/α.
    pub(super) inverse_exponent: [T; TILE],

    pub x: [T; TILE],
    /// u, which is (x/c)² times `inverse_spread`.
    pub(super) ratio: [T; TILE],
    /// L = ln(1 + u).
    pub(super) log: [T; TILE],
    /// A power of 1 + u.
    pub(super) power: [T; TILE],
    /// ρ.
    pub value: [T; TILE],
    /// ∂ρ/∂x.
    pub by_x: [T; TILE],
    /// The derivative of ρ by α or ln ν.
    pub by_shape: [T; TILE],
    /// ∂ρ/∂c.
    pub by_scale: [T; TILE],
    width: usize,
}

impl<T: Float> Tile<T> {
    pub(crate) fn new() -> Self {
        let zeros = [T::zero(); TILE];
        Self {
            shape: zeros,
            shape_slope: zeros,
            scale: zeros,
            scale_slope: zeros,
            inverse_scale: zeros,
            normaliser: [zeros; 2],
            gap: zeros,
            inverse_spread: zeros,
            inverse_exponent: zeros,
            x: zeros,
            ratio: zeros,
            log: zeros,
            power: zeros,
            value: zeros,
            by_x: zeros,
            by_shape: zeros,
            by_scale: zeros,
            width: 0,
        }
    }

    pub(crate) fn set_width(&mut self, width: usize) {
        self.width = width;
    }

    /// The columns, and padding up to a whole vector. The visible bound spares loops their index checks.
    #[inline(always)]
    pub(crate) fn lanes(&self) -> Range<usize> {
        0..self.width.min(TILE).div_ceil(VECTOR) * VECTOR
    }

    /// Whether the quick exponential is accurate for all these inputs of the columns, as it is in any sound model.
    #[inline(always)]
    pub(super) fn are_moderate(&self, inputs: &[T; TILE]) -> bool {
        inputs[self.lanes()].iter().fold(true, |all, input| all & (input.abs() <= T::from_f64(LARGEST_EXPONENT)))
    }

    /// Fills `ratio` and `log`, with which both families begin. Past [`LARGEST_RATIO`], `log` means nothing.
    #[inline(always)]
    pub(super) fn take_logarithms(&mut self, horner: Horner) {
        for i in self.lanes() {
            let r = self.x[i] * self.inverse_scale[i];
            // A subnormal u would slow every step that follows.
            let r = if r.abs() < T::min_positive_value().sqrt() { T::zero() } else { r };
            self.ratio[i] = r * r * self.inverse_spread[i];
            self.log[i] = horner.ln_1p(self.ratio[i]);
        }
    }

    pub(super) fn set_slopes(&mut self, lane: usize, slopes: Slopes) {
        self.by_x[lane] = T::from_f64(slopes.by_x);
        self.by_shape[lane] = T::from_f64(slopes.by_shape);
        self.by_scale[lane] = T::from_f64(slopes.by_scale);
    }
}
