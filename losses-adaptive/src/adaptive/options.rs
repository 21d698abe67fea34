//! The settings of an adaptive loss.

use tensor_core::{DType, Result, ensure};

use crate::family::{Family, Formula, Scale};

/// The family of an [`AdaptiveLoss`](crate::AdaptiveLoss), and the range and start of what it learns.
///
/// By default α is learned between 0.001 and 1.999 from 1, the scale is learned above 10⁻⁵ from 1, and the latents are
/// `f32`. The values are checked when the loss is made.
///
/// ```
/// let options = losses_adaptive::AdaptiveOptions::new().alpha_between(0.0, 3.0).initial_scale(0.05);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct AdaptiveOptions {
    is_students_t: bool,
    alpha_bounds: Option<[f64; 2]>,
    initial_alpha: Option<f64>,
    scale_floor: f64,
    initial_scale: f64,
    pub(super) dtype: DType,
}

/// What valid options come to. A latent that is `None` is not learned.
pub(super) struct Plan {
    pub formula: Formula,
    pub shape_latent: Option<f64>,
    pub scale_latent: Option<f64>,
}

impl Default for AdaptiveOptions {
    fn default() -> Self {
        Self {
            is_students_t: false,
            alpha_bounds: None,
            initial_alpha: None,
            scale_floor: 1e-5,
            initial_scale: 1.0,
            dtype: DType::F32,
        }
    }
}

impl AdaptiveOptions {
    /// The defaults, with Barron's general distribution.
    pub fn new() -> Self {
        Self::default()
    }

    /// Student's t instead, whose degrees of freedom are learned from 1. It has no α.
    pub fn students_t() -> Self {
        Self { is_students_t: true, ..Self::default() }
    }

    /// Keeps α between two bounds, with 0 ≤ `low` ≤ `high`.
    pub fn alpha_between(self, low: f64, high: f64) -> Self {
        Self { alpha_bounds: Some([low, high]), ..self }
    }

    /// Starts α here, strictly between its bounds, and not at their middle.
    pub fn initial_alpha(self, alpha: f64) -> Self {
        Self { initial_alpha: Some(alpha), ..self }
    }

    /// Does not learn α. This sets both of its bounds.
    pub fn fixed_alpha(self, alpha: f64) -> Self {
        self.alpha_between(alpha, alpha)
    }

    /// Keeps the scale above a positive floor.
    pub fn scale_floor(self, floor: f64) -> Self {
        Self { scale_floor: floor, ..self }
    }

    /// Starts the scale here. Choose about the size of a typical residual, since it also sets how fast the scale moves.
    pub fn initial_scale(self, scale: f64) -> Self {
        Self { initial_scale: scale, ..self }
    }

    /// Does not learn the scale. This sets both its floor and its start.
    pub fn fixed_scale(self, scale: f64) -> Self {
        self.scale_floor(scale).initial_scale(scale)
    }

    /// Sets the dtype of the latents, which the residuals must have too.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub(super) fn plan(self) -> Result<Plan> {
        let Self { scale_floor: floor, initial_scale: initial, dtype, .. } = self;
        ensure!(dtype.is_float() && !dtype.is_half(), DType, "the dtype must be f32 or f64, got {dtype}");
        ensure!(
            self.rounded(floor) > 0.0 && self.rounded(floor).is_finite(),
            Argument,
            "the scale's floor must be finite and positive in {dtype}, got {floor:?}"
        );
        ensure!(
            initial >= floor && self.rounded(initial).is_finite(),
            Argument,
            "the initial scale must be finite in {dtype} and no less than the floor of {floor:?}, got {initial:?}"
        );
        let (family, shape_latent) = self.plan_shape()?;
        let formula = Formula { family, scale: Scale::Softplus { floor, initial }, is_likelihood: true };
        Ok(Plan { formula, shape_latent, scale_latent: (initial > floor).then_some(0.0) })
    }

    fn plan_shape(self) -> Result<(Family, Option<f64>)> {
        if self.is_students_t {
            let has_alpha = self.alpha_bounds.is_some() || self.initial_alpha.is_some();
            ensure!(!has_alpha, Argument, "Student's t has no alpha, but the options set one");
            return Ok((Family::StudentsT, Some(0.0)));
        }
        let [low, high] = self.alpha_bounds.unwrap_or([0.001, 1.999]);
        ensure!(
            0.0 <= low && low <= high && self.rounded(high).is_finite(),
            Argument,
            "the bounds of alpha must be finite with 0 ≤ low ≤ high, got {low:?} and {high:?}"
        );
        let latent = match self.initial_alpha {
            _ if low == high => None,
            None => Some(0.0),
            Some(alpha) => {
                ensure!(
                    low < alpha && alpha < high,
                    Argument,
                    "the initial alpha must lie strictly between {low:?} and {high:?}, got {alpha:?}"
                );
                Some(libm::log(alpha - low) - libm::log(high - alpha))
            }
        };
        Ok((Family::Bounded { low, high }, latent))
    }

    fn rounded(self, value: f64) -> f64 {
        if self.dtype == DType::F32 { f64::from(value as f32) } else { value }
    }
}
