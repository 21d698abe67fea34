//! Sorting.

use crate::cuda::launch::{BLOCK, WARP};
use crate::cuda::{self, Grid};
use crate::{DType, Order, Result, Tensor};

cuda::program! {
    static SORT: cuda::ELEMENTS = [include_str!("sort.cu")];
}

/// As in `sort.cu`.
const TILE: usize = 1024;

/// The indices of the first `k` elements along `axis` in this order.
pub(crate) fn ranking(x: &Tensor, axis: usize, k: usize, order: Order) -> Result<Tensor> {
    let (lines, length) = (x.move_axis(axis, -1)?, x.shape()[axis]);
    let padded = length.next_power_of_two();
    let shape = lines.shape().replace_axis(x.rank() - 1, &[padded]);
    let (mut keys, mut indices) =
        (cuda::dirty(&shape, DType::I64, x.device())?, cuda::dirty(&shape, DType::I64, x.device())?);
    let count = keys.len();
    let arguments = (&mut keys, &mut indices, &lines, count, padded, length, order == Order::Descending);
    SORT.kernel("make_pairs", x)?.launch(Grid::cover(count), arguments)?;

    let (near, far) = (SORT.kernel("merge_near", x)?, SORT.kernel("merge_far", x)?);
    let tiles = Grid::new(count.div_ceil(TILE), (count / 2).clamp(1, BLOCK).next_multiple_of(WARP));
    near.launch(tiles, (&mut keys, &mut indices, count, 2, padded.min(TILE)))?;
    for size in (TILE.ilog2() + 1..=padded.ilog2()).map(|bits| 1usize << bits) {
        for distance in (TILE.ilog2()..size.ilog2()).rev().map(|bits| 1usize << bits) {
            far.launch(Grid::cover(count / 2), (&mut keys, &mut indices, count, size, distance))?;
        }
        near.launch(tiles, (&mut keys, &mut indices, count, size, size))?;
    }
    drop(keys);
    let first = if k == padded { indices } else { indices.narrow(-1, ..k)?.copy()? };
    first.device_storage()?.set_largest_index(length.saturating_sub(1) as u64);
    first.move_axis(-1, axis)
}
