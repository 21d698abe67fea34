//! The earth mover's distance of one pair of clouds, in f64.

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_float};

use super::auction::{Auction, Flow};
use super::forest::remove_cycles;
use super::list::List;
use super::phases::{Goal, Next, Phases, UNITS, least_epsilon, unfitness};
use super::plan::Plan;
use crate::Distance;
use crate::batch::Points;
use crate::transport::problem::{self, Problem};

/// Costs that differ by this share are equal but for the order of their sums.
const SAME_COST: f64 = 1e-13;

pub(crate) fn solve(goal: Goal, problem: Problem) -> Result<(f64, Plan)> {
    let Problem { clouds, pair, weights, mut slopes } = problem;
    let counts = weights.each_ref().map(|weights| weights.iter().filter(|&&weight| weight > 0.0).count() as u64);
    // Uniform weights are then exact.
    let total = UNITS - UNITS % (counts[0] * counts[1]);
    let side = |side: usize| with_float!(clouds[side].values.dtype(), T => Side::new(clouds[side].cloud::<T>(pair)?, &weights[side], total));
    let sides = [side(0)?, side(1)?];
    drop(weights);

    let flaws = |sinks: &Side, sources: &Side| {
        let heaviest = sinks.masses.iter().max().map_or(0.0, |&mass| mass as f64 / total as f64);
        unfitness(heaviest, sinks.masses.len(), diameter(&[sinks], Distance::Euclidean), sources.masses.len())
    };
    let is_reversed = flaws(&sides[0], &sides[1]) < flaws(&sides[1], &sides[0]);
    let roles = if is_reversed { [&sides[1], &sides[0]] } else { [&sides[0], &sides[1]] };
    let (mut flows, gap) = find_flows(goal, roles)?;
    if is_reversed {
        flows.iter_mut().for_each(|flow| flow.ends.reverse());
    }
    flows.sort_unstable_by_key(|flow| flow.ends);

    let share = |flow: &Flow| flow.mass as f64 / total as f64;
    for (own, slopes) in slopes.iter_mut().enumerate() {
        let Some(slopes) = slopes else { continue };
        let (side, other) = (&sides[own], &sides[1 - own]);
        for flow in flows.iter() {
            let (from, to) = (flow.ends[own] as usize, flow.ends[1 - own] as usize);
            let slope = &mut slopes[side.indices[from] as usize * side.dimension..][..side.dimension];
            goal.distance.add_slope(side.points().point(from), other.points().point(to), share(flow), slope);
        }
    }
    let upper: f64 = flows.iter().map(|flow| share(flow) * flow.cost).sum();
    let indices = |side: usize| {
        Tensor::from_fn([flows.len()], |flow| i64::from(sides[side].indices[flows[flow].ends[side] as usize]))
    };
    let masses = Tensor::from_fn([flows.len()], |flow| share(&flows[flow]))?;
    let lower = (upper - gap).clamp(0.0, upper);
    Ok((upper, Plan { x_indices: indices(0)?, y_indices: indices(1)?, masses, lower, upper }))
}

/// A feasible plan from the first side to the second, and by how much it may cost more than the best.
fn find_flows(goal: Goal, sides: [&Side; 2]) -> Result<(List<Flow>, f64)> {
    let distance = goal.distance;
    let mut phases = Phases::new(goal, diameter(&sides, distance), diameter(&sides[1..], distance))?;
    let mut auction = Auction::new(sides.map(Side::points), sides.map(|side| &*side.masses), distance, phases.range)?;
    phases.begin(auction.review());
    let mut last_cost = f64::INFINITY;
    let gap = loop {
        let bids = auction.run_phase(phases.epsilon)?;
        let mut review = auction.review();
        // A plan that a whole phase could not improve is probably the best.
        if (review.cost - last_cost).abs() <= SAME_COST * review.cost {
            auction.prove(least_epsilon(review.scale), 4 * bids)?;
            review = auction.review();
        }
        last_cost = review.cost;
        match phases.end(review)? {
            Next::Phase => {}
            Next::Restart => auction.restart(phases.range),
            Next::Done(gap) => break gap,
        }
    };
    let mut flows = auction.flows()?;
    drop(auction);
    if goal.tolerance.is_none() {
        remove_cycles(&mut flows, sides.map(|side| side.masses.len()))?;
    }
    Ok((flows, gap))
}

/// The distance across the box around some sides.
fn diameter(sides: &[&Side], distance: Distance) -> f64 {
    problem::diameter(sides.iter().map(|side| side.points()), distance)
}

/// The points of a cloud that have mass.
struct Side {
    coordinates: List<f64>,
    dimension: usize,
    masses: List<u64>,
    /// Their places in the cloud.
    indices: List<u32>,
}

impl Side {
    /// Cuts weights that sum to 1 into `total` units.
    fn new<T: Float>(points: Points<T>, weights: &[f64], total: u64) -> Result<Self> {
        let positive = || weights.iter().copied().filter(|&weight| weight > 0.0);
        let (count, is_uniform) = (positive().count() as u64, positive().is_sorted_by(|a, b| a == b));
        let mut units = Buffer::<u64>::dirty(weights.len())?;
        for (units, &weight) in units.iter_mut().zip(weights) {
            // The lightest point keeps a unit, since it may be far enough away to matter.
            let share = if is_uniform { total / count } else { ((weight * total as f64) as u64).max(1) };
            *units = if weight > 0.0 { share } else { 0 };
        }
        // The heaviest point takes up what rounding has left over.
        let sum: u64 = units.iter().sum();
        units.iter_mut().max().into_iter().for_each(|heaviest| *heaviest = *heaviest + total - sum);

        let mut indices = List::from_fn(weights.len(), |index| index as u32)?;
        indices.retain(|&index| units[index as usize] > 0);
        let dimension = points.dimension;
        let coordinate = |place: usize| points.point(indices[place / dimension] as usize)[place % dimension].as_f64();
        let coordinates = List::from_fn(indices.len() * dimension, coordinate)?;
        let masses = List::from_fn(indices.len(), |place| units[indices[place] as usize])?;
        Ok(Self { coordinates, dimension, masses, indices })
    }

    fn points(&self) -> Points<'_, f64> {
        Points { coordinates: &self.coordinates, dimension: self.dimension }
    }
}
