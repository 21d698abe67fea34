//! The distance from points to the surface of a mesh.

use std::array;

use autograd::{Backward, Fixed, Forward, One, Op, Saved, Var, apply};
use bytemuck::{Pod, Zeroable};
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, INFER, Result, Tensor, ensure, located};

use super::Meshes;
use super::triangle::{Point, Triangle, dot};
use crate::batch::Points;
use crate::search::row::LEAF;
use crate::search::tree::{Node, Search, Tree};
use crate::{Batch, Neighbours};

/// The points that one job searches for.
const JOB: usize = 256;

/// For each point, the **squared** distance to the surface of its mesh and the index of the nearest face there, in the shape
/// `[B, N]`. The `points` are one cloud for each mesh.
///
/// Gradients reach the points and the vertices. The faces are searched through a tree, so memory is O(N + F). It runs only on the
/// CPU, and has no second derivative.
#[located]
pub fn surface_distance<'t>(
    points: impl Into<Batch<Var<'t>>>,
    vertices: Var<'t>,
    meshes: &Meshes,
) -> Result<Neighbours<'t>> {
    measure(points.into(), vertices, meshes).context("surface_distance")
}

fn measure<'t>(points: Batch<Var<'t>>, vertices: Var<'t>, meshes: &Meshes) -> Result<Neighbours<'t>> {
    let ((points, mut clouds), vertices) = (points.check()?, meshes.check(vertices)?);
    let (count, got) = (meshes.count(), points.shape());
    ensure!(
        [clouds.count(), clouds.dimension] == [count, 3],
        Shape,
        "the points must have the shape [{count}, N, 3], got {got}"
    );
    points.value().ensure_like(vertices.value())?;
    points.device().ensure_cpu()?;
    clouds.values = clouds.values.to_dtype(DType::F64)?;
    let (places, total) = (vertices.value().to_dtype(DType::F64)?.contiguous()?, count * clouds.size);
    let (places, all_faces) = (places.as_slice::<f64>()?.as_chunks().0, meshes.faces.as_slice::<i64>()?.as_chunks().0);
    let mut hits = Buffer::filled(total, Hit { face: -1, ..Hit::default() })?;
    for (index, hits) in hits.chunks_mut(clouds.size.max(1)).enumerate() {
        let ([rows, faces], cloud) = (meshes.ranges(index), clouds.cloud::<f64>(index)?);
        let (hits, faces) = (&mut hits[..cloud.len()], &all_faces[faces]);
        if !places[rows.clone()].as_flattened().iter().chain(cloud.coordinates).all(|value| value.is_finite()) {
            hits.fill(Hit {
                face: -1,
                corners: [rows.start.min(rows.end.max(1) - 1) as i64; 3],
                offset: [f64::NAN; 3],
                ..Hit::default()
            });
        } else if !faces.is_empty() {
            let surface = Surface::new(places, faces)?;
            parallel::for_each(
                hits.chunks_mut(JOB).zip(cloud.coordinates.as_chunks().0.chunks(JOB)),
                |(hits, points)| {
                    hits.iter_mut().zip(points).for_each(|(hit, &point)| *hit = surface.nearest(point));
                },
            );
        }
    }
    let (shape, dtype) = (clouds.shape_of(&[clouds.size]), points.dtype());
    let floats = |field: fn(&Hit) -> Point| {
        Tensor::from_fn([total, 3], |index| field(&hits[index / 3])[index % 3])?.to_dtype(dtype)
    };
    let op = SurfaceDistance {
        corners: Tensor::from_fn([total, 3], |index| hits[index / 3].corners[index % 3])?,
        weights: floats(|hit| hit.weights)?,
        offsets: floats(|hit| hit.offset)?.reshape(points.shape())?,
        vertex_count: places.len(),
    };
    Ok(Neighbours {
        distances: apply(op, [points, vertices])?,
        indices: Tensor::from_fn(shape, |index| hits[index].face)?,
    })
}

/// The place on a surface that is nearest to a point.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Hit {
    face: i64,
    corners: [i64; 3],
    weights: [f64; 3],
    /// The way from there to the point.
    offset: Point,
}

/// A low and a high corner.
type Bounds = [Point; 2];

/// A k-d tree of the faces' centres, with a box around the faces of each node.
struct Surface<'a> {
    vertices: &'a [Point],
    faces: &'a [[i64; 3]],
    tree: Tree<f64>,
    boxes: Buffer<Bounds>,
}

