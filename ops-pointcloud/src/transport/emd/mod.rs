//! The earth mover's distance, exact or with certified bounds.

mod auction;
pub(super) mod cuda;
mod forest;
mod list;
mod market;
pub(super) mod phases;
mod plan;
pub(super) mod solve;

use autograd::Var;
use tensor_core::{Context, Result, Tensor, ensure, located};

pub use plan::Plan;

use self::phases::Goal;
use super::problem::solve_pairs;
use crate::{Batch, Distance};

/// The earth mover's distance: the least Σ πᵢⱼ·Cᵢⱼ over plans π ≥ 0 whose rows and columns sum to the points' weights.
///
/// Weights are uniform unless given, and are scaled to sum to 1, so for equal sizes this is the **mean** cost of the best
/// matching. It is solved in f64 and in O(N + M) memory. On the CPU, the choice among equal optima is always the same.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_pointcloud::Emd;
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::from_vec(vec![0.0f32, 10.0], [2, 1])?);
/// let y = tape.input(Tensor::from_vec(vec![7.0f32, 1.0], [2, 1])?);
/// let transport = Emd::exact().solve(x, y)?;
/// assert_eq!(transport.value.item::<f32>()?, 2.0);
/// assert_eq!(transport.plans[0].y_indices.to_vec::<i64>()?, [1, 0]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Emd {
    goal: Goal,
    weights: [Option<Tensor>; 2],
}

/// What [`Emd::solve`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transport<'t> {
    /// The cost of each pair's plan, `[B]`. The plan is a constant in its gradient.
    pub value: Var<'t>,
    /// The plan of each pair.
    pub plans: Vec<Plan>,
}

#[located]
impl Emd {
    /// The optimum, proved to within 10⁻⁹ of itself and usually to the rounding of f64. It runs only on the CPU.
    ///
    /// If only a share of the mass moves, the proof is to 10⁻⁹ of the mean cost of that share. Where the costs span too
    /// many digits for any such proof, the result is an error that gives the bounds.
    pub fn exact() -> Self {
        Self { goal: Goal::new(Distance::Euclidean, None), weights: [None, None] }
    }

    /// A plan that is proved to be within 1% of the optimum.
    pub fn approximate() -> Self {
        Self::within(0.01)
    }

    /// A plan for which upper − lower ≤ `tolerance`·upper, or, if rounding allows no such proof, one that is as
    /// good as that of [`Emd::exact`]. Anything worse is an error that gives the bounds.
    pub fn within(tolerance: f64) -> Self {
        Self { goal: Goal::new(Distance::Euclidean, Some(tolerance)), ..Self::exact() }
    }

    /// Sets the cost C, which is [`Distance::Euclidean`] at first. No root is taken afterwards.
    pub fn distance(self, distance: Distance) -> Self {
        Self { goal: Goal { distance, ..self.goal }, ..self }
    }

    /// Limits the solver's phases, each of which narrows the gap about fivefold. Running out is an error that gives the
    /// bounds reached. There is no limit at first, and the optimum takes ten to twenty.
    pub fn max_phases(self, max_phases: usize) -> Self {
        Self { goal: Goal { max_phases, ..self.goal }, ..self }
    }

    /// Sets the weights of the points of x, `[B, N]`, and of y, `[B, M]`. `None` is uniform. A weight may be 0, and has no
    /// gradient.
    pub fn weights(self, x: impl Into<Option<Tensor>>, y: impl Into<Option<Tensor>>) -> Self {
        Self { weights: [x.into(), y.into()], ..self }
    }

    /// Finds each pair's plan. A cloud without mass is an error.
    pub fn solve<'t>(&self, x: impl Into<Batch<Var<'t>>>, y: impl Into<Batch<Var<'t>>>) -> Result<Transport<'t>> {
        self.run([x.into(), y.into()]).context("emd")
    }

    fn run<'t>(&self, batches: [Batch<Var<'t>>; 2]) -> Result<Transport<'t>> {
        let goal = self.goal;
        if let Some(tolerance) = goal.tolerance {
            ensure!(
                tolerance > 0.0 && tolerance < 1.0,
                Argument,
                "the tolerance must lie between 0 and 1, got {tolerance}"
            );
        }
        ensure!(goal.max_phases > 0, Argument, "there must be at least 1 phase, got 0");
        let device = batches[0].device();
        let (value, plans) = if device.is_cuda() {
            ensure!(
                goal.tolerance.is_some(),
                Device,
                "the exact distance has no kernel for {device}; use `Emd::approximate` or `Emd::within`, or move the \
                 clouds to the CPU with `to_device`"
            );
            super::cuda::solve_pairs(batches, &self.weights, goal.distance, |problems| cuda::solve(goal, problems))
        } else {
            solve_pairs(batches, &self.weights, |problem| solve::solve(goal, problem))
        }?;
        let plans =
            plans.into_iter().map(|plan| plan.map_or_else(|| Plan::spoiled(device), Ok)).collect::<Result<_>>()?;
        Ok(Transport { value, plans })
    }
}
