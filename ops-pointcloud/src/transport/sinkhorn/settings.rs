//! What a solver is asked for, and the steps that follow from that alone.

use tensor_core::{DType, Result, ensure};

use super::softmin::Kernel;
use crate::Distance;
use crate::search::Coordinate;

/// The longest schedule of annealing.
const MOST_STEPS: f64 = 10_000.0;
/// The greatest ε in f64, as a multiple of the largest cost. A greater one changes the divergence by less than 10⁻⁷ of
/// that cost, and its rounding error by more.
const MOST_EPSILON: f64 = 1e7;
/// The iteration at which the momentum reaches ½.
const MOMENTUM_DELAY: f64 = 10.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) is_annealed: bool,
    pub(super) distance: Distance,
    pub(super) blur: f64,
    pub(super) scaling: f64,
    pub(super) tolerance: f64,
    pub(super) max_iterations: usize,
}

impl Settings {
    pub(super) fn check(self) -> Result<Self> {
        let Self { distance, blur, scaling, tolerance, .. } = self;
        ensure!(
            distance != Distance::Manhattan,
            Argument,
            "the distance must be squared or Euclidean, got {distance:?}"
        );
        ensure!(blur > 0.0 && blur.is_finite(), Argument, "the blur must be positive and finite, got {blur}");
        ensure!(scaling > 0.0 && scaling < 1.0, Argument, "the scaling must lie between 0 and 1, got {scaling}");
        ensure!(tolerance >= 0.0, Argument, "the tolerance must not be negative, got {tolerance}");
        Ok(self)
    }

    /// The kernels for the blurs Δ, Δ, Δs, Δs², … while above the last, and then for that.
    pub(super) fn schedule<T: Coordinate>(self, diameter: f64) -> Result<Vec<Kernel>> {
        let Self { distance, mut blur, scaling, .. } = self;
        if T::DTYPE == DType::F64 && diameter > 0.0 {
            blur = blur.min(diameter * if distance == Distance::Squared { MOST_EPSILON.sqrt() } else { MOST_EPSILON });
        }
        let kernel = |blur: f64| Kernel { distance, epsilon: distance.finish(blur * blur) };
        let diameter = diameter.max(blur);
        let extremes = [diameter * diameter, kernel(blur).rate(), kernel(blur).rate() * kernel(diameter).epsilon];
        ensure!(
            extremes.iter().all(|&extreme| T::from_f64(16.0 * extreme).is_finite()),
            Numerical,
            "the exponents overflow {}, with a blur of {blur:e} and clouds that span {diameter:e}",
            T::DTYPE
        );
        let steps = ((blur / diameter).ln() / scaling.ln()).ceil();
        ensure!(
            steps <= MOST_STEPS,
            Limit,
            "annealing takes at most {MOST_STEPS} steps, but the scaling {scaling} needs {steps}"
        );
        let falling = (0..steps as i32).map(|step| diameter * scaling.powi(step));
        Ok([diameter].into_iter().chain(falling).chain([blur]).map(kernel).collect())
    }
}

/// The share of its step by which a potential of the cross term overshoots its update.
///
/// Plain iterations spread mass as diffusion does, and need about Δ²/ε of them to cross a cloud of the size Δ.
/// Over-relaxation that grows as Nesterov's momentum does needs about the root of that.
pub(super) fn momentum(iteration: usize) -> f64 {
    iteration as f64 / (iteration as f64 + MOMENTUM_DELAY)
}
