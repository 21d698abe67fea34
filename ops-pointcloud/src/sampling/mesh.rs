//! Points drawn from the surface of a triangle mesh.

use std::array;

use autograd::Var;
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Keep, Result, Tensor, bail, ensure, located};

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
    let (&[size, 3], &[_, 3]) = (&vertices.shape()[..], &faces.shape()[..]) else {
        bail!(Shape, "a mesh needs vertices [V, 3] and faces [F, 3], got {} and {}", vertices.shape(), faces.shape())
    };
    ensure!(faces.dtype() == DType::I64, DType, "the faces must be i64, got {}", faces.dtype());
    vertices.value().device().ensure_cpu()?;
    let (vertices, cloud) = Batch::from(vertices).check()?;
    cloud.ensure_finite("the vertices")?;
    let (positions, faces) = (cloud.values.to_dtype(DType::F64)?, faces.contiguous()?);
    let (positions, triangles) = (positions.as_slice::<f64>()?.as_chunks().0, faces.as_slice::<i64>()?.as_chunks().0);

    let (mut areas_so_far, mut total) = (Buffer::<f64>::dirty(triangles.len())?, 0.0);
    for (face, (triangle, so_far)) in triangles.iter().zip(areas_so_far.iter_mut()).enumerate() {
        let is_valid = triangle.iter().all(|corner| (0..size as i64).contains(corner));
        ensure!(is_valid, Index, "a corner must lie in 0..{size}, got {triangle:?} for face {face}");
        total += length(cross(positions, triangle)) / 2.0;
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
        (*chosen, *cross_length) = (face as i64, length(cross(positions, &triangles[face])));
    }
    let (chosen, dtype) = (Tensor::from_buffer(chosen, [count])?, vertices.dtype());
    let corners = gather(vertices, &faces.index_select(0, &chosen)?)?;
    let normals = unit_normals(corners.clone(), Tensor::from_buffer(lengths, [count, 1])?)?;
    Ok(MeshSamples { points: (corners * weights.to_dtype(dtype)?)?.sum_over(1)?, faces: chosen, normals })
}

/// The normals of triangles, `[count, 3, 3]`, whose [`cross`] products have the given lengths. It works in f64, as the
/// areas do, since a sliver's product can round to 0 in f32.
fn unit_normals(corners: Var, cross_lengths: Tensor) -> Result<Var> {
    let (dtype, corners) = (corners.dtype(), corners.to_dtype(DType::F64)?);
    let edge = |corner: usize| corners.clone().select(1, corner)? - corners.clone().select(1, 0);
    let (a, b) = (edge(1)?, edge(2)?);
    let product = |i: usize, j: usize| a.clone().select(1, i)? * b.clone().select(1, j);
    let component = |i: usize, j: usize| product(i, j)? - product(j, i);
    // A constant factor changes neither the normal nor its gradient, and keeps the squares within range.
    let direction = (Var::stack([component(1, 2)?, component(2, 0)?, component(0, 1)?], 1)? / cross_lengths)?;
    (direction.clone() / direction.norm_over(Keep(1)))?.to_dtype(dtype)
}

/// (v₁ − v₀)×(v₂ − v₀), whose length is twice the area.
fn cross(positions: &[[f64; 3]], triangle: &[i64; 3]) -> [f64; 3] {
    let [origin, first, second] = triangle.map(|corner| positions[corner as usize]);
    let [a, b]: [[f64; 3]; 2] = [first, second].map(|corner| array::from_fn(|axis| corner[axis] - origin[axis]));
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn length([x, y, z]: [f64; 3]) -> f64 {
    x.hypot(y).hypot(z)
}
