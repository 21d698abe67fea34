//! The normals of the surface that a cloud was drawn from.

use autograd::Var;
use tensor_core::{Context, DType, Keep, Result, ensure, located};

use crate::{Batch, Distance, EmptySlots, group, knn};

/// For each point, the unit vector along which its `k` nearest spread least, in the clouds' shape. It needs the feature `linalg`.
///
/// As in PyTorch3D, the point is one of the `k`, and the vector points to the side on which most of them lie: into a convex shape.
/// Padding gets 0. Each cloud needs `k` finite points or more. It runs only on the CPU.
#[located]
pub fn estimate_normals<'t>(clouds: impl Into<Batch<Var<'t>>>, k: usize) -> Result<Var<'t>> {
    let estimate = |batch: Batch<Var<'t>>| {
        let (points, clouds) = batch.clone().check()?;
        let (dimension, fewest) = (clouds.dimension, clouds.lengths.iter().copied().min().unwrap_or(k));
        ensure!(
            (dimension..=fewest).contains(&k),
            Argument,
            "k must be from {dimension} to the {fewest} points of the smallest cloud, got {k}"
        );
        points.device().ensure_cpu()?;
        clouds.ensure_finite("the input")?;
        let indices = knn(batch.clone(), batch, k, Distance::Squared)?.indices;
        let offsets = group(points.clone(), points, &indices, EmptySlots::Zero)?;
        let ways = offsets.value().clone();
        let centred = (&offsets - offsets.clone().mean_over(Keep(-2)))?;
        let (_, axes) = centred.clone().transpose(-1, -2)?.matmul(centred)?.eigh()?;
        let normals = axes.select(-1, 0)?;
        let ahead = ways.matmul(&normals.value().unsqueeze(-1)?)?.greater(0)?.to_dtype(DType::I64)?.sum_over(-2)?;
        normals
            .clone()
            .keep_where(&ahead.greater_equal(k.div_ceil(2) as f64)?, -normals)?
            .keep_where(&clouds.mask()?, 0.0)
    };
    let batch = clouds.into();
    batch.points().tape().with_mixed_precision(false, || estimate(batch)).context("estimate_normals")
}
