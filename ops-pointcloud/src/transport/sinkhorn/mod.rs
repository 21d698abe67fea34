//! The Sinkhorn divergence.

mod cuda;
mod softmin;
mod solve;

use autograd::Var;
use tensor_core::{Context, Result, Tensor, ensure, with_float};

use super::solve_pairs;
use crate::{Batch, Distance};

/// The Sinkhorn divergence, S = OT(x, y) − ½OT(x, x) − ½OT(y, y), where OT is the least Σ π·C + ε·KL(π | a⊗b).
///
/// It is a smooth stand-in for the [earth mover's distance](crate::Emd) that ignores detail finer than its blur. Memory
/// is O(N + M), and no iteration is saved for the backward pass.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_pointcloud::Sinkhorn;
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::from_vec(vec![0.0f64, 1.0], [2, 1])?);
/// let divergence = Sinkhorn::converged().solve(x.clone(), (x + 2.0)?)?;
/// assert!((divergence.value.item::<f64>()? - 2.0).abs() < 1e-3);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sinkhorn {
    is_annealed: bool,
    distance: Distance,
    blur: f64,
    scaling: f64,
    tolerance: f64,
    max_iterations: usize,
    weights: [Option<Tensor>; 2],
}

/// What [`Sinkhorn::solve`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Divergence<'t> {
    /// The divergence of each pair, `[B]`.
    pub value: Var<'t>,
    /// How far the solver got with each pair.
    pub convergence: Vec<Convergence>,
}

/// How far the solver got with a pair. Its floats are NaN if the pair has a coordinate that is not finite.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Convergence {
    /// The largest L1 distance between a cloud's weights and a marginal of one of the three plans. It is above the
    /// tolerance if the iterations ran out, or if the dtype allows no less.
    pub marginal_error: f64,
    /// The iterations after annealing, for the term that took the most.
    pub iterations: usize,
    /// The term OT(x, y).
    pub transport_cost: f64,
}

impl Sinkhorn {
    /// Anneals, and then iterates until the marginals are right to a [tolerance](Sinkhorn::tolerance).
    pub fn converged() -> Self {
        Self {
            is_annealed: false,
            distance: Distance::Squared,
            blur: 0.05,
            scaling: 0.5,
            tolerance: 1e-3,
            max_iterations: 2000,
            weights: [None, None],
        }
    }

    /// Only anneals, with one update at each blur, as GeomLoss does. That takes a fixed, short time and is good enough to
    /// train with, but the value can be a tenth off, or negative, and single gradients far more.
    pub fn annealed() -> Self {
        Self { is_annealed: true, ..Self::converged() }
    }

    /// Sets the cost. [`Distance::Squared`], the default, is GeomLoss's p = 2: C is **half** the distance, and ε = blur².
    /// [`Distance::Euclidean`] is p = 1: C is the distance, and ε = blur. Others are an error.
    pub fn distance(self, distance: Distance) -> Self {
        Self { distance, ..self }
    }

    /// Sets the length below which detail is ignored. The default of 0.05 suits clouds in the unit ball.
    pub fn blur(self, blur: f64) -> Self {
        Self { blur, ..self }
    }

    /// Sets the ratio of one blur to the one before while annealing. The default is 0.5.
    pub fn scaling(self, scaling: f64) -> Self {
        Self { scaling, ..self }
    }

    /// Sets the [marginal error](Convergence::marginal_error) at which iterating stops. The default is 10⁻³.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Sets the iterations after which a term is left as it is, with a warning through `tracing`. The default is 2000.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations, ..self }
    }

    /// Sets the points' weights, as [`Emd::weights`](crate::Emd::weights) does.
    pub fn weights(self, x: impl Into<Option<Tensor>>, y: impl Into<Option<Tensor>>) -> Self {
        Self { weights: [x.into(), y.into()], ..self }
    }

    /// Finds each pair's divergence. A cloud without mass is an error.
    pub fn solve<'t>(&self, x: impl Into<Batch<Var<'t>>>, y: impl Into<Batch<Var<'t>>>) -> Result<Divergence<'t>> {
        self.run([x.into(), y.into()]).context("sinkhorn")
    }

    fn run<'t>(&self, batches: [Batch<Var<'t>>; 2]) -> Result<Divergence<'t>> {
        let &Self { distance, blur, scaling, tolerance, max_iterations, .. } = self;
        ensure!(
            distance != Distance::Manhattan,
            Argument,
            "the distance must be squared or Euclidean, got {distance:?}"
        );
        ensure!(blur > 0.0 && blur.is_finite(), Argument, "the blur must be positive and finite, got {blur}");
        ensure!(scaling > 0.0 && scaling < 1.0, Argument, "the scaling must lie between 0 and 1, got {scaling}");
        ensure!(tolerance >= 0.0, Argument, "the tolerance must not be negative, got {tolerance}");
        let (value, reports) = if batches[0].device().is_cuda() {
            super::cuda::solve_pairs(batches, &self.weights, distance, |problems| cuda::solve(self, problems))
        } else {
            solve_pairs(
                batches,
                &self.weights,
                |problem| with_float!(problem.clouds[0].values.dtype(), T => solve::solve::<T>(self, problem)),
            )
        }?;
        let spoiled = Convergence { marginal_error: f64::NAN, iterations: 0, transport_cost: f64::NAN };
        let convergence: Vec<_> = reports.into_iter().map(|report| report.unwrap_or(spoiled)).collect();
        let ran_out = |report: &&Convergence| report.iterations == max_iterations && report.marginal_error > tolerance;
        if let Some(&Convergence { marginal_error, .. }) = convergence.iter().find(ran_out) {
            tracing::warn!(marginal_error, blur, "sinkhorn: not converged after {max_iterations} iterations");
        }
        Ok(Divergence { value, convergence })
    }
}
