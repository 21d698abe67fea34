//! The Sinkhorn divergence of one pair of clouds.

use tensor_core::memory::Buffer;
use tensor_core::{Result, Tensor};

use super::progress::{Progress, ROLES, Report, Review, STRETCH, if_resolved};
use super::settings::{Settings, momentum};
use super::softmin::{Kernel, Measure};
use crate::Distance;
use crate::batch::Points;
use crate::search::Coordinate;
use crate::transport::emd;
use crate::transport::emd::phases::Goal;
use crate::transport::problem::{Problem, diameter};

/// For each role, the cloud that its potential lives on, and the role that it answers.
const SIDES: [usize; ROLES] = [0, 1, 0, 1];
const PARTNERS: [usize; ROLES] = [1, 0, 2, 3];

pub(super) fn solve<T: Coordinate>(settings: Settings, mut problem: Problem) -> Result<(f64, Report)> {
    let Problem { clouds, pair, ref weights, .. } = problem;
    let points = [clouds[0].cloud::<T>(pair)?, clouds[1].cloud(pair)?];
    let schedule = settings.schedule::<T>(diameter(points.into_iter(), Distance::Euclidean))?;
    let kernel = schedule[schedule.len() - 1];
    let is_symmetric = points[0].coordinates == points[1].coordinates && *weights[0] == *weights[1];
    let diameters = [0, 1].map(|side| diameter_of_mass(points[side], &weights[side]));
    let mut progress = Progress::new(settings, T::DTYPE, kernel.epsilon, diameters, is_symmetric);

    let measures = [Measure::new(points[0], &weights[0])?, Measure::new(points[1], &weights[1])?];
    let zeros = |role: usize| Buffer::zeroed(measures[SIDES[role]].weights.len());
    let mut state = State { potentials: each_role(zeros)?, measures };
    state.anneal(&schedule)?;
    let iterations = if settings.is_annealed { 0 } else { state.converge(settings, kernel, &mut progress)? };
    if let Some(goal) = progress.auction_goal() {
        consult_auction(goal, &mut problem, &mut progress)?;
    }

    let (mut reviews, first_with_slopes) = ([Review::default(); ROLES], if progress.uses_plan() { 2 } else { 0 });
    for (role, sign) in [1.0, 1.0, -1.0, -1.0].into_iter().enumerate() {
        let slopes = problem.slopes[SIDES[role]].as_deref_mut().filter(|_| role >= first_with_slopes);
        reviews[role] = state.review(kernel, role, slopes.map(|slopes| (slopes, sign)))?;
    }
    progress.review(reviews, iterations);
    progress.conclude()
}

/// Bounds the cross term by an auction, and leaves its gradients in the problem if its plan is to be used.
fn consult_auction(goal: Goal, problem: &mut Problem, progress: &mut Progress) -> Result<()> {
    let [a, b] = problem.weights.each_ref().map(|weights| Tensor::from_slice(weights, [weights.len()]));
    let both = Tensor::cat(&[&a?, &b?], 0)?;
    let weights = [copy(&problem.weights[0])?, copy(&problem.weights[1])?];
    let slopes = problem.slopes.each_mut().map(|slopes| slopes.as_deref_mut());
    let solved = emd::solve::solve(goal, Problem { clouds: problem.clouds, pair: problem.pair, weights, slopes });
    let Some((_, plan)) = if_resolved(solved)? else { return Ok(()) };
    progress.take_plan(&plan, &both)?;
    let factor = if progress.uses_plan() { progress.cost_factor() } else { 0.0 };
    problem.slopes.iter_mut().flatten().flat_map(|slopes| slopes.iter_mut()).for_each(|slope| *slope *= factor);
    Ok(())
}

fn diameter_of_mass<T: Coordinate>(points: Points<T>, weights: &[f64]) -> f64 {
    let with_mass = points.iter().zip(weights).filter(|&(_, &weight)| weight > 0.0);
    diameter(with_mass.map(|(coordinates, _)| Points { coordinates, ..points }), Distance::Euclidean)
}

