//! Several neighbours for each point: the k nearest, or those in a ball.

use autograd::Var;
use tensor_core::cpu::parallel;
use tensor_core::{Context, Keep, Result, ensure, located, with_float};

use super::Neighbours;
use super::pairs::Slots;
use crate::batch::{Clouds, check_pair};
use crate::gather::gather_found;
use crate::inspect::spoiled_pairs;
use crate::search::Coordinate;
use crate::search::best::Wanted;
use crate::search::several::find;
use crate::{Batch, Distance};

/// Keeps a weight of [`interpolate`] finite where two points coincide.
const LEAST_DISTANCE: f64 = 1e-8;

/// For each point of `x` its `k` nearest in `y`, in the shape `[B, N, k]`, by distance and then by index.
///
/// `k` may pass the size of `y`. In a cloud searched against itself, each point finds itself too.
#[located]
pub fn knn<'t>(
    x: impl Into<Batch<Var<'t>>>,
    y: impl Into<Batch<Var<'t>>>,
    k: usize,
    distance: Distance,
) -> Result<Neighbours<'t>> {
    let (inputs, clouds) = check_pair(x.into(), y.into()).context("knn")?;
    several(inputs, clouds, Wanted::Nearest(distance), k).context("knn")
}

/// For each point of `x`, the **first `k` by index** of the points of `y` that are strictly within `radius`, with their
/// squared distances, in the shape `[B, N, k]`. These need not be the nearest `k`.
///
/// A coordinate that is not finite is an error.
#[located]
pub fn ball_query<'t>(
    x: impl Into<Batch<Var<'t>>>,
    y: impl Into<Batch<Var<'t>>>,
    k: usize,
    radius: f64,
) -> Result<Neighbours<'t>> {
    let run = |x, y| {
        ensure!(radius > 0.0, Argument, "the radius must be positive, got {radius}");
        let (inputs, clouds) = check_pair(x, y)?;
        clouds[0].ensure_finite("x")?;
        clouds[1].ensure_finite("y")?;
        several(inputs, clouds, Wanted::Within(radius), k)
    };
    run(x.into(), y.into()).context("ball_query")
}

/// Carries `features`, `[B, M, C]`, from the points of `y` to those of `x`, as PointNet++ does with `k` = 3: each point
/// gets the mean of its `k` nearest, weighted by 1/(d + 10⁻⁸) with d the squared distance.
///
/// If `y` is empty, the result is 0.
#[located]
pub fn interpolate<'t>(
    x: impl Into<Batch<Var<'t>>>,
    y: impl Into<Batch<Var<'t>>>,
    features: Var<'t>,
    k: usize,
) -> Result<Var<'t>> {
    let run = |x, y| {
        let (inputs, clouds) = check_pair(x, y)?;
        let (shape, rows) = (features.shape(), clouds[1].shape_of(&[clouds[1].size]));
        let has_rows = shape.split_last().is_some_and(|(_, leading)| leading == &rows[..]);
        ensure!(has_rows, Shape, "the features must have a row for each of y's {rows} points, got {shape}");
        let Neighbours { distances, indices } = several(inputs, clouds, Wanted::Nearest(Distance::Squared), k)?;
        // A slot without a neighbour weighs what its distance is: 0, or NaN.
        let empty = distances.value().clone();
        let weights = (distances + LEAST_DISTANCE)?.recip()?.keep_where(&indices.greater_equal(0)?, empty)?;
        let totals = weights.clone().sum_over(Keep(-1))?;
        let is_alone = totals.value().equal(0)?;
        let shares = (weights / totals.masked_fill(&is_alone, 1.0))?;
        (gather_found(features, &indices)? * shares.unsqueeze(-1))?.sum_over(-2)
    };
    run(x.into(), y.into()).context("interpolate")
}

fn several<'t>(inputs: [Var<'t>; 2], clouds: [Clouds; 2], wanted: Wanted, k: usize) -> Result<Neighbours<'t>> {
    ensure!(k > 0, Argument, "k must be at least 1, got 0");
    if inputs[0].value().is_cuda() {
        return super::cuda::several(inputs, &clouds, wanted, k);
    }
    with_float!(inputs[0].dtype(), T => search::<T>(inputs, clouds, wanted, k))
}

fn search<'t, T: Coordinate>(
    inputs: [Var<'t>; 2],
    clouds: [Clouds; 2],
    wanted: Wanted,
    k: usize,
) -> Result<Neighbours<'t>> {
    let (spoiled, [x, y]) = (spoiled_pairs(&clouds)?, &clouds);
    let mut slots = Slots::<T>::new(x, Some(k))?;
    parallel::try_for_each(slots.outputs().enumerate(), |(pair, output)| {
        if spoiled[pair] || y.lengths[pair] == 0 {
            return Ok(());
        }
        find([x.cloud(pair)?, y.cloud(pair)?], wanted, k, output)
    })?;
    slots.record(inputs, clouds, &spoiled, wanted.distance())
}
