//! The Sinkhorn divergence.

mod cuda;
mod progress;
mod settings;
mod softmin;
mod solve;

use autograd::Var;
use tensor_core::{Context, DType, Result, Tensor, located, with_float};

pub use progress::Convergence;

use self::progress::Report;
use self::settings::Settings;
use super::problem::solve_pairs;
use crate::{Batch, Distance};

/// Running sums in f32 lose digits over more points than this.
const MOST_F32_POINTS: usize = 1 << 20;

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
    settings: Settings,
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

#[located]
impl Sinkhorn {
    /// The true divergence, proved to within 1%, from plans whose marginals are right to a
    /// [tolerance](Sinkhorn::tolerance). A divergence below ε/100 is proved to within ε/10⁴. Anything less is an error
    /// that gives the bounds.
    ///
    /// It anneals and then iterates, in f64. If the blur is too small for that to end, the plan between the clouds comes
    /// from the auction of [`Emd`](crate::Emd).
    pub fn converged() -> Self {
        let settings = Settings {
            is_annealed: false,
            distance: Distance::Squared,
            blur: 0.05,
            scaling: 0.5,
            tolerance: 1e-3,
            max_iterations: 2000,
        };
        Self { settings, weights: [None, None] }
    }

    /// GeomLoss's training loss: it only anneals, with one update at each blur, which takes a fixed, short time.
    ///
    /// The result is that algorithm's, and has no bound on its distance from the divergence. It falls further short the
    /// smaller the blur is beside the clouds, and can be negative. To report a figure, use [`Sinkhorn::converged`].
    pub fn annealed() -> Self {
        let converged = Self::converged();
        Self { settings: Settings { is_annealed: true, ..converged.settings }, ..converged }
    }

    /// Sets the cost. [`Distance::Squared`], the default, is GeomLoss's p = 2: C is **half** the distance, and ε = blur².
    /// [`Distance::Euclidean`] is p = 1: C is the distance, and ε = blur. Others are an error.
    pub fn distance(self, distance: Distance) -> Self {
        Self { settings: Settings { distance, ..self.settings }, ..self }
    }

    /// Sets the length below which detail is ignored. The default of 0.05 suits clouds in the unit ball.
    pub fn blur(self, blur: f64) -> Self {
        Self { settings: Settings { blur, ..self.settings }, ..self }
    }

    /// Sets the ratio of one blur to the one before while annealing. The default is 0.5.
    pub fn scaling(self, scaling: f64) -> Self {
        Self { settings: Settings { scaling, ..self.settings }, ..self }
    }

    /// Sets the [marginal error](Convergence::marginal_error) that iterating must reach. The default is 10⁻³, and 0 asks
    /// for as little as rounding allows.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { settings: Settings { tolerance, ..self.settings }, ..self }
    }

    /// Limits the iterations after annealing. The default is 2000.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { settings: Settings { max_iterations, ..self.settings }, ..self }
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
        let (settings, points) =
            (self.settings.check()?, batches.each_ref().map(|batch| batch.points().value().clone()));
        let is_f32 = points.iter().all(|points| points.dtype().widened() == DType::F32);
        let is_long = points.iter().any(|points| points.length(-2).is_ok_and(|length| length > MOST_F32_POINTS));
        if !is_f32 || (settings.is_annealed && !is_long) {
            let (value, reports) = self.solve_pairs(batches.clone())?;
            if !reports.iter().flatten().any(|report| report.needs_f64) {
                return Ok(Divergence::new(value, &reports));
            }
        }
        let [x, y] = batches.map(|batch| batch.into_dtype(DType::F64));
        let (value, reports) = self.solve_pairs([x?, y?])?;
        Ok(Divergence::new(value.to_dtype(DType::F32)?, &reports))
    }

    /// Solves in the clouds' own dtype.
    fn solve_pairs<'t>(&self, batches: [Batch<Var<'t>>; 2]) -> Result<(Var<'t>, Vec<Option<Report>>)> {
        let Self { settings, ref weights } = *self;
        if batches[0].device().is_cuda() {
            return super::cuda::solve_pairs(batches, weights, settings.distance, |all| cuda::solve(settings, all));
        }
        let dtype = batches[0].points().dtype();
        solve_pairs(batches, weights, |problem| with_float!(dtype, T => solve::solve::<T>(settings, problem)))
    }
}

impl<'t> Divergence<'t> {
    fn new(value: Var<'t>, reports: &[Option<Report>]) -> Self {
        let spoiled = Convergence { marginal_error: f64::NAN, iterations: 0, transport_cost: f64::NAN };
        Self { value, convergence: reports.iter().map(|report| report.map_or(spoiled, |it| it.convergence)).collect() }
    }
}