fn each_role(make: impl Fn(usize) -> Result<Buffer<f64>>) -> Result<[Buffer<f64>; ROLES]> {
    Ok([make(0)?, make(1)?, make(2)?, make(3)?])
}

fn copy(values: &[f64]) -> Result<Buffer<f64>> {
    let mut copy = Buffer::dirty(values.len())?;
    copy.copy_from_slice(values);
    Ok(copy)
}

/// Moves a potential to its update, but keeps a share of the difference. A negative share overshoots.
///
/// A rise multiplies a point's mass by its exponential, so it overshoots by a share of ε·ln(1 + rise/ε) only. With that,
/// no step lowers the dual.
fn blend(potential: &mut [f64], update: &[f64], kept: f64, epsilon: f64) {
    for (old, &new) in potential.iter_mut().zip(update) {
        let overshoots_upwards = kept < 0.0 && *old < new;
        *old = new + kept * if overshoots_upwards { -epsilon * ((new - *old) / epsilon).ln_1p() } else { *old - new };
    }
}

struct State<T: Coordinate> {
    measures: [Measure<T>; 2],
    potentials: [Buffer<f64>; ROLES],
}

impl<T: Coordinate> State<T> {
    fn update(&self, kernel: Kernel, role: usize, slopes: Option<(&mut [f64], f64)>) -> Result<Buffer<f64>> {
        let targets = (&self.measures[SIDES[PARTNERS[role]]], &*self.potentials[PARTNERS[role]]);
        kernel.softmin(&self.measures[SIDES[role]], targets, slopes)
    }

    fn review(&self, kernel: Kernel, role: usize, slopes: Option<(&mut [f64], f64)>) -> Result<Review> {
        let (update, mut review) = (self.update(kernel, role, slopes)?, Review::default());
        let points = self.measures[SIDES[role]].weights.iter().zip(self.potentials[role].iter().zip(update.iter()));
        for (weight, (old, new)) in points.filter(|&(&weight, _)| weight > 0.0) {
            review.term += weight * new;
            review.marginal_error += weight * ((old - new) / kernel.epsilon).exp_m1().abs();
            review.largest = review.largest.max(new.abs());
        }
        Ok(review)
    }

    fn anneal(&mut self, schedule: &[Kernel]) -> Result<()> {
        self.potentials = each_role(|role| self.update(schedule[0], role, None))?;
        for &kernel in schedule {
            let updates = each_role(|role| self.update(kernel, role, None))?;
            for (potential, update) in self.potentials.iter_mut().zip(&updates) {
                blend(potential, update, 0.5, kernel.epsilon);
            }
        }
        Ok(())
    }

    /// Iterates until `progress` asks for no more, and gives the number of iterations.
    fn converge(&mut self, settings: Settings, kernel: Kernel, progress: &mut Progress) -> Result<usize> {
        let mut iterations = 0;
        loop {
            for _ in 0..STRETCH.min(settings.max_iterations - iterations) {
                iterations += 1;
                let overshoot = -momentum(iterations);
                for (role, kept) in [(1, overshoot), (0, overshoot), (2, 0.5), (3, 0.5)] {
                    if progress.iterates[role / 2] {
                        let update = self.update(kernel, role, None)?;
                        blend(&mut self.potentials[role], &update, kept, kernel.epsilon);
                    }
                }
            }
            if progress.is_symmetric {
                self.potentials[0] = copy(&self.potentials[2])?;
            }
            // A review needs the plain answer to f. The iterations go on from the g that has overshot.
            let plain = if progress.is_symmetric { copy(&self.potentials[2]) } else { self.update(kernel, 1, None) };
            let overshot = std::mem::replace(&mut self.potentials[1], plain?);
            let review = |role: usize| self.review(kernel, role, None);
            progress.review([review(0)?, review(1)?, review(2)?, review(3)?], iterations);
            if progress.iterates == [false; 2] {
                return Ok(iterations);
            }
            self.potentials[1] = overshot;
        }
    }
}
