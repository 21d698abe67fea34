//! The Sinkhorn divergence of one pair of clouds.

use tensor_core::memory::Buffer;
use tensor_core::{Result, ensure};

use super::softmin::{Kernel, Measure};
use super::{Convergence, Sinkhorn};
use crate::Distance;
use crate::search::Coordinate;
use crate::transport::{Problem, diameter};

/// The longest schedule of annealing.
const MOST_STEPS: f64 = 10_000.0;
/// Iterations without progress after which an error of the size of rounding is final.
pub(super) const PATIENCE: usize = 16;

/// The potentials f, g, f_xx and g_yy: the cloud that each lives on, and the potential that it answers.
const ROLES: [(usize, usize); 4] = [(0, 1), (1, 0), (0, 2), (1, 3)];

pub(super) fn solve<T: Coordinate>(options: &Sinkhorn, problem: Problem) -> Result<(f64, Convergence)> {
    let Problem { clouds, pair, weights, mut slopes } = problem;
    let points = [clouds[0].cloud::<T>(pair)?, clouds[1].cloud(pair)?];
    let schedule = schedule::<T>(options, diameter(points.into_iter(), Distance::Euclidean))?;
    let kernel = schedule[schedule.len() - 1];
    let measures = [Measure::new(points[0], &weights[0])?, Measure::new(points[1], &weights[1])?];
    let zeros = |role: usize| Buffer::zeroed(measures[ROLES[role].0].weights.len());
    let mut state = State { potentials: each_role(zeros)?, measures };

    state.potentials = each_role(|role| state.update(schedule[0], role, None))?;
    for &kernel in &schedule {
        let updates = each_role(|role| state.update(kernel, role, None))?;
        state.potentials.iter_mut().zip(&updates).for_each(|(potential, update)| average(potential, update));
    }
    let mut iterations = 0;
    if !options.is_annealed {
        let is_symmetric = points[0].coordinates == points[1].coordinates && *weights[0] == *weights[1];
        for role in if is_symmetric { [2, 3].as_slice() } else { &[0, 2, 3] } {
            iterations = iterations.max(state.converge(options, kernel, *role)?);
        }
        if is_symmetric {
            let [f, g, own, _] = &mut state.potentials;
            [f, g].into_iter().for_each(|cross| cross.copy_from_slice(own));
        }
    }

    let (mut terms, mut marginal_error) = ([0.0; 4], 0.0f64);
    for (role, sign) in [1.0, 1.0, -1.0, -1.0].into_iter().enumerate() {
        let side = ROLES[role].0;
        let update = state.update(kernel, role, slopes[side].as_deref_mut().map(|slopes| (slopes, sign)))?;
        terms[role] = state.measures[side].weights.iter().zip(update.iter()).map(|(a, f)| a * f).sum();
        marginal_error = marginal_error.max(state.marginal_error(kernel, role, &update));
    }
    Ok(divergence(options, terms, marginal_error, iterations))
}

/// The value and the report, from Σ aᵢ·fᵢ for each role.
pub(super) fn divergence(
    options: &Sinkhorn,
    terms: [f64; 4],
    marginal_error: f64,
    iterations: usize,
) -> (f64, Convergence) {
    let value = (terms[0] - terms[2]) + (terms[1] - terms[3]);
    let value = if value < 0.0 && !options.is_annealed { 0.0 } else { value };
    (value, Convergence { marginal_error, iterations, transport_cost: terms[0] + terms[1] })
}

/// The marginal error that rounding can cause, for each unit of an exponent.
pub(super) fn rounding_unit<T: Coordinate>() -> f64 {
    16.0 * T::epsilon().as_f64()
}

/// The kernels for the blurs Δ, Δ, Δs, Δs², … while above the last, and then for that.
pub(super) fn schedule<T: Coordinate>(options: &Sinkhorn, diameter: f64) -> Result<Vec<Kernel>> {
    let &Sinkhorn { distance, blur, scaling, .. } = options;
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

fn each_role(make: impl Fn(usize) -> Result<Buffer<f64>>) -> Result<[Buffer<f64>; 4]> {
    Ok([make(0)?, make(1)?, make(2)?, make(3)?])
}

fn average(potential: &mut [f64], update: &[f64]) {
    potential.iter_mut().zip(update).for_each(|(old, new)| *old = 0.5 * (*old + new));
}

struct State<T: Coordinate> {
    measures: [Measure<T>; 2],
    potentials: [Buffer<f64>; 4],
}

impl<T: Coordinate> State<T> {
    fn update(&self, kernel: Kernel, role: usize, slopes: Option<(&mut [f64], f64)>) -> Result<Buffer<f64>> {
        let (side, answered) = ROLES[role];
        let targets = (&self.measures[ROLES[answered].0], &*self.potentials[answered]);
        kernel.softmin(&self.measures[side], targets, slopes)
    }

    /// The L1 distance between a cloud's weights and the plan's marginal, which an update would set right.
    fn marginal_error(&self, kernel: Kernel, role: usize, update: &[f64]) -> f64 {
        let changes = self.potentials[role].iter().zip(update).map(|(old, new)| (old - new) / kernel.epsilon);
        let weighted = self.measures[ROLES[role].0].weights.iter().zip(changes).filter(|&(&weight, _)| weight > 0.0);
        weighted.map(|(weight, change)| weight * change.exp_m1().abs()).sum()
    }

    /// Iterates on one of the three terms, and gives the number of iterations.
    fn converge(&mut self, options: &Sinkhorn, kernel: Kernel, role: usize) -> Result<usize> {
        let partner = ROLES[role].1;
        let (mut least_error, mut last_progress) = (f64::INFINITY, 0);
        for iteration in 1..=options.max_iterations {
            if partner != role {
                self.potentials[partner] = self.update(kernel, partner, None)?;
            }
            let update = self.update(kernel, role, None)?;
            let error = self.marginal_error(kernel, role, &update);
            if error < least_error {
                (least_error, last_progress) = (error, iteration);
            }
            let is_stuck = iteration - last_progress >= PATIENCE && error <= self.rounding(kernel, role);
            if error <= options.tolerance || is_stuck || iteration == options.max_iterations {
                return Ok(iteration);
            }
            if partner == role {
                average(&mut self.potentials[role], &update);
            } else {
                self.potentials[role] = update;
            }
        }
        Ok(0)
    }

    /// The marginal error that rounding the exponents can cause.
    fn rounding(&self, kernel: Kernel, role: usize) -> f64 {
        let both = self.potentials[role].iter().chain(self.potentials[ROLES[role].1].iter());
        let largest = both.fold(0.0, |largest: f64, value| largest.max(value.abs()));
        rounding_unit::<T>() * (8.0 + largest / kernel.epsilon)
    }
}
