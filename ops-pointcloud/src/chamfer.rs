//! The Chamfer loss, with the options of PyTorch3D.

use autograd::Var;
use tensor_core::{Context, Result, bail, ensure, located};

use crate::batch::{Clouds, check_pair};
use crate::gather::gather_found;
use crate::neighbours::nearest_pairs;
use crate::{Batch, Distance, Neighbours};

/// The length that a shorter normal is taken to have.
const SHORTEST_NORMAL: f64 = 1e-6;

/// The mean squared distance from `x` to its nearest points in `y`, plus that from `y` to `x`, averaged over the
/// batch. [`Chamfer`] has the options.
#[located]
pub fn chamfer<'t>(x: impl Into<Batch<Var<'t>>>, y: impl Into<Batch<Var<'t>>>) -> Result<Var<'t>> {
    Chamfer::new().loss(x, y)
}

/// How the terms of a pair of clouds become one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PointReduction {
    /// The mean of each direction over its own points, added.
    #[default]
    Mean,
    /// The sum of all terms.
    Sum,
    /// The largest term of either direction. On a tie the gradient goes to x before y, and then to the lowest index.
    Max,
}

/// How the pairs of a batch become one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchReduction {
    /// The weighted mean, or 0 if there is no weight.
    #[default]
    Mean,
    /// The weighted sum.
    Sum,
    /// They do not: the result has the shape `[B]`.
    None,
}

/// The Chamfer loss. Each point has a *term*: its distance to the nearest point of the other cloud, times the pair's
/// weight. A pair with an empty cloud gives 0, and still counts in the mean.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_pointcloud::{Chamfer, Distance, PointReduction};
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::from_vec(vec![0.0f32, 0.0], [1, 2])?);
/// let y = tape.input(Tensor::from_vec(vec![3.0f32, 4.0, 6.0, 8.0], [2, 2])?);
/// let hausdorff = Chamfer::new().distance(Distance::Euclidean).point_reduction(PointReduction::Max);
/// assert_eq!(hausdorff.loss(x, y)?.item::<f32>()?, 10.0);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Chamfer {
    distance: Distance,
    point_reduction: PointReduction,
    batch_reduction: BatchReduction,
    weights: Option<Vec<f64>>,
    is_single_directional: bool,
    has_oriented_normals: bool,
}

/// The terms of a [`Chamfer`] loss, with 0 for padding.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms<'t> {
    /// Those of the points of x, in the shape `[B, N]`.
    pub from_x: Var<'t>,
    /// Those of the points of y, in the shape `[B, M]`, unless the loss has a single direction.
    pub from_y: Option<Var<'t>>,
}

/// What a [`Chamfer`] loss gives for clouds with normals.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WithNormals<R> {
    /// The result for the distances, as without normals.
    pub points: R,
    /// The result for 1 − |cos| of the angle between a point's normal and its neighbour's. Its gradient reaches only
    /// the normals.
    pub normals: R,
}

#[located]
impl Chamfer {
    /// Squared distances in both directions, averaged over the points and over the batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the distance by which neighbours are chosen and measured.
    pub fn distance(self, distance: Distance) -> Self {
        Self { distance, ..self }
    }

    /// Sets how the terms of a pair are reduced. For none, call [`Chamfer::terms`].
    pub fn point_reduction(self, point_reduction: PointReduction) -> Self {
        Self { point_reduction, ..self }
    }

    /// Sets how the pairs are reduced.
    pub fn batch_reduction(self, batch_reduction: BatchReduction) -> Self {
        Self { batch_reduction, ..self }
    }

    /// Gives each pair a weight, which must be finite and not negative.
    pub fn weights(self, weights: impl Into<Vec<f64>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// Sets whether only the points of x have terms.
    pub fn single_directional(self, is_single_directional: bool) -> Self {
        Self { is_single_directional, ..self }
    }

    /// Sets whether opposite normals differ: their term is then 1 − cos. This is PyTorch3D's `abs_cosine=False`.
    pub fn oriented_normals(self, has_oriented_normals: bool) -> Self {
        Self { has_oriented_normals, ..self }
    }

    /// The loss.
    pub fn loss<'t>(&self, x: impl Into<Batch<Var<'t>>>, y: impl Into<Batch<Var<'t>>>) -> Result<Var<'t>> {
        self.pair(x.into(), y.into()).and_then(|paired| paired.reduce(paired.distances())).context("chamfer")
    }

    /// The terms, which neither reduction touches.
    pub fn terms<'t>(&self, x: impl Into<Batch<Var<'t>>>, y: impl Into<Batch<Var<'t>>>) -> Result<Terms<'t>> {
        self.pair(x.into(), y.into()).and_then(|paired| paired.weigh(paired.distances())).context("chamfer")
    }

    /// The loss, and a second one for the normals of `x` and `y`, which need not have unit length.
    /// [`PointReduction::Max`] is an error.
    pub fn loss_with_normals<'t>(
        &self,
        x: impl Into<Batch<Var<'t>>>,
        y: impl Into<Batch<Var<'t>>>,
        normals: [Var<'t>; 2],
    ) -> Result<WithNormals<Var<'t>>> {
        let takes_max = self.point_reduction == PointReduction::Max;
        ensure!(!takes_max, Argument, "chamfer: normals need the point reduction mean or sum, got max");
        let paired = self.pair(x.into(), y.into());
        paired.and_then(|paired| paired.with_normals(normals, Paired::reduce)).context("chamfer")
    }

