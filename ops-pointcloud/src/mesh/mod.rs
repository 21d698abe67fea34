//! Triangle meshes: batches of them, their regularisers, and the ways between their surfaces and clouds.

mod edges;
mod losses;
mod sample;
mod sphere;
mod surface;
mod triangle;

use std::ops::Range;

use autograd::Var;
use tensor_core::{Context, DType, Device, Result, Tensor, bail, ensure, located};

use edges::Edges;
pub use losses::{Laplacian, mesh_edge_loss, mesh_laplacian_smoothing, mesh_normal_consistency};
pub use sample::{MeshSamples, sample_mesh};
pub use sphere::ico_sphere;
pub use surface::surface_distance;

/// A batch of triangle meshes of any sizes, packed one after another without padding.
///
/// It holds what does not change in training: the faces, the edges and the first vertices. So it is made once, and each loss takes
/// it beside the vertices of the step, in the same order.
///
/// ```
/// use autograd::Tape;
/// use ops_pointcloud::{ico_sphere, mesh_edge_loss};
///
/// let (sphere, tape) = (ico_sphere(2)?, Tape::new());
/// let vertices = tape.watch(sphere.vertices().clone());
/// let gradients = mesh_edge_loss(vertices.clone(), &sphere, 0.0)?.backward()?;
/// assert_eq!(gradients.of(&vertices)?.shape(), [162, 3]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Meshes {
    vertices: Tensor,
    faces: Tensor,
    edges: Edges,
    /// Each mesh's first vertex and first face, and then the totals.
    starts: Vec<[usize; 2]>,
}

#[located]
impl Meshes {
    /// Packs one mesh or more. Each has vertices `[V, 3]`, and `i64` faces `[F, 3]` that count its own vertices from 0.
    pub fn new(meshes: impl IntoIterator<Item = (Tensor, Tensor)>) -> Result<Self> {
        let (mut all_vertices, mut all_faces, mut starts) = (Vec::new(), Vec::new(), vec![[0, 0]]);
        for (index, (vertices, faces)) in meshes.into_iter().enumerate() {
            let faces = checked_faces(&vertices, &faces).context(format_args!("mesh {index}"))?;
            let [vertex, face] = starts[index];
            starts.push([vertex + vertices.length(0)?, face + faces.length(0)?]);
            all_faces.push((faces + vertex as f64)?);
            all_vertices.push(vertices);
        }
        let (vertices, faces) =
            (Tensor::cat(&all_vertices, 0).context("meshes")?, Tensor::cat(&all_faces, 0)?.contiguous()?);
        Ok(Self { edges: Edges::of(faces.as_slice()?.as_chunks().0)?, vertices, faces, starts })
    }

    /// The number of meshes.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The vertices that the meshes were made with, `[ΣV, 3]`.
    pub fn vertices(&self) -> &Tensor {
        &self.vertices
    }

    /// All faces as rows of the packed vertices, `[ΣF, 3]`, on the CPU.
    pub fn faces(&self) -> &Tensor {
        &self.faces
    }

    /// Each edge once, `[ΣE, 2]`, in ascending order and with its lower vertex first, on the CPU.
    pub fn edges(&self) -> &Tensor {
        &self.edges.ends
    }

    /// One mesh's rows of the packed vertices, and its faces as [`Meshes::new`] took them.
    pub fn part(&self, index: usize) -> Result<(Range<usize>, Tensor)> {
        ensure!(index < self.count(), Index, "meshes: an index must be below {}, got {index}", self.count());
        let [vertices, faces] = self.ranges(index);
        Ok((vertices.clone(), (self.faces.narrow(0, faces)? - vertices.start as f64)?))
    }

