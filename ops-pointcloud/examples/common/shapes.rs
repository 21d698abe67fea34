//! Generated surfaces, so that the examples run without a file.

use std::f64::consts::TAU;

use autograd::{Result, Tape, Tensor};
use ops_pointcloud::files::Cloud;
use ops_pointcloud::sample_mesh;
use tensor_core::{DType, Keep, RandomStream};

/// The quadrilaterals around a surface, and along it.
const GRID: usize = 48;

/// Points drawn uniformly from the unit sphere.
pub(crate) fn sphere(count: usize, random: &mut RandomStream) -> Result<Tensor> {
    let rays = random.normal([count, 3], DType::F32)?;
    &rays / rays.norm_over(Keep(-1))?
}

/// A mesh with random proportions. By `kind` it is a vase, a box, a cone or a ring, in turn.
pub(crate) fn mesh(kind: usize, random: &mut RandomStream) -> Result<Cloud> {
    let [width, depth, height, detail] = [(); 4].map(|()| 0.5 + 0.5 * random.next_f64());
    let sharpen = |value: f64| value.signum() * value.abs().powf(0.2);
    let surface = |around: f64, along: f64| {
        let ((sin, cos), (rise, fall)) = ((TAU * around).sin_cos(), (TAU * along / 2.0).sin_cos());
        let ([x, z], radius, y) = match kind % 4 {
            0 => ([cos, sin], rise.sqrt() * (0.6 + 0.25 * detail * (1.5 * TAU * along).cos()), 1.3 * fall),
            1 => ([cos, sin].map(sharpen), sharpen(rise), sharpen(fall)),
            2 => ([cos, sin], (1.5 * along).min(3.0 - 3.0 * along), (1.0 - 3.0 * along).max(-1.0)),
            _ => ([cos, sin], 1.0 + 0.3 * detail * (TAU * along).cos(), 0.3 * (TAU * along).sin()),
        };
        [width * radius * x, height * y, depth * radius * z]
    };
    let side = GRID + 1;
    let vertex = |index: usize| surface((index % side) as f64 / GRID as f64, (index / side) as f64 / GRID as f64);
    let mut mesh = Cloud::new(Tensor::from_vec((0..side * side).flat_map(vertex).collect(), [side * side, 3])?);
    let triangles = |cell: usize| [0, 1, side, 1, side + 1, side].map(|step| (cell + cell / GRID + step) as i64);
    mesh.faces = Some(Tensor::from_vec((0..GRID * GRID).flat_map(triangles).collect(), [2 * GRID * GRID, 3])?);
    Ok(mesh)
}

/// Draws f32 points from a cloud: from its surface if it has faces, and otherwise from its points.
pub(crate) fn draw(cloud: &Cloud, count: usize, tape: &Tape) -> Result<Tensor> {
    let points = match cloud.faces.as_ref().filter(|faces| !faces.is_empty()) {
        Some(faces) => sample_mesh(tape.input(cloud.points.clone()), faces, count)?.points.detach()?,
        None => cloud.points.index_select(0, &tape.random().integers([count], 0..cloud.points.length(0)? as i64)?)?,
    };
    points.to_dtype(DType::F32)
}
