//! Thinning a cloud on a grid.

use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Result, Tensor, ensure, located};

use crate::Batch;

/// Beyond this many cells from the origin, `f64` no longer tells each from the next.
const MOST_CELLS: f64 = (1u64 << 52) as f64;

/// What [`voxel_downsample`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Voxels {
    /// The mean of the points in each occupied cell, `[M, D]`, in the order of the cells' coordinates.
    pub points: Tensor,
    /// For each point of the input, the row of its cell, `[N]`. With `scatter_reduce`, these pool colours or features.
    pub cells: Tensor,
    /// How many points each cell has, `[M]`.
    pub counts: Tensor,
}

/// Replaces the points in each cube of a grid by their mean. The cubes have this `side`, and one has its corner at the origin.
///
/// It takes one cloud, `[N, D]`, of finite points, and runs only on the CPU. Empty cells cost nothing.
#[located]
pub fn voxel_downsample(points: &Tensor, side: f64) -> Result<Voxels> {
    let thin = || {
        ensure!(side > 0.0 && side.is_finite(), Argument, "the side must be positive and finite, got {side}");
        ensure!(points.rank() == 2, Shape, "the cloud must have the shape [N, D], got {}", points.shape());
        points.device().ensure_cpu()?;
        let cloud = Batch::from(points.clone()).check()?;
        cloud.ensure_finite("the input")?;
        let (wide, count, dimension) = (cloud.values.to_dtype(DType::F64)?, cloud.size, cloud.dimension);
        let keys = (&wide / side)?.floor()?;
        let is_near = keys.as_slice::<f64>()?.iter().all(|key| key.abs() < MOST_CELLS);
        ensure!(is_near, Limit, "a point must lie within 2⁵² cells of the origin, but the side is {side}");
        let keys = keys.to_dtype(DType::I64)?;
        let keys = keys.as_slice::<i64>()?;
        let key = |point: &u32| &keys[*point as usize * dimension..][..dimension];
        let (mut order, mut cells, mut occupied) = (Buffer::<u32>::dirty(count)?, Buffer::<i64>::dirty(count)?, 0);
        order.iter_mut().zip(0..).for_each(|(place, point)| *place = point);
        order.sort_unstable_by_key(key);
        for members in order.chunk_by(|a, b| key(a) == key(b)) {
            members.iter().for_each(|&point| cells[point as usize] = occupied as i64);
            occupied += 1;
        }
        let cells = Tensor::from_buffer(cells, [count])?;
        let counts =
            Tensor::zeros([occupied], DType::I64)?.index_add(0, &cells, &cells.scalar_like(1.0)?.expand([count])?)?;
        let sums = Tensor::zeros([occupied, dimension], DType::F64)?.index_add(0, &cells, &wide)?;
        let points = (sums / counts.to_dtype(DType::F64)?.unsqueeze(1))?.to_dtype(cloud.values.dtype())?;
        Ok(Voxels { points, cells, counts })
    };
    thin().context("voxel_downsample")
}
