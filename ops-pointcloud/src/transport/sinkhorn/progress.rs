//! What is known of a pair's divergence, when that is enough, and what is then reported.
//!
//! Small marginal errors prove nothing alone, since a little mass may have a long way to go. So the value gets bounds.
//! The dual of OT(x, y) is a lower one. It is concave, and its gradient is the error of the marginal, so the optimum
//! lies at most half that error times the range of the potentials higher. The cost of any feasible plan is an upper bound
//! too, and where ε is too small for iterations to move the mass, an auction finds a good one.

use tensor_core::{DType, ErrorKind, Result, Tensor, ensure};

use super::settings::Settings;
use crate::Distance;
use crate::transport::emd::Plan;
use crate::transport::emd::phases::Goal;

/// The potentials f, g, f_xx and g_yy. The first two make the cross term, and each of the others a self term.
pub(super) const ROLES: usize = 4;
/// The iterations between two reviews.
pub(super) const STRETCH: usize = 8;
/// The share of the value by which it may be off.
const ACCURACY: f64 = 0.01;
/// The greatest marginal error that can be attributed to rounding.
const MOST_ROUNDING: f64 = 1e-3;
/// The tolerance of the auction, whose plan gives gradients too.
const AUCTION_TOLERANCE: f64 = 1e-5;

/// How far the solver got with a pair. Its floats are NaN if the pair has a coordinate that is not finite.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Convergence {
    /// The largest L1 distance between a cloud's weights and a marginal of one of the three plans. For
    /// [`Sinkhorn::converged`](crate::Sinkhorn::converged) it is above the tolerance only if rounding allows no less.
    pub marginal_error: f64,
    /// The iterations after annealing.
    pub iterations: usize,
    /// The term OT(x, y).
    pub transport_cost: f64,
}

/// A pair's report, and whether its value is lost in the rounding of f32.
#[derive(Clone, Copy)]
pub(super) struct Report {
    pub(super) convergence: Convergence,
    pub(super) needs_f64: bool,
}

/// A potential, measured against its update.
#[derive(Clone, Copy, Default)]
pub(super) struct Review {
    /// Σ aᵢ·fᵢ of the update.
    pub(super) term: f64,
    /// The L1 distance between the cloud's weights and the plan's marginal, which the update would set right.
    pub(super) marginal_error: f64,
    /// The largest |fᵢ| of a point with mass, which sets the size of rounding errors.
    pub(super) largest: f64,
}

/// An auction's result, unless f64 could not resolve its costs. The error then comes from the divergence's own bounds.
pub(super) fn if_resolved<R>(auction: Result<R>) -> Result<Option<R>> {
    match auction {
        Err(error) if error.kind() == ErrorKind::Numerical => Ok(None),
        other => other.map(Some),
    }
}

/// The state of one pair.
pub(super) struct Progress {
    settings: Settings,
    dtype: DType,
    pub(super) epsilon: f64,
    /// No two potentials on x differ by a function with a wider range.
    range: f64,
    /// Between equal clouds the cross term is a self term, and the divergence is 0.
    pub(super) is_symmetric: bool,
    reviews: [Review; ROLES],
    iterations: usize,
    /// Whether the cross term and the self terms need more iterations.
    pub(super) iterates: [bool; 2],
    /// The auction's bounds on OT(x, y).
    auction: Option<[f64; 2]>,
}

impl Progress {
    /// `diameters` are the lengths across the boxes around the points with mass of x and of y.
    pub(super) fn new(settings: Settings, dtype: DType, epsilon: f64, [x, y]: [f64; 2], is_symmetric: bool) -> Self {
        let iterates = !settings.is_annealed && settings.max_iterations > 0;
        Self {
            settings,
            dtype,
            epsilon,
            range: if settings.distance == Distance::Squared { x * y } else { 2.0 * x.min(y) },
            is_symmetric: is_symmetric && !settings.is_annealed,
            reviews: [Review { marginal_error: f64::INFINITY, ..Review::default() }; ROLES],
            iterations: 0,
            iterates: [iterates && !is_symmetric, iterates],
            auction: None,
        }
    }

    /// Takes the reviews after some iterations. Unless the solver only anneals, g must be the update that answers f.
    pub(super) fn review(&mut self, reviews: [Review; ROLES], iterations: usize) {
        let before = self.errors();
        (self.reviews, self.iterations) = (reviews, iterations);
        let (errors, shares) = (self.errors(), [0.8, 0.05]);
        for (part, doubt) in self.doubts().into_iter().enumerate() {
            let is_done = errors[part] <= self.settings.tolerance && doubt <= shares[part] * self.allowance();
            let is_stuck = errors[part] >= before[part] && errors[part] <= self.least_errors()[part];
            let can_go_on = iterations < self.settings.max_iterations && (part == 1 || !self.is_symmetric);
            self.iterates[part] = !self.settings.is_annealed && can_go_on && !is_done && !is_stuck;
        }
    }

    /// The goal of an auction, if the iterations have left the cross term in doubt.
    pub(super) fn auction_goal(&self) -> Option<Goal> {
        let is_settled = self.settings.is_annealed || self.is_symmetric || (self.is_balanced(0) && self.is_accurate());
        (!is_settled).then(|| Goal::new(self.settings.distance, Some(AUCTION_TOLERANCE)))
    }

    /// The cost C as a multiple of the distance.
    pub(super) fn cost_factor(&self) -> f64 {
        if self.settings.distance == Distance::Squared { 0.5 } else { 1.0 }
    }

