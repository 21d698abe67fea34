//! Pooling to given sides. Along an axis of n cells, output j of m has the cells from ⌊j·n/m⌋ up to ⌈(j + 1)·n/m⌉.

use autograd::{Layer, Var};
use tensor_core::{Context, DType, Result, Tensor, located};

use super::MaxPool;
use crate::ops::spatial::images::spatial_sides;
use crate::ops::spatial::window::{AXES, Sides};
use crate::{Interpolation, Upsample};

/// The means of windows that give the spatial axes these lengths: PyTorch's `adaptive_avg_pool1d` to `adaptive_avg_pool3d`.
#[located]
pub fn adaptive_avg_pool(x: Var<'_>, size: impl Into<Sides>) -> Result<Var<'_>> {
    Upsample::to(size, Interpolation::Area).forward(x).context("adaptive_avg_pool")
}

/// The maxima of the windows of [`adaptive_avg_pool`]. NaN wins, and of equal values the first gets the gradient.
#[located]
pub fn adaptive_max_pool(x: Var<'_>, size: impl Into<Sides>) -> Result<Var<'_>> {
    let size = size.into();
    let pool = || {
        spatial_sides(x.shape())?;
        let (sides, rank) = (&x.shape()[2..], x.rank() - 2);
        let size = &size.resolve_unlimited("size", rank, 1)?[AXES - rank..];
        if sides.iter().zip(size).all(|(side, size)| side.is_multiple_of(*size)) {
            let kernel: Vec<usize> = sides.iter().zip(size).map(|(side, size)| side / size).collect();
            return MaxPool::new(&kernel[..]).forward(x);
        }
        let winners = winners(x.value().clone(), size)?;
        x.flatten(2, -1)?.gather(2, &winners.flatten(2, -1)?)?.reshape(winners.shape())
    };
    pool().context("adaptive_max_pool")
}

/// The row-major place of each window's maximum. Taking the last axis first makes that the first of its equals.
fn winners(mut values: Tensor, size: &[usize]) -> Result<Tensor> {
    let (mut places, mut pitch) = (Tensor::zeros_on([], DType::I64, values.device())?, 1);
    for (axis, &outputs) in (2..values.rank()).zip(size).rev() {
        let (n, m) = (values.shape()[axis] as u128, outputs as u128);
        // A shorter window repeats its last cell.
        let taps = n.div_ceil(m) + 1;
        let cells = Tensor::from_fn([outputs, taps as usize], |index| {
            let (j, tap) = (index as u128 / taps, index as u128 % taps);
            (j * n / m + tap).min(((j + 1) * n).div_ceil(m) - 1) as i64
        })?;
        let cells = cells.to_device(values.device())?;
        let (best, tap) = values.index_select(axis, &cells)?.max_with_indices(axis + 1)?;
        let starts = (axis + 1..values.rank()).try_fold(cells.select(1, 0)?, |starts, _| starts.unsqueeze(-1))?;
        let chosen = (tap + starts)?;
        places = (places.expand(values.shape())?.gather(axis, &chosen)? + chosen * pitch as f64)?;
        (values, pitch) = (best, pitch * n);
    }
    Ok(places)
}
