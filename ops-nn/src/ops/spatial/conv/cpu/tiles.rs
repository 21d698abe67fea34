//! Cutting a result into boxes that follow each other in memory.

use std::ops::Range;

use super::pass::{AXES, Pass, even_part};
use crate::ops::spatial::window::Window;

/// A tile's patch should leave most of the second-level cache to the weights.
const PATCH_BYTES: usize = 384 << 10;
/// The most pixels in a tile, which bounds its lists.
const MOST_PIXELS: usize = 1024;
/// With fewer pixels, a tile would spend its time fetching weights.
const FEWEST_PIXELS: usize = 32;
/// A small result is still cut into this many tiles, if each then has `JOB_WORK` multiplications.
const FEWEST_TILES: usize = 8;
const JOB_WORK: usize = 1 << 21;

/// The samples, planes, rows and columns of one tile.
pub(super) type Tile = [Range<usize>; AXES];

pub(super) fn pixels(tile: &Tile) -> usize {
    tile.iter().map(Range::len).product()
}

/// Tiles that are some whole samples, some planes of one, some rows of a plane, or part of a row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiles {
    lengths: [usize; AXES],
    extent: [usize; AXES],
}

impl Tiles {
    /// The largest tiles that keep the limits, if a pixel of a patch takes `pixel_bytes`.
    pub(super) fn new(pass: &Pass, pixel_bytes: usize) -> Self {
        let (lengths, pixel_work) = (pass.result_lengths(), pass.taps() * pass.groups * pass.inputs * pass.outputs);
        let share = lengths.iter().product::<usize>().div_ceil(FEWEST_TILES);
        let mut most = share.max(JOB_WORK / pixel_work).clamp(FEWEST_PIXELS, MOST_PIXELS);
        loop {
            let tiles = Self::with_at_most(most, lengths);
            if most <= FEWEST_PIXELS || tiles.patch_pixels(pass) * pixel_bytes <= PATCH_BYTES {
                return tiles;
            }
            most = most * 3 / 4;
        }
    }

    fn with_at_most(mut pixels: usize, lengths: [usize; AXES]) -> Self {
        let mut extent = [1; AXES];
        for axis in (0..AXES).rev() {
            extent[axis] = even_part(lengths[axis], pixels);
            pixels /= lengths[axis];
        }
        Self { lengths, extent }
    }

    pub(super) fn count(&self) -> usize {
        (0..AXES).map(|axis| self.lengths[axis].div_ceil(self.extent[axis])).product()
    }

    /// The pixels of the largest tile.
    pub(super) fn pixels(&self) -> usize {
        self.extent.iter().product()
    }

    /// A bound on the pixels of any tile's patch.
    pub(super) fn patch_pixels(&self, pass: &Pass) -> usize {
        (0..AXES).map(|axis| most_cells(&pass.windows[axis], pass.is_transposed, self.extent[axis])).product()
    }

    pub(super) fn get(&self, mut index: usize) -> Tile {
        let mut tile = Tile::default();
        for axis in (0..AXES).rev() {
            let (length, extent) = (self.lengths[axis], self.extent[axis]);
            let start = index % length.div_ceil(extent) * extent;
            tile[axis] = start..length.min(start + extent);
            index /= length.div_ceil(extent);
        }
        tile
    }

    /// Each tile with its part of a result whose `channels` are last.
    pub(super) fn split<T>(
        self,
        mut result: &mut [T],
        channels: usize,
    ) -> impl ExactSizeIterator<Item = (Tile, &mut [T])> {
        (0..self.count()).map(move |index| {
            let tile = self.get(index);
            let part = result.split_off_mut(..pixels(&tile) * channels).expect("the tiles cover the result");
            (tile, part)
        })
    }
}

/// A bound on the cells of the source that `results` neighbouring results read along one axis.
fn most_cells(window: &Window, is_transposed: bool, results: usize) -> usize {
    let Window { kernel, stride, .. } = *window;
    if is_transposed {
        ((results + window.span() - 2) / stride + 1).min(kernel * results.div_ceil(stride))
    } else {
        ((results - 1) * stride + window.span()).min(kernel * results)
    }
}