    /// Takes the auction's plan, and the weights of both clouds in one tensor.
    pub(super) fn take_plan(&mut self, plan: &Plan, weights: &Tensor) -> Result<()> {
        let entropy = |masses: &Tensor| {
            let logs = masses.clone().maximum(f64::MIN_POSITIVE)?.ln()?;
            (logs * masses)?.sum()?.item::<f64>().map(|sum| -sum)
        };
        // KL(π | a⊗b) = H(a) + H(b) − H(π).
        let relative_entropy = (entropy(weights)? - entropy(&plan.masses)?).max(0.0);
        let [lower, upper] = [plan.lower, plan.upper].map(|bound| self.cost_factor() * bound);
        self.auction = Some([lower, upper + self.epsilon * relative_entropy]);
        Ok(())
    }

    /// Whether the cross term and its gradients are those of the auction's plan, whose marginals are exact. Otherwise
    /// that plan only confirms the potentials.
    pub(super) fn uses_plan(&self) -> bool {
        self.auction.is_some_and(|[_, upper]| {
            !self.is_balanced(0) || upper - self.dual() + 2.0 * self.rounding() > 0.9 * self.allowance()
        })
    }

    /// The value and the report, or an error if the value is not what was promised.
    pub(super) fn conclude(&self) -> Result<(f64, Report)> {
        let Settings { is_annealed, blur, tolerance, .. } = self.settings;
        let (value, [cross_error, self_error], iterations) = (self.value(), self.errors(), self.iterations);
        let marginal_error = if self.uses_plan() { self_error } else { cross_error.max(self_error) };
        let convergence = Convergence { marginal_error, iterations, transport_cost: self.cross_term() };
        if is_annealed {
            let rounding = self.rounding();
            if self.dtype == DType::F32 {
                let rounding = rounding + 16.0 * self.unit() * self.epsilon;
                return Ok((value, Report { convergence, needs_f64: rounding > 0.1 * ACCURACY * self.size() }));
            }
            ensure!(
                rounding <= self.allowance(),
                Numerical,
                "the divergence of {value:e} is lost in a rounding error of {rounding:e}; remove the far points"
            );
            return Ok((value, Report { convergence, needs_f64: false }));
        }
        let [lower, upper] = self.bounds();
        ensure!(
            (self.uses_plan() || self.is_balanced(0)) && self.is_balanced(1) && self.is_accurate(),
            Numerical,
            "after {iterations} iterations the divergence is only known to lie between {:e} and {upper:e}, with a \
             marginal error of {:e} for a tolerance of {tolerance:e}; raise the blur of {blur:e} or `max_iterations`, \
             remove far points, or use `Emd`",
            lower.max(0.0),
            cross_error.max(self_error)
        );
        Ok((value.max(0.0), Report { convergence, needs_f64: false }))
    }

    fn dual(&self) -> f64 {
        self.reviews[0].term + self.reviews[1].term
    }

    fn cross_term(&self) -> f64 {
        self.auction.filter(|_| self.uses_plan()).map_or(self.dual(), |[_, upper]| upper)
    }

    fn self_terms(&self) -> f64 {
        self.reviews[2].term + self.reviews[3].term
    }

    fn value(&self) -> f64 {
        self.cross_term() - self.self_terms()
    }

    /// The marginal errors of the cross term and of the self terms.
    fn errors(&self) -> [f64; 2] {
        [0, 2].map(|role| self.reviews[role].marginal_error.max(self.reviews[role + 1].marginal_error))
    }

    /// The marginal errors that rounding the exponents can cause.
    fn least_errors(&self) -> [f64; 2] {
        let largest = [0, 2].map(|role| self.reviews[role].largest.max(self.reviews[role + 1].largest));
        largest.map(|largest| 16.0 * self.unit() * (8.0 + largest / self.epsilon))
    }

    fn is_balanced(&self, part: usize) -> bool {
        let least = self.least_errors()[part];
        least <= MOST_ROUNDING && self.errors()[part] <= self.settings.tolerance.max(least)
    }

    /// How far the cross term may lie above its dual, and how far the self terms may be off. The kernel of a self term is
    /// positive definite, so its potential is as close to the optimum as to its update.
    fn doubts(&self) -> [f64; 2] {
        let [cross, own] = self.errors();
        let is_resolved = self.least_errors()[0] <= MOST_ROUNDING;
        let cross = if is_resolved { cross * (self.range / 2.0 + self.epsilon) } else { f64::INFINITY };
        [cross, 2.0 * own * self.epsilon]
    }

    fn bounds(&self) -> [f64; 2] {
        let ([cross, own], [lower, upper]) = (self.doubts(), self.auction.unwrap_or([0.0, f64::INFINITY]));
        let lower = lower.max(self.dual() - self.rounding()) - own;
        let upper = upper.min(self.dual() + self.rounding() + cross) + own;
        [lower, upper].map(|bound| bound - self.self_terms())
    }

    fn is_accurate(&self) -> bool {
        let ([lower, upper], value) = (self.bounds(), self.value());
        self.is_symmetric || (upper - value).max(value - lower) <= self.allowance()
    }

    fn unit(&self) -> f64 {
        if self.dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// What rounding the cross term's potentials does to the value.
    fn rounding(&self) -> f64 {
        self.unit() * self.reviews[0].largest.max(self.reviews[1].largest)
    }

    /// What errors are measured against: the divergence, or a small share of the terms that it is the difference of.
    fn size(&self) -> f64 {
        let cross = self.auction.map_or(self.dual(), |[lower, _]| lower.max(self.dual() - self.rounding()));
        let value = cross - self.self_terms();
        (if self.settings.is_annealed { value.abs() } else { value }).max(0.01 * self.epsilon.min(cross.abs()))
    }

    /// How far the value may be off. The logarithms of the weights are rounded too, which matters only where all points
    /// coincide, since ε is limited.
    fn allowance(&self) -> f64 {
        ACCURACY * self.size() + 1024.0 * f64::EPSILON * self.epsilon
    }
}