    /// The terms of [`Chamfer::loss_with_normals`].
    pub fn terms_with_normals<'t>(
        &self,
        x: impl Into<Batch<Var<'t>>>,
        y: impl Into<Batch<Var<'t>>>,
        normals: [Var<'t>; 2],
    ) -> Result<WithNormals<Terms<'t>>> {
        let paired = self.pair(x.into(), y.into());
        paired.and_then(|paired| paired.with_normals(normals, Paired::weigh)).context("chamfer")
    }

    fn pair<'t>(&self, x: Batch<Var<'t>>, y: Batch<Var<'t>>) -> Result<Paired<'_, 't>> {
        let (inputs, clouds) = check_pair(x, y)?;
        let count = clouds[0].count();
        let weights = self.weights.clone().unwrap_or_else(|| vec![1.0; count]);
        ensure!(weights.len() == count, Shape, "each of the {count} pairs needs a weight, got {}", weights.len());
        if let Some(weight) = weights.iter().find(|weight| !(0.0..f64::INFINITY).contains(weight)) {
            bail!(Argument, "a weight must be finite and not negative, got {weight}");
        }
        ensure!(weights.iter().sum::<f64>().is_finite(), Argument, "the weights must have a finite sum, got inf");
        let directions = nearest_pairs(inputs, &clouds, self.distance, !self.is_single_directional)?;
        Ok(Paired { options: self, clouds, weights, directions })
    }
}

/// Clouds whose points have found their neighbours. Lists hold x's direction and then, if it is wanted, y's.
struct Paired<'a, 't> {
    options: &'a Chamfer,
    clouds: [Clouds; 2],
    weights: Vec<f64>,
    directions: Vec<Neighbours<'t>>,
}

impl<'t> Paired<'_, 't> {
    fn distances(&self) -> Vec<Var<'t>> {
        self.directions.iter().map(|neighbours| neighbours.distances.clone()).collect()
    }

    fn with_normals<R>(
        &self,
        normals: [Var<'t>; 2],
        finish: fn(&Self, Vec<Var<'t>>) -> Result<R>,
    ) -> Result<WithNormals<R>> {
        let unit = |normals: Var<'t>, clouds: &Clouds| {
            let normals = normals.widened()?;
            let (shape, expected) = (normals.shape(), clouds.values.shape());
            ensure!(shape == expected, Shape, "normals must have their cloud's shape {expected}, got {shape}");
            normals.value().ensure_like(&clouds.values)?;
            let normals = normals.keep_where(&clouds.mask()?, 0.0)?;
            normals.clone() / normals.norm_over(tensor_core::Keep(-1))?.maximum(SHORTEST_NORMAL)
        };
        let [x, y] = normals;
        let units = [unit(x, &self.clouds[0])?, unit(y, &self.clouds[1])?];
        let angles = self.directions.iter().enumerate().map(|(side, Neighbours { distances, indices })| {
            let cosines = (&units[side] * gather_found(units[1 - side].clone(), indices)?)?.sum_over(-1)?;
            let cosines = if self.options.has_oriented_normals { cosines } else { cosines.abs()? };
            // A slot without a neighbour holds what its distance does: 0, or NaN.
            (1.0 - cosines)?.keep_where(&indices.greater_equal(0)?, distances.value())
        });
        let angles = angles.collect::<Result<_>>()?;
        Ok(WithNormals { points: finish(self, self.distances())?, normals: finish(self, angles)? })
    }

    fn weigh(&self, terms: Vec<Var<'t>>) -> Result<Terms<'t>> {
        let weights = self.clouds[0].per_cloud(1, |pair| self.weights[pair])?;
        let weigh = |terms: &Var<'t>| terms * &weights;
        Ok(Terms { from_x: weigh(&terms[0])?, from_y: terms.get(1).map(weigh).transpose()? })
    }

    fn reduce(&self, terms: Vec<Var<'t>>) -> Result<Var<'t>> {
        let Chamfer { point_reduction, batch_reduction, .. } = *self.options;
        let total: f64 = self.weights.iter().sum();
        let divisor = if batch_reduction == BatchReduction::Mean && total > 0.0 { total } else { 1.0 };
        let share = |pair: usize| self.weights[pair] / divisor;
        let sum = |side: usize| {
            let clouds = &self.clouds[side];
            let count = |pair| if point_reduction == PointReduction::Mean { clouds.lengths[pair] } else { 1 };
            terms[side].clone().sum_over(-1)?
                * clouds.per_cloud(0, |pair| share(pair) / usize::max(count(pair), 1) as f64)?
        };
        let has_terms = terms.iter().any(|terms| !terms.value().is_empty());
        let losses = if point_reduction == PointReduction::Max && has_terms {
            (Var::cat(terms, -1)?.max_with_indices(-1)?.0 * self.clouds[0].per_cloud(0, share)?)?
        } else {
            (1..terms.len()).try_fold(sum(0)?, |total, side| total + sum(side))?
        };
        if batch_reduction == BatchReduction::None { Ok(losses) } else { losses.sum() }
    }
}
