//! The scores by which a predicted cloud is compared with the true one.

use autograd::Var;
use tensor_core::{Context, Result, Tensor, ensure, located};

use crate::batch::{Clouds, check_pair};
use crate::gather::count_equals;
use crate::neighbours::nearest_pairs;
use crate::{Batch, Distance, Neighbours};

/// Keeps the density-aware Chamfer distance as its authors compute it.
const COUNT_OFFSET: f64 = 1e-6;

/// A prediction and the truth, searched once for all their scores. Each score has the shape `[B]`.
///
/// Below, e is a point's Euclidean distance to the nearest point of the other cloud.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_pointcloud::Metrics;
///
/// let tape = Tape::inference();
/// let prediction = tape.input(Tensor::from_vec(vec![0.0f32, 3.0], [2, 1])?);
/// let metrics = Metrics::new(prediction, tape.input(Tensor::from_vec(vec![0.0f32], [1, 1])?))?;
/// assert_eq!(metrics.hausdorff()?.item::<f32>()?, 3.0);
/// assert_eq!(metrics.f_score(1.0)?.precision.item::<f32>()?, 0.5);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone)]
pub struct Metrics<'t> {
    clouds: [Clouds; 2],
    neighbours: [Neighbours<'t>; 2],
}

/// What [`Metrics::f_score`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FScore {
    /// The share of predicted points with e below the threshold.
    pub precision: Tensor,
    /// The share of true points with e below the threshold.
    pub recall: Tensor,
    /// Their harmonic mean, or 0 if both are 0.
    pub f_score: Tensor,
}

#[located]
impl<'t> Metrics<'t> {
    /// An empty cloud is an error, since 0 would read as a perfect score. So is a coordinate that is not finite.
    pub fn new(prediction: impl Into<Batch<Var<'t>>>, truth: impl Into<Batch<Var<'t>>>) -> Result<Self> {
        Self::search(prediction.into(), truth.into()).context("metrics")
    }

    fn search(prediction: Batch<Var<'t>>, truth: Batch<Var<'t>>) -> Result<Self> {
        let (inputs, clouds) = check_pair(prediction, truth)?;
        for (clouds, name) in clouds.iter().zip(["the prediction", "the truth"]) {
            clouds.ensure_none_empty(name)?;
            clouds.ensure_finite(name)?;
        }
        let neighbours = nearest_pairs(inputs, &clouds, Distance::Euclidean, true)?;
        Ok(Self { clouds, neighbours: neighbours.try_into().expect("there is a result for each direction") })
    }

    /// The neighbours of the predicted points and of the true points, with their e.
    pub fn neighbours(&self) -> &[Neighbours<'t>; 2] {
        &self.neighbours
    }

    /// CD-L1: the mean of e, **averaged** over the two directions. Despite the name, it is not [`Distance::Manhattan`].
    pub fn cd_l1(&self) -> Result<Var<'t>> {
        self.sum_of_means(|_, e| Ok(e))? / 2.0
    }

    /// CD-L2: the mean of e², **added** over the two directions, as in [`chamfer`](crate::chamfer).
    pub fn cd_l2(&self) -> Result<Var<'t>> {
        self.sum_of_means(|_, e| e.square())
    }

    /// The largest e.
    pub fn hausdorff(&self) -> Result<Tensor> {
        let [from_x, from_y] = self.neighbours.each_ref().map(|side| side.distances.value().max_over(-1));
        from_x?.maximum(from_y?)
    }

    /// Precision, recall and the F-score. The threshold is compared with e, not with its square.
    pub fn f_score(&self, threshold: f64) -> Result<FScore> {
        ensure!(threshold > 0.0, Argument, "f_score: the threshold must be positive, got {threshold}");
        let share = |side: usize| {
            let (clouds, e) = (&self.clouds[side], self.neighbours[side].distances.value());
            let is_near = (e.less(threshold)? & clouds.mask()?.squeeze(-1)?)?;
            is_near.to_dtype(e.dtype())?.sum_over(-1)? / clouds.per_cloud(0, |pair| clouds.lengths[pair] as f64)?
        };
        let (precision, recall) = (share(0)?, share(1)?);
        let sum = (&precision + &recall)?;
        let f_score = ((&precision * 2.0 * &recall)? / sum.masked_fill(&sum.equal(0)?, 1.0))?;
        Ok(FScore { f_score, precision, recall })
    }

    /// The density-aware Chamfer distance of Wu et al. (2021), who use `alpha` = 1000 and `lambda` = 1.
    ///
    /// It averages, over both directions, the mean of 1 − exp(−α·e²)·(n_q/n_t)/(c^λ + 10⁻⁶). There are n_q queries and
    /// n_t targets, and c, a constant, counts the queries that share a neighbour.
    pub fn density_aware(&self, alpha: f64, lambda: f64) -> Result<Var<'t>> {
        ensure!(
            alpha > 0.0 && lambda >= 0.0 && (alpha + lambda).is_finite(),
            Argument,
            "density_aware: alpha must be positive, lambda not negative and both finite, got {alpha} and {lambda}"
        );
        let closeness = |side: usize, e: Var<'t>| {
            let weights = self.density_weights(side, lambda)?.to_dtype(e.dtype())?;
            (e.square()? * -alpha)?.exp()? * weights
        };
        1.0 - (self.sum_of_means(closeness)? / 2.0)?
    }

    /// (n_q/n_t)/(c^λ + 10⁻⁶) for each query, and 0 for padding.
    fn density_weights(&self, side: usize, lambda: f64) -> Result<Tensor> {
        let (queries, targets, indices) = (&self.clouds[side], &self.clouds[1 - side], &self.neighbours[side].indices);
        let counts = count_equals(indices, &targets.shape_of(&[targets.size]))?;
        let ratio = |pair: usize| queries.lengths[pair] as f64 / targets.lengths[pair] as f64;
        let ratios = Tensor::from_fn(queries.shape_of(&[1]), ratio)?.to_device(indices.device())?;
        (ratios / (counts.pow(lambda)? + COUNT_OFFSET))?.keep_where(&indices.greater_equal(0)?, 0.0)
    }

    /// Adds up each direction's mean of some terms, which must be 0 for padding.
    fn sum_of_means(&self, terms: impl Fn(usize, Var<'t>) -> Result<Var<'t>>) -> Result<Var<'t>> {
        let mean = |side: usize| {
            let (clouds, terms) = (&self.clouds[side], terms(side, self.neighbours[side].distances.clone())?);
            terms.sum_over(-1)? / clouds.per_cloud(0, |pair| clouds.lengths[pair] as f64)?
        };
        mean(0)? + mean(1)
    }
}

impl std::fmt::Debug for Metrics<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Metrics").field("neighbours", &self.neighbours).finish_non_exhaustive()
    }
}
