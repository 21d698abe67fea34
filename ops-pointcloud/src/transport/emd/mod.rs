//! The earth mover's distance, exact or with certified bounds.

mod auction;
mod cuda;
mod forest;
mod list;
mod market;
mod phases;
mod solve;

use autograd::Var;
use tensor_core::{Context, DType, Device, Result, Tensor, ensure};

use super::solve_pairs;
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
    tolerance: Option<f64>,
    distance: Distance,
    max_phases: usize,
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

/// A way to move one cloud's mass onto the other's, as entries sorted by their indices.
///
/// For equal sizes and uniform weights, `y_indices` is a permutation: the match of each point of x. An exact plan has
/// fewer than N + M entries. A pair with a coordinate that is not finite has none, and its bounds are NaN.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The point of x that each entry leaves, as `i64`s.
    pub x_indices: Tensor,
    /// The point of y that it reaches, as `i64`s.
    pub y_indices: Tensor,
    /// The mass that it moves, as `f64`s that sum to 1.
    pub masses: Tensor,
    /// No plan costs less. This is a dual bound, taken over all pairs of points.
    pub lower: f64,
    /// What this plan costs.
    pub upper: f64,
}

impl Emd {
    /// The optimum, to the rounding of f64. It runs only on the CPU.
    pub fn exact() -> Self {
        Self { tolerance: None, distance: Distance::Euclidean, max_phases: usize::MAX, weights: [None, None] }
    }

    /// A plan that is proved to be within 1% of the optimum.
    pub fn approximate() -> Self {
        Self::within(0.01)
    }

    /// A plan for which upper − lower ≤ `tolerance`·upper, or else the optimum, if rounding allows no such proof.
    pub fn within(tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..Self::exact() }
    }

    /// Sets the cost C, which is [`Distance::Euclidean`] at first. No root is taken afterwards.
    pub fn distance(self, distance: Distance) -> Self {
        Self { distance, ..self }
    }

    /// Limits the solver's phases, each of which narrows the gap about fivefold. Running out is an error that gives the
    /// bounds reached. There is no limit at first, and the optimum takes ten to twenty.
    pub fn max_phases(self, max_phases: usize) -> Self {
        Self { max_phases, ..self }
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
        if let Some(tolerance) = self.tolerance {
            ensure!(
                tolerance > 0.0 && tolerance < 1.0,
                Argument,
                "the tolerance must lie between 0 and 1, got {tolerance}"
            );
        }
        ensure!(self.max_phases > 0, Argument, "there must be at least 1 phase, got 0");
        let device = batches[0].device();
        let (value, plans) = if device.is_cuda() {
            ensure!(
                self.tolerance.is_some(),
                Device,
                "the exact distance has no kernel for {device}; use `Emd::approximate` or `Emd::within`, or move the \
                 clouds to the CPU with `to_device`"
            );
            super::cuda::solve_pairs(batches, &self.weights, self.distance, |problems| cuda::solve(self, problems))
        } else {
            solve_pairs(batches, &self.weights, |problem| solve::solve(self, problem))
        }?;
        let plans =
            plans.into_iter().map(|plan| plan.map_or_else(|| Plan::spoiled(device), Ok)).collect::<Result<_>>()?;
        Ok(Transport { value, plans })
    }
}

impl Plan {
    fn spoiled(device: Device) -> Result<Self> {
        let (indices, masses) =
            (Tensor::zeros_on([0], DType::I64, device)?, Tensor::zeros_on([0], DType::F64, device)?);
        Ok(Self { x_indices: indices.clone(), y_indices: indices, masses, lower: f64::NAN, upper: f64::NAN })
    }
}
