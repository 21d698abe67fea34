//! The functions of point clouds. Their first inputs are the clouds.

use autograd::Var;
use ops_pointcloud::{
    Batch, BatchReduction, Chamfer, Distance, Emd, FarthestPoints, Neighbours, PointReduction, Sinkhorn, Start, Terms,
};
use pyo3::prelude::*;
use tensor_core::{Result, Tensor};

use crate::function::{Function, Inputs, Outputs, choose};

type Lengths = Option<Vec<usize>>;

fn batch<'t>(inputs: &mut Inputs<'t>, lengths: &Lengths) -> Result<Batch<Var<'t>>> {
    let points = inputs.var()?;
    Ok(match lengths {
        Some(lengths) => Batch::ragged(points, lengths.clone()),
        None => points.into(),
    })
}

fn pair<'t>(inputs: &mut Inputs<'t>, lengths: &[Lengths; 2]) -> Result<[Batch<Var<'t>>; 2]> {
    Ok([batch(inputs, &lengths[0])?, batch(inputs, &lengths[1])?])
}

fn weights(inputs: &mut Inputs, are_given: [bool; 2]) -> Result<[Option<Tensor>; 2]> {
    let [x, y] = are_given.map(|is_given| is_given.then(|| inputs.constant()).transpose());
    Ok([x?, y?])
}

/// PyTorch3D's numbers for distances.
fn distance_of(norm: usize) -> PyResult<Distance> {
    choose("norm", norm, [(1, Distance::Manhattan), (2, Distance::Squared)])
}

/// Its values are the loss and then that of the normals. Without a point reduction, each of those is one for each direction.
#[pyfunction]
#[allow(clippy::too_many_arguments, reason = "they are PyTorch3D's")]
pub fn chamfer(
    lengths: [Lengths; 2],
    has_normals: bool,
    weights: Option<Vec<f64>>,
    batch_reduction: Option<&str>,
    point_reduction: Option<&str>,
    norm: usize,
    single_directional: bool,
    abs_cosine: bool,
) -> PyResult<Function> {
    let of_batch =
        |name| choose("batch_reduction", name, [("mean", BatchReduction::Mean), ("sum", BatchReduction::Sum)]);
    let of_points = [("mean", PointReduction::Mean), ("sum", PointReduction::Sum), ("max", PointReduction::Max)];
    let point_reduction = point_reduction.map(|name| choose("point_reduction", name, of_points)).transpose()?;
    let chamfer = Chamfer::new()
        .distance(distance_of(norm)?)
        .point_reduction(point_reduction.unwrap_or_default())
        .batch_reduction(batch_reduction.map_or(Ok(BatchReduction::None), of_batch)?)
        .single_directional(single_directional)
        .oriented_normals(!abs_cosine);
    let chamfer = weights.into_iter().fold(chamfer, Chamfer::weights);
    Ok(Function::new(move |inputs| {
        let [x, y] = pair(inputs, &lengths)?;
        let normals = if has_normals { Some([inputs.var()?, inputs.var()?]) } else { None };
        let values = match (point_reduction, normals) {
            (Some(_), None) => vec![chamfer.loss(x, y)?],
            (None, None) => directions(chamfer.terms(x, y)?),
            (Some(_), Some(normals)) => {
                chamfer.loss_with_normals(x, y, normals).map(|both| vec![both.points, both.normals])?
            }
            (None, Some(normals)) => {
                let both = chamfer.terms_with_normals(x, y, normals)?;
                [directions(both.points), directions(both.normals)].concat()
            }
        };
        Ok((values, Vec::new()))
    }))
}

fn directions(terms: Terms) -> Vec<Var> {
    [terms.from_x].into_iter().chain(terms.from_y).collect()
}

fn found(neighbours: Neighbours) -> Outputs {
    (vec![neighbours.distances], vec![neighbours.indices])
}

#[pyfunction]
pub fn knn(lengths: [Lengths; 2], k: usize, norm: usize) -> PyResult<Function> {
    let distance = distance_of(norm)?;
    Ok(Function::new(move |inputs| {
        let [x, y] = pair(inputs, &lengths)?;
        ops_pointcloud::knn(x, y, k, distance).map(found)
    }))
}

#[pyfunction]
pub fn ball_query(lengths: [Lengths; 2], k: usize, radius: f64) -> Function {
    Function::new(move |inputs| {
        let [x, y] = pair(inputs, &lengths)?;
        ops_pointcloud::ball_query(x, y, k, radius).map(found)
    })
}

/// With a seed, the first points are random.
#[pyfunction]
pub fn farthest_points(lengths: Lengths, counts: Vec<usize>, seed: Option<u64>) -> Function {
    let sampler = FarthestPoints::ragged(counts).start(if seed.is_some() { Start::Random } else { Start::Index(0) });
    Function::new(move |inputs| Ok((Vec::new(), vec![sampler.sample(batch(inputs, &lengths)?)?])))
        .seeded(seed.unwrap_or(0))
}

/// Its constants, if they are wanted, are the fields of each pair's plan.
#[pyfunction]
pub fn emd(
    lengths: [Lengths; 2],
    has_weights: [bool; 2],
    gap: f64,
    cost: &str,
    with_plans: bool,
) -> PyResult<Function> {
    let costs =
        [("euclidean", Distance::Euclidean), ("squared", Distance::Squared), ("manhattan", Distance::Manhattan)];
    let emd = if gap == 0.0 { Emd::exact() } else { Emd::within(gap) }.distance(choose("cost", cost, costs)?);
    let function = Function::new(move |inputs| {
        let ([x, y], [a, b]) = (pair(inputs, &lengths)?, weights(inputs, has_weights)?);
        let (transport, mut fields) = (emd.clone().weights(a, b).solve(x, y)?, Vec::new());
        for plan in transport.plans.into_iter().filter(|_| with_plans) {
            let bounds = Tensor::from_slice(&[plan.lower, plan.upper], [2])?;
            fields.extend([plan.x_indices, plan.y_indices, plan.masses, bounds]);
        }
        Ok((vec![transport.value], fields))
    });
    Ok(function.slow())
}

#[pyfunction]
pub fn sinkhorn(
    lengths: [Lengths; 2],
    has_weights: [bool; 2],
    blur: f64,
    p: usize,
    scaling: f64,
    converged: bool,
) -> PyResult<Function> {
    let distance = choose("p", p, [(1, Distance::Euclidean), (2, Distance::Squared)])?;
    let sinkhorn = if converged { Sinkhorn::converged() } else { Sinkhorn::annealed() };
    let sinkhorn = sinkhorn.distance(distance).blur(blur).scaling(scaling);
    let function = Function::new(move |inputs| {
        let ([x, y], [a, b]) = (pair(inputs, &lengths)?, weights(inputs, has_weights)?);
        Ok((vec![sinkhorn.clone().weights(a, b).solve(x, y)?.value], Vec::new()))
    });
    Ok(function.slow())
}
