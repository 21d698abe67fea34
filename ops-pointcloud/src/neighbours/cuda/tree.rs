//! The trees of boxes that `tree.cu` builds and searches.

use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Order, Result, Tensor};

use super::Found;
use crate::device::{DevicePairs, POINTS, SCAN_THREADS, SCAN_WARPS, SPACES, WARP};

cuda::program! {
    static TREE: cuda::FLOATS = [SPACES[1], POINTS, include_str!("search.cu"), include_str!("tree.cu")];
}

/// As in `tree.cu`.
const LEVELS: u32 = 5;
/// In smaller clouds, few tiles could be left out.
const FEWEST_POINTS: usize = 2048;
/// Sorting takes many small launches. It pays if brute force would take over this share of a launch's allowance.
const SHARE: usize = 256;

/// One side's clouds.
pub(super) struct Tree {
    /// The points along the curve, `[B, N]`.
    order: Tensor,
    boxes: Tensor,
}

impl Tree {
    /// The trees of both sides, unless brute force is quicker.
    pub(super) fn both(pairs: &DevicePairs) -> Result<Option<[Self; 2]>> {
        let ([multiprocessors, allowed], [x, y]) = (pairs.allowance(pairs.values[0].dtype())?, pairs.sizes);
        let is_long = pairs.count.saturating_mul(x * y) > multiprocessors * allowed / SHARE;
        let pays = pairs.is_in_space() && x.min(y) >= FEWEST_POINTS && is_long;
        pays.then(|| Ok([Self::new(pairs, 0)?, Self::new(pairs, 1)?])).transpose()
    }

    fn new(pairs: &DevicePairs, side: usize) -> Result<Self> {
        let (like, rows) = (&pairs.values[0], pairs.count * pairs.sizes[side]);
        let counts = (0..LEVELS).map(|level| pairs.count * pairs.sizes[side].div_ceil(WARP.pow(level + 1)));
        let words = (6 * like.dtype().size()) / size_of::<i64>() + 1;
        let mut boxes = pairs.dirty([counts.clone().sum(), words], DType::I64)?;
        let bound = |boxes: &mut Tensor, order: Option<&Tensor>| {
            counts.clone().enumerate().try_for_each(|(level, count)| {
                pairs.launch(
                    TREE.kernel("bound", like)?,
                    Grid::cover(count * WARP),
                    (&mut *boxes, order, side, level, count),
                )
            })
        };
        bound(&mut boxes, None)?;
        let mut places = pairs.dirty([pairs.count, pairs.sizes[side]], DType::I64)?;
        pairs.launch(TREE.kernel("place_on_curve", like)?, Grid::cover(rows), (&mut places, &boxes, side, rows))?;
        let order = places.sort(1, Order::Ascending)?.1.contiguous()?;
        bound(&mut boxes, Some(&order))?;
        Ok(Self { order, boxes })
    }

    /// Finds the nearest point for each query of `side`.
    pub(super) fn search(
        both: &[Self; 2],
        pairs: &DevicePairs,
        flaws: &Tensor,
        side: usize,
        found: &mut Found,
    ) -> Result<()> {
        let (queries, targets, like) = (&both[side], &both[1 - side], &pairs.values[0]);
        let tiles = pairs.count * pairs.sizes[side].div_ceil(WARP);
        // If all targets are about as near, none can be left out.
        for (part, blocks) in
            pairs.parts(tiles.div_ceil(SCAN_WARPS), SCAN_THREADS * pairs.sizes[1 - side], like.dtype())?
        {
            let (distances, indices) = (&mut found.distances, &mut found.chosen.indices);
            let arguments = (
                distances,
                indices,
                flaws,
                &queries.order,
                &queries.boxes,
                &targets.order,
                &targets.boxes,
                side,
                tiles,
            );
            part.launch(TREE.kernel("nearest_in_tree", like)?, Grid::new(blocks, SCAN_THREADS), arguments)?;
        }
        Ok(())
    }
}
