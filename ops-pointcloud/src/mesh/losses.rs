//! The regularisers of PyTorch3D. Each is a mean over each mesh and then over the batch, to which a mesh without terms adds 0.

use autograd::Var;
use tensor_core::{Context, Result, Tensor, ensure, located};

use super::{Meshes, direction, spanned, ways};

/// The area that a smaller face is taken to have, as in PyTorch3D.
const LEAST_AREA: f64 = 1e-6;

/// How [`mesh_laplacian_smoothing`] weighs a vertex's neighbours. No gradient passes through the weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Laplacian {
    /// The way to their mean: PyTorch3D's `uniform`.
    #[default]
    Uniform,
    /// The way to their mean weighted by the cotangents of the angles across from each edge: `cot`.
    Cotangent,
    /// The sum of the ways to them with those weights, over four times the area of the vertex's faces: `cotcurv`.
    Curvature,
}

/// The mean of (length − `target_length`)² over the edges.
#[located]
pub fn mesh_edge_loss<'t>(vertices: Var<'t>, meshes: &Meshes, target_length: f64) -> Result<Var<'t>> {
    let loss = || {
        ensure!(target_length.is_finite(), Argument, "the target length must be finite, got {target_length}");
        let lengths = ways(&meshes.check(vertices)?, meshes.edges(), 1)?.norm_over(1)?;
        mean((lengths - target_length)?.square()?, meshes, &meshes.edges().select(1, 0)?)
    };
    loss().context("mesh_edge_loss")
}

/// The mean length of the Laplacian over the vertices.
///
/// As in PyTorch3D, a face counts with an area of at least 10⁻⁶, so scale a mesh to about the unit ball. Also as there, the first
/// two methods draw a vertex that is in no face towards the origin.
#[located]
pub fn mesh_laplacian_smoothing<'t>(vertices: Var<'t>, meshes: &Meshes, method: Laplacian) -> Result<Var<'t>> {
    let loss = || {
        let vertices = meshes.check(vertices)?;
        let (places, count) = (vertices.value().clone(), vertices.length(0)?);
        let zeros = Tensor::zeros_on([count, 1], places.dtype(), places.device())?;
        let (edges, weights, areas) = match method {
            Laplacian::Uniform => {
                (meshes.edges().clone(), places.scalar_like(1.0)?.expand([meshes.edges().length(0)?, 1])?, None)
            }
            _ => cotangents(&vertices, meshes.faces()).map(|[sides, weights, areas]| (sides, weights, Some(areas)))?,
        };
        let (from, to, pulls) = (edges.select(1, 0)?, edges.select(1, 1)?, (ways(&vertices, &edges, 1)? * &weights)?);
        let sums =
            vertices.tape().input(places.full_like(0.0)?).index_add(0, &from, &pulls)?.index_add(0, &to, -pulls)?;
        let laplacians = if let Some(areas) = areas.filter(|_| method == Laplacian::Curvature) {
            let areas = zeros.index_add(0, &from, &areas)?;
            (sums / (&areas * 4.0)?.masked_fill(&areas.equal(0)?, f64::INFINITY))?
        } else {
            let totals = zeros.index_add(0, &from, &weights)?.index_add(0, &to, &weights)?;
            let is_weighed = totals.greater(0)?;
            let rest = (totals.clone().square()? - 1.0)?.masked_fill(&is_weighed, 0.0)?;
            ((sums * totals.clone().recip()?.keep_where(&is_weighed, &totals))? + vertices * rest)?
        };
        mean(laplacians.norm_over(1)?, meshes, &Tensor::from_fn([count], |vertex| vertex as i64)?)
    };
    loss().context("mesh_laplacian_smoothing")
}

/// The mean of 1 − cos of the angle by which the surface bends, over each two faces that share an edge. It does not depend on the
/// order of a face's corners.
#[located]
pub fn mesh_normal_consistency<'t>(vertices: Var<'t>, meshes: &Meshes) -> Result<Var<'t>> {
    let loss = || {
        let (vertices, hinges) = (meshes.check(vertices)?, meshes.edges.hinges()?);
        let edge = ways(&vertices, &hinges, 1)?;
        let normal = |wing| direction(edge.clone().cross(ways(&vertices, &hinges, wing), 1)?);
        mean(((normal(2)? * normal(3))?.sum_over(1)? + 1.0)?, meshes, &hinges.select(1, 0)?)
    };
    loss().context("mesh_normal_consistency")
}

/// Each side of each face as two vertices, and as columns the cotangent of the angle across from it and the face's area.
fn cotangents(vertices: &Var, faces: &Tensor) -> Result<[Tensor; 3]> {
    let vertices = vertices.clone().stop_gradient();
    let turns = Tensor::cat(&[faces.clone(), faces.roll(1, 1)?, faces.roll(1, 2)?], 0)?;
    let areas = (spanned(&vertices, faces)?.value().norm_over(1)? / 2.0)?.repeat([3])?.maximum(LEAST_AREA)?;
    let products = (ways(&vertices, &turns, 1)? * ways(&vertices, &turns, 2))?.value().sum_over(1)?;
    Ok([turns.narrow(1, 1..)?, (products / (&areas * 2.0))?.unsqueeze(1)?, areas.unsqueeze(1)?])
}

/// `owners` ascends, and holds a vertex of each term's mesh.
fn mean<'t>(terms: Var<'t>, meshes: &Meshes, owners: &Tensor) -> Result<Var<'t>> {
    let owners = owners.contiguous()?;
    let owners = owners.as_slice::<i64>()?;
    let before = |[vertex, _]: [usize; 2]| owners.partition_point(|&owner| (owner as usize) < vertex);
    let counts = meshes.starts.windows(2).map(|pair| before(pair[1]) - before(pair[0]));
    let mut weights = counts.flat_map(|count| std::iter::repeat_n(((count * meshes.count()) as f64).recip(), count));
    let weights = Tensor::from_fn([owners.len()], |_| weights.next().unwrap_or_default())?;
    let weights = weights.to_dtype(terms.dtype())?.to_device(terms.device())?;
    (terms * weights)?.sum()
}
