//! Points drawn from the surface of a triangle mesh.

use autograd::Var;
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Keep, Result, Tensor, ensure, located};

use super::checked_faces;
use super::triangle::Triangle;
use crate::{Batch, gather};

/// What [`sample_mesh`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MeshSamples<'t> {
    /// The points, `[count, 3]`. Gradients reach the corners of their faces, and the choice of faces is a constant.
    pub points: Var<'t>,
    /// The `i64` index of each point's face, `[count]`.
    pub faces: Tensor,
    /// The unit normal of each point's face, along (v₁ − v₀)×(v₂ − v₀), `[count, 3]`. Gradients reach the corners
    /// of that face. A face without area is never drawn, so every normal is defined.
    pub normals: Var<'t>,
}

/// Draws `count` points uniformly from the surface of a mesh, with the tape's random numbers. The `vertices` have the
/// shape `[V, 3]`, and the `faces` are `i64` indices of the shape `[F, 3]`.
///
/// A face is drawn in proportion to its area. Its corners then weigh 1 − √u, √u(1 − v) and √u·v for uniform u and v.
/// It runs only on the CPU.
#[located]
pub fn sample_mesh<'t>(vertices: Var<'t>, faces: &Tensor, count: usize) -> Result<MeshSamples<'t>> {
    sample(vertices, faces, count).context("sample_mesh")
}

fn sample<'t>(vertices: Var<'t>, faces: &Tensor, count: usize) -> Result<MeshSamples<'t>> {
    let faces = checked_faces(vertices.value(), faces)?;
    vertices.value().device().ensure_cpu()?;
    let (vertices, cloud) = Batch::from(vertices).check()?;
    cloud.ensure_finite("the vertices")?;
    let positions = cloud.values.to_dtype(DType::F64)?;
    let (positions, triangles) = (positions.as_slice::<f64>()?.as_chunks().0, faces.as_slice::<i64>()?.as_chunks().0);

    let (mut areas_so_far, mut total) = (Buffer::<f64>::dirty(triangles.len())?, 0.0);
    for (triangle, so_far) in triangles.iter().zip(areas_so_far.iter_mut()) {
        total += Triangle::of(positions, triangle).area();
        *so_far = total;
    }
    ensure!(total.is_normal(), Argument, "the mesh must have a positive, finite area, got {total}");

    // Each row holds three uniform numbers at first, and the corners' weights in the end.
    let mut weights = vertices.tape().random().uniform([count, 3, 1], DType::F64)?;
    let (mut chosen, mut lengths) = (Buffer::<i64>::dirty(count)?, Buffer::<f64>::dirty(count)?);
    let rows = weights.as_slice_mut::<f64>()?.as_chunks_mut().0.iter_mut();
    for ((row, chosen), cross_length) in rows.zip(chosen.iter_mut()).zip(lengths.iter_mut()) {
        let [share, u, v] = *row;
        // The first face whose sum passes the draw has added something to it.
        let face = areas_so_far.partition_point(|&so_far| so_far <= (share * total).min(total.next_down()));
        *row = [1.0 - u.sqrt(), u.sqrt() * (1.0 - v), u.sqrt() * v];
        (*chosen, *cross_length) = (face as i64, 2.0 * Triangle::of(positions, &triangles[face]).area());
    }
    let (chosen, dtype) = (Tensor::from_buffer(chosen, [count])?, vertices.dtype());
    let corners = gather(vertices, &faces.index_select(0, &chosen)?)?;
    let normals = unit_normals(corners.clone(), Tensor::from_buffer(lengths, [count, 1])?)?;
    Ok(MeshSamples { points: (corners * weights.to_dtype(dtype)?)?.sum_over(1)?, faces: chosen, normals })
}

/// The normals of triangles, `[count, 3, 3]`, whose cross products have the given lengths. It works in f64, as the
/// areas do, since a sliver's product can round to 0 in f32.
fn unit_normals(corners: Var, cross_lengths: Tensor) -> Result<Var> {
    let (dtype, corners) = (corners.dtype(), corners.to_dtype(DType::F64)?);
    let edge = |corner: usize| corners.clone().select(1, corner)? - corners.clone().select(1, 0);
    // A constant factor changes neither the normal nor its gradient, and keeps the squares within range.
    let direction = (edge(1)?.cross(edge(2), 1)? / cross_lengths)?;
    (direction.clone() / direction.norm_over(Keep(1)))?.to_dtype(dtype)
}
