//! How ε falls from one phase of an auction to the next, and when the bounds are close enough.

use tensor_core::{Result, bail, ensure};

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
/// The gap, as a share of the cost, within which a plan counts as the optimum.
const EXACT: f64 = 1e-9;
/// The squares of differences that count beside a shorter length than this underflow.
const SHORTEST_SPAN: f64 = 1e-130;

/// What an auction has to find.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    pub(super) distance: Distance,
    /// None for the optimum.
    pub(super) tolerance: Option<f64>,
    pub(super) max_phases: usize,
}

impl Goal {
    pub(crate) fn new(distance: Distance, tolerance: Option<f64>) -> Self {
        Self { distance, tolerance, max_phases: usize::MAX }
    }
}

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
    /// The greatest cost of a lot.
    pub(super) longest: f64,
    /// The share of the mass whose cost is not 0.
    pub(super) moved: f64,
}

/// What follows a phase.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Phase,
    /// A phase that keeps the plan but starts from prices of 0.
    Restart,
    /// The plan costs at most this much more than the best.
    Done(f64),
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
    /// The most by which one bid may raise a price.
    pub(super) range: f64,
    tolerance: f64,
    count: usize,
    most: usize,
}

impl Phases {
    /// It takes the distances across the boxes around all points and around the sinks.
    pub(super) fn new(goal: Goal, largest: f64, among_sinks: f64) -> Result<Self> {
        ensure!(
            (largest * UNITS as f64).is_finite(),
            Numerical,
            "the costs are too large for f64, at up to {largest:e}"
        );
        ensure!(
            goal.distance != Distance::Euclidean || largest == 0.0 || largest >= SHORTEST_SPAN,
            Numerical,
            "the clouds span only {largest:e}, whose square is too small for f64; scale them up"
        );
        let is_squared = goal.distance == Distance::Squared;
        let range = if is_squared { 2.0 * largest.sqrt() * among_sinks.sqrt() } else { among_sinks };
        let (epsilon, tolerance) = ((FIRST_EPSILON * range).max(least_epsilon(largest)), goal.tolerance.unwrap_or(0.0));
        Ok(Self { epsilon, range, tolerance, count: 0, most: goal.max_phases })
    }

    /// Takes the review before the first phase. An ε of the tolerance's share of a lower bound is sure to be the last,
    /// so no smaller one is needed.
    pub(super) fn begin(&mut self, review: Review) {
        self.epsilon = self.epsilon.max(self.tolerance * review.unplaced);
    }

    /// Takes the review after a phase.
    pub(super) fn end(&mut self, review: Review) -> Result<Next> {
        // The review's own values are rounded, which can hide this much of a gap.
        let (cost, gap) = (review.cost, review.gap + f64::EPSILON * review.scale);
        let (lower, least) = ((cost - gap).max(0.0), least_epsilon(review.scale));
        let is_within = |tolerance: f64| gap.min(cost) <= tolerance * cost;
        let is_at_resolution = review.widest_gap.min(self.epsilon) <= 2.0 * least;
        if is_within(self.tolerance) || (is_at_resolution && is_within(EXACT)) {
            return Ok(Next::Done(gap));
        }
        // One far point makes the first bids so large that the prices lose the digits of all other costs. The plan
        // shows how large they need to be, and the widest range that leaves enough digits takes the fewest bids.
        let range = review.longest.max(EXACT * cost / (64.0 * RESOLUTION));
        if is_at_resolution && range >= self.range.min(review.scale) / 4.0 {
            if gap * review.moved <= EXACT * cost {
                return Ok(Next::Done(gap));
            }
            bail!(
                Numerical,
                "the distance is only known to lie between {lower:e} and {cost:e}, since f64 cannot tell the costs \
                 apart beside one of {:e}; remove the far points, or allow this gap with `Emd::within`",
                review.scale
            );
        }
        self.count += 1;
        let phases = self.count;
        ensure!(
            phases < self.most,
            Numerical,
            "after {phases} phases the distance is only known to lie between {lower} and {cost}; raise `max_phases`"
        );
        if is_at_resolution {
            (self.range, self.epsilon) = (range, (FIRST_EPSILON * range).max(least_epsilon(range)));
            return Ok(Next::Restart);
        }
        self.epsilon = (self.tolerance * lower).clamp(self.epsilon / SCALING, self.epsilon / 2.0).max(least);
        Ok(Next::Phase)
    }
}
