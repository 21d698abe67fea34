//! How far a rebuilt value may be from the real one before it changes a gradient.
//!
//! Smooth functions forgive rounding, but kinks do not. A relative error δ moves about δ of the units across the kink of
//! a ReLU. One such unit among n changes a gradient by about 1/√n, and many change it by about √δ. So a small state must
//! be exact, and a large one may drift a little.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use autograd::{Fingerprint, warn};
use tensor_core::{DType, Result, Shape, Tensor, ensure};

/// From so many elements in each sample and in all, one unit changes a gradient by about 0.2%.
const LARGE: [usize; 2] = [1 << 16, 1 << 19];
/// A cotangent counts as spread if it amounts to this share of [`LARGE`]. Normal noise amounts to a third of its elements.
const LEAST_SHARE: f64 = 0.25;
/// The distance that counts as exact. It is below one rounding error in `f32`, and far above that in `f64`.
const EXACT: f64 = 1e-11;
/// The drift δ that one stage may have, and that all stages may have together, since their errors add in squares. The
/// latter changes a gradient by about 0.5%, if all of it passes through every F and G.
const MOST_DRIFT: [f64; 2] = [3e-6, 6e-5];

/// Judges the rebuilt values of one backward pass.
pub(super) struct Tolerance {
    /// The distance that is accepted whatever the budget.
    floor: f64,
    /// The drift that the remaining stages may still have.
    budget: f64,
    stages_left: usize,
    /// The largest drift that was accepted in the current stage.
    spent: f64,
}

impl Tolerance {
    pub(super) fn exact(stages: usize) -> Self {
        Self { floor: EXACT, budget: 0.0, stages_left: stages, spent: 0.0 }
    }

    /// Lets a large state drift a little.
    pub(super) fn budgeted(stages: usize) -> Self {
        Self { budget: MOST_DRIFT[1], ..Self::exact(stages) }
    }

    /// For stages whose rounding the forward pass has foreseen. It refuses only values that are mostly wrong.
    pub(super) fn foreseen(stages: usize) -> Self {
        Self { floor: Fingerprint::UNRELATED / 2.0, ..Self::exact(stages) }
    }

    /// Whether `rebuilt` is near enough to the original. Without a fingerprint, it is trusted.
    pub(super) fn accepts(&mut self, original: Option<&Fingerprint>, rebuilt: &Tensor, samples: usize) -> Result<bool> {
        let Some(original) = original else { return Ok(true) };
        let distance = original.distance(rebuilt)?;
        // Noise of δ times the typical size reaches the cap in the share δ/cap of the elements, those nearest to 0.
        let drift = distance * distance / (1.6 * Fingerprint::UNRELATED);
        // A stage may take more than an even share, since the estimates scatter.
        let allowance = (3.0 * self.budget / (self.stages_left + 2) as f64).min(MOST_DRIFT[0]);
        let is_large = rebuilt.len() >= (LARGE[0] * samples).max(LARGE[1]);
        let is_near = distance <= self.floor || is_large && drift <= allowance;
        if is_near {
            self.spent = self.spent.max(drift);
        }
        Ok(is_near)
    }

    pub(super) fn end_stage(&mut self) {
        self.budget = (self.budget - std::mem::take(&mut self.spent)).max(0.0);
        self.stages_left -= 1;
    }
}

pub(super) fn samples(state: &Shape) -> usize {
    if let [samples, _, ..] = state[..] { samples } else { 1 }
}

/// Whether so many elements share a cotangent, in all and in each sample that has one, that no single one matters.
///
/// It amounts to (Σc²)²/Σc⁴ elements, which is their number if those that are not 0 are of one size.
pub(super) fn is_spread(cotangent: &Tensor) -> Result<bool> {
    if cotangent.len() < LARGE[1] {
        return Ok(false);
    }
    let within: Vec<usize> = (usize::from(cotangent.rank() > 1)..cotangent.rank()).collect();
    let by_sample = |values: &Tensor| values.norm_over(&within[..])?.to_dtype(DType::F64)?.square()?.to_vec::<f64>();
    let (squares, fourths) = (by_sample(cotangent)?, by_sample(&cotangent.clone().square()?)?);
    let reaches = |squares: f64, fourths: f64, count: usize| squares * squares / fourths >= LEAST_SHARE * count as f64;
    let mut samples = squares.iter().zip(&fourths);
    Ok(samples.all(|(&squares, &fourths)| squares == 0.0 || reaches(squares, fourths, LARGE[0]))
        && fourths.iter().any(|&fourths| fourths > 0.0)
        && reaches(squares.iter().sum(), fourths.iter().sum(), LARGE[1]))
}

/// Tells a wrong inverse from one that only loses digits: the result of the latter still maps back to the output.
#[derive(Debug)]
pub(super) struct DriftCheck {
    warn_above: f64,
    fail_above: f64,
    has_warned: AtomicBool,
}

impl Default for DriftCheck {
    fn default() -> Self {
        Self { warn_above: 1e-4, fail_above: 1e-2, has_warned: false.into() }
    }
}

impl DriftCheck {
    pub(super) fn new(warn_above: f64, fail_above: f64) -> Result<Self> {
        ensure!(
            0.0 <= warn_above && warn_above <= fail_above,
            Argument,
            "drift_limits: the limits must be in order and not negative, got {warn_above} and {fail_above}"
        );
        Ok(Self { warn_above, fail_above, ..Self::default() })
    }

    /// `round_trip` is what the layer gave for the inverse of its `output`.
    pub(super) fn judge_inverse(&self, output: &Tensor, round_trip: Tensor, layer: impl Display) -> Result<()> {
        let norm = output.norm()?.item::<f64>()?;
        // An overflow in the forward pass shows in the loss, and is not the inverse's fault.
        if norm == 0.0 || !norm.is_finite() {
            return Ok(());
        }
        let error = (round_trip - output)?.norm()?.item::<f64>()? / norm;
        ensure!(
            error.is_finite() && error <= self.fail_above,
            Numerical,
            "its inverse is wrong: the result maps back to the output with a relative error of {error:.1e}, past the \
             limit of {:e}; correct the inverse, or raise the limit with `drift_limits`",
            self.fail_above
        );
        if error > self.warn_above && !self.has_warned.swap(true, Relaxed) {
            warn(format_args!("reversible sequence: the inverse of {layer} has a relative error of {error:.1e}"));
        }
        Ok(())
    }
}
