//! How ε falls from one phase of an auction to the next, and when the bounds are close enough.

use tensor_core::{Result, ensure};

use super::Emd;
use crate::Distance;

/// The units that a cloud's mass is cut into, at most.
pub(super) const UNITS: u64 = 1 << 60;
/// The lots that a sink may hold without slowing its bids much.
const FEW_LOTS: f64 = 32.0;
/// The first ε, as a share of the range of costs.
const FIRST_EPSILON: f64 = 1.0 / 32.0;
/// By how much each phase cuts ε.
const SCALING: f64 = 5.0;
/// The least ε, as a share of the values that it is added to. Half of it must still raise a price.
const RESOLUTION: f64 = 16.0 * f64::EPSILON;

/// A plan, measured against each source's best value over all sinks. Sums are weighted by shares of the mass.
#[derive(Clone, Copy, Default)]
pub(super) struct Review {
    pub(super) cost: f64,
    /// The best values of the mass that is not placed. Before the first phase, this is a lower bound.
    pub(super) unplaced: f64,
    /// How far lots lie above their sources' best values, which is the cost less the dual bound.
    pub(super) gap: f64,
    /// The same for the one lot that lies farthest above.
    pub(super) widest_gap: f64,
    /// The greatest value of a lot, which sets the size of rounding errors.
    pub(super) scale: f64,
}

/// How ill a cloud suits the role of the sinks, given its heaviest point's share, its size and its diameter.
///
/// Sources bid least if they are many and spread out. But a bid reads all lots of its sink, so those must be few.
pub(super) fn unfitness(heaviest: f64, sinks: usize, diameter: f64, sources: usize) -> (f64, f64) {
    (FEW_LOTS.max(heaviest * sources as f64), sinks as f64 * diameter)
}

/// The least ε that still counts beside values of this size.
pub(super) fn least_epsilon(scale: f64) -> f64 {
    (RESOLUTION * scale).max(f64::MIN_POSITIVE)
}

pub(super) struct Phases {
    /// For the next phase.
    pub(super) epsilon: f64,
    /// No two sinks' costs differ by more for any source.
    pub(super) range: f64,
    tolerance: f64,
    count: usize,
    most: usize,
}

impl Phases {
    /// It takes the distances across the boxes around all points and around the sinks.
    pub(super) fn new(options: &Emd, largest: f64, among_sinks: f64) -> Result<Self> {
        ensure!(
            (largest * UNITS as f64).is_finite(),
            Numerical,
            "the costs are too large for f64, at up to {largest:e}"
        );
        let is_squared = options.distance == Distance::Squared;
        let range = if is_squared { 2.0 * largest.sqrt() * among_sinks.sqrt() } else { among_sinks };
        let (epsilon, tolerance) =
            ((FIRST_EPSILON * range).max(least_epsilon(largest)), options.tolerance.unwrap_or(0.0));
        Ok(Self { epsilon, range, tolerance, count: 0, most: options.max_phases })
    }

    /// Takes the review before the first phase. An ε of the tolerance's share of a lower bound is sure to be the last,
    /// so no smaller one is needed.
    pub(super) fn begin(&mut self, review: Review) {
        self.epsilon = self.epsilon.max(self.tolerance * review.unplaced);
    }

    /// Takes the review after a phase. If that was the last, it gives by how much the plan may cost more than the best.
    pub(super) fn end(&mut self, review: Review) -> Result<Option<f64>> {
        let (cost, gap, least) = (review.cost, review.gap.min(review.cost), least_epsilon(review.scale));
        self.count += 1;
        if gap <= self.tolerance * cost || review.widest_gap.min(self.epsilon) <= 2.0 * least {
            return Ok(Some(gap));
        }
        let (phases, lower) = (self.count, cost - gap);
        ensure!(
            phases < self.most,
            Numerical,
            "after {phases} phases the distance is only known to lie between {lower} and {cost}"
        );
        self.epsilon = (self.tolerance * lower).clamp(self.epsilon / SCALING, self.epsilon / 2.0).max(least);
        Ok(None)
    }
}