impl<'a> Surface<'a> {
    fn new(vertices: &'a [Point], faces: &'a [[i64; 3]]) -> Result<Self> {
        let centre = |index: usize| {
            Triangle::of(vertices, &faces[index / 3]).0.iter().map(|corner| corner[index % 3] / 3.0).sum::<f64>()
        };
        let centres = Tensor::from_fn([faces.len(), 3], centre)?;
        let tree = Tree::new(Points { coordinates: centres.as_slice()?, dimension: 3 }, true)?;
        let (root, boxes) = (tree.view().root(), Buffer::zeroed(2 * tree.view().leaf_count())?);
        let mut surface = Self { vertices, faces, tree, boxes };
        surface.enclose(root);
        Ok(surface)
    }

    fn enclose(&mut self, node: Node) -> Bounds {
        let bounds = match node.children() {
            Some(children) => around(children.map(|child| self.enclose(child)).into_iter().flatten()),
            None => around(self.faces_in(node.leaves().start).flat_map(|(_, triangle)| triangle.0)),
        };
        self.boxes[node.id()] = bounds;
        bounds
    }

    fn faces_in(&self, leaf: usize) -> impl Iterator<Item = (usize, Triangle)> {
        let faces = (leaf * LEAF..self.faces.len().min((leaf + 1) * LEAF)).map(|slot| self.tree.view().index(slot));
        faces.map(|face| (face, Triangle::of(self.vertices, &self.faces[face])))
    }

    fn nearest(&self, point: Point) -> Hit {
        // Starting from a real face leaves an answer even if every square overflows.
        let (square, weights) = Triangle::of(self.vertices, &self.faces[0]).nearest(point);
        let mut query = Query { surface: self, point, square, face: 0, weights };
        self.tree.view().search(&mut query);
        let Query { face, weights, .. } = query;
        let offset = Triangle::of(self.vertices, &self.faces[face]).offset(weights, point);
        Hit { face: face as i64, corners: self.faces[face], weights, offset }
    }
}

fn around(points: impl IntoIterator<Item = Point>) -> Bounds {
    points.into_iter().fold([[f64::INFINITY; 3], [f64::NEG_INFINITY; 3]], |[low, high], point| {
        [array::from_fn(|axis| low[axis].min(point[axis])), array::from_fn(|axis| high[axis].max(point[axis]))]
    })
}

/// A point, and the nearest face so far.
struct Query<'a> {
    surface: &'a Surface<'a>,
    point: Point,
    square: f64,
    face: usize,
    weights: [f64; 3],
}

impl Query<'_> {
    fn square_to(&self, [low, high]: Bounds) -> f64 {
        let gap = array::from_fn(|axis| (low[axis] - self.point[axis]).max(self.point[axis] - high[axis]).max(0.0));
        dot(gap, gap)
    }
}

impl Search for Query<'_> {
    type Bound = f64;

    fn bound(&self, node: Node) -> f64 {
        self.square_to(self.surface.boxes[node.id()])
    }

    fn matters(&self, bound: f64) -> bool {
        bound < self.square
    }

    fn is_more_promising(first: f64, second: f64) -> bool {
        first < second
    }

    fn scan(&mut self, leaf: usize) {
        for (face, triangle) in self.surface.faces_in(leaf) {
            if self.matters(self.square_to(around(triangle.0)))
                && let (square, weights) = triangle.nearest(self.point)
                && square < self.square
            {
                (self.square, self.face, self.weights) = (square, face, weights);
            }
        }
    }
}

/// |p − Σ wₖ·vₖ|². The weights minimise it, so its gradient may take them for constants.
#[derive(Clone, Saved)]
struct SurfaceDistance {
    corners: Tensor,
    weights: Tensor,
    offsets: Tensor,
    vertex_count: usize,
}

impl Op for SurfaceDistance {
    const NAME: &str = "surface_distance";
    const SECOND_DERIVATIVE_ADVICE: &str = "draw points with `sample_mesh`, and measure to those";
    type In = Fixed<2>;
    type Out = One;
    type Saved = Self;

    fn forward(self, _: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((self.offsets.clone().square()?.sum_over(-1)?, self))
    }

    fn backward(saved: Self, dy: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let by_points = (saved.offsets * (dy.unsqueeze(-1)? * 2.0))?;
        let by_vertices = || {
            let (pushes, zeros) =
                ((-by_points.reshape([INFER, 3])?)?, Tensor::zeros([saved.vertex_count, 3], by_points.dtype())?);
            (0..if zeros.is_empty() { 0 } else { 3 }).try_fold(zeros, |sums, corner| {
                sums.index_add(
                    0,
                    &saved.corners.select(1, corner)?,
                    &(&pushes * saved.weights.narrow(1, corner..corner + 1))?,
                )
            })
        };
        let by_vertices = cx.needs(1).then(by_vertices).transpose()?;
        Ok([Some(by_points), by_vertices])
    }
}