    /// Draws `count` points from each mesh with [`sample_mesh`], and stacks the results along a new first axis.
    pub fn sample<'t>(&self, vertices: Var<'t>, count: usize) -> Result<MeshSamples<'t>> {
        let vertices = self.check(vertices).context("sample")?;
        let (mut points, mut faces, mut normals) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..self.count() {
            let (rows, own_faces) = self.part(index)?;
            let drawn = sample_mesh(vertices.clone().narrow(0, rows)?, &own_faces, count)
                .context(format_args!("mesh {index}"))?;
            points.push(drawn.points);
            faces.push(drawn.faces);
            normals.push(drawn.normals);
        }
        Ok(MeshSamples {
            points: Var::stack(points, 0)?,
            faces: Tensor::stack(&faces, 0)?,
            normals: Var::stack(normals, 0)?,
        })
    }

    /// The unit normal of each face, `[ΣF, 3]`, along (v₁ − v₀)×(v₂ − v₀). It is 0 for a face without area.
    pub fn face_normals<'t>(&self, vertices: Var<'t>) -> Result<Var<'t>> {
        self.check(vertices).and_then(|vertices| direction(spanned(&vertices, &self.faces)?)).context("face_normals")
    }

    /// The unit normal of each vertex, `[ΣV, 3]`, along the sum of its faces' normals weighted by their areas.
    pub fn vertex_normals<'t>(&self, vertices: Var<'t>) -> Result<Var<'t>> {
        let vertices = self.check(vertices).context("vertex_normals")?;
        let (normals, zeros) =
            (spanned(&vertices, &self.faces)?, vertices.tape().input(vertices.value().full_like(0.0)?));
        direction((0..3).try_fold(zeros, |sums, corner| sums.index_add(0, &self.faces.select(1, corner)?, &normals))?)
    }

    /// A mesh's rows of the vertices and of the faces.
    fn ranges(&self, index: usize) -> [Range<usize>; 2] {
        [0, 1].map(|kind| self.starts[index][kind]..self.starts[index + 1][kind])
    }

    fn check<'t>(&self, vertices: Var<'t>) -> Result<Var<'t>> {
        let (shape, got, dtype) = (self.vertices.shape(), vertices.shape(), vertices.dtype());
        ensure!(shape == got, Shape, "the vertices must have the meshes' shape {shape}, got {got}");
        ensure!(dtype.is_float(), DType, "the vertices must be bf16, f16, f32 or f64, got {dtype}");
        vertices.widened()
    }
}

/// The faces, contiguous and on the CPU, if they go with these vertices.
fn checked_faces(vertices: &Tensor, faces: &Tensor) -> Result<Tensor> {
    let (&[size, 3], &[_, 3]) = (&vertices.shape()[..], &faces.shape()[..]) else {
        bail!(Shape, "a mesh needs vertices [V, 3] and faces [F, 3], got {} and {}", vertices.shape(), faces.shape())
    };
    ensure!(faces.dtype() == DType::I64, DType, "the faces must be i64, got {}", faces.dtype());
    let faces = faces.to_device(Device::CPU)?.contiguous()?;
    for (face, triangle) in faces.as_slice::<i64>()?.as_chunks::<3>().0.iter().enumerate() {
        let is_valid = triangle.iter().all(|corner| (0..size as i64).contains(corner));
        ensure!(is_valid, Index, "a corner must lie in 0..{size}, got {triangle:?} for face {face}");
    }
    Ok(faces)
}

/// For each row of `indices`, the way from the vertex in its first column to that in another.
fn ways<'t>(vertices: &Var<'t>, indices: &Tensor, column: usize) -> Result<Var<'t>> {
    let ends = |column: usize| vertices.clone().index_select(0, &indices.select(1, column)?);
    ends(column)? - ends(0)
}

/// (v₁ − v₀)×(v₂ − v₀) for each face.
fn spanned<'t>(vertices: &Var<'t>, faces: &Tensor) -> Result<Var<'t>> {
    ways(vertices, faces, 1)?.cross(ways(vertices, faces, 2), 1)
}

/// The rows with the length 1, however short they are, or 0.
fn direction(rows: Var<'_>) -> Result<Var<'_>> {
    let lengths = rows.clone().norm_over(tensor_core::Keep(-1))?;
    let is_zero = lengths.value().equal(0)?;
    rows / lengths.masked_fill(&is_zero, f64::INFINITY)
}
