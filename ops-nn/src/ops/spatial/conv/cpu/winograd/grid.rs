//! The squares that cover a result, and the transformed values of a batch of them.

use std::ops::Range;

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::transforms::{POINTS, SIDE, SPAN, Transform, transform};
use crate::ops::spatial::conv::cpu::pass::{Pass, line, padded};
use crate::ops::spatial::conv::cpu::patch::Stretch;
use crate::ops::spatial::images::{Images, row};

/// Squares in a batch: whole blocks of rows for the inner loops, few enough to stay in the second-level cache.
pub(super) const BATCH: usize = 24;

/// Squares that lie side by side.
#[derive(Clone, Copy, Debug)]
pub(super) struct Strip {
    pub sample: usize,
    /// The first pixel of the result.
    pub top: usize,
    pub left: usize,
    /// The rows and columns of the result that it covers. At the far edges they do not fill its squares.
    pub height: usize,
    pub width: usize,
    /// The place of the first square in its batch.
    pub first: usize,
    pub count: usize,
}

impl Strip {
    /// Each square's place in the batch, and the rows and columns of the result that it covers.
    pub(super) fn squares(self) -> impl Iterator<Item = (usize, [usize; 2])> {
        (0..self.count).map(move |index| (self.first + index, [self.height, SIDE.min(self.width - index * SIDE)]))
    }
}

/// The first `height` × `width` pixels of a square, in row-major order.
pub(super) fn pixels([height, width]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..height).flat_map(move |y| (0..width).map(move |x| [y, x]))
}

/// The squares of one plane of every sample, numbered in row-major order. All planes are cut alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub down: usize,
    pub across: usize,
    pub squares: usize,
    pub planes: usize,
    /// The height and width of a plane.
    sides: [usize; 2],
    /// The plane, row and column of the source that the first tap of the first result reads.
    pub origin: [isize; 3],
}

impl Grid {
    pub(super) fn new(pass: &Pass) -> Self {
        let ([samples, planes, height, width], [_, windows @ ..]) = (pass.result_lengths(), pass.windows);
        let origin = windows.map(|window| match pass.is_transposed {
            true => -window.source(0, window.kernel - 1),
            false => window.source(0, 0),
        });
        let (down, across) = (height.div_ceil(SIDE), width.div_ceil(SIDE));
        Self { down, across, squares: samples * down * across, planes, sides: [height, width], origin }
    }

    pub(super) fn batches(&self) -> usize {
        self.squares.div_ceil(BATCH)
    }

    pub(super) fn batch(&self, index: usize) -> Range<usize> {
        index * BATCH..self.squares.min((index + 1) * BATCH)
    }

    pub(super) fn strips(&self, squares: Range<usize>) -> impl Iterator<Item = Strip> {
        (squares.start / self.across..squares.end.div_ceil(self.across)).map(move |row| {
            let (start, end) = (squares.start.max(row * self.across), squares.end.min((row + 1) * self.across));
            let (top, left) = (row % self.down * SIDE, (start - row * self.across) * SIDE);
            let (first, count) = (start - squares.start, end - start);
            let (height, width) = (SIDE.min(self.sides[0] - top), (count * SIDE).min(self.sides[1] - left));
            Strip { sample: row / self.down, top, left, height, width, first, count }
        })
    }
}

/// The values at the points, for a batch of squares in each of a few planes: planes × squares × points × channels.
///
/// A plane's place is its number modulo their count, so a sweep through the depth transforms each just once.
pub(super) struct Points<T: Float> {
    pub values: Buffer<T>,
    /// From one point to the next.
    pub pitch: usize,
    /// From one square to the next. A spare cache line keeps them from all falling into one set of the cache.
    pub square_pitch: usize,
    planes: usize,
}

impl<T: Float> Points<T> {
    pub(super) fn new(planes: usize, channels: usize) -> Result<Self> {
        let pitch = padded::<T>(channels);
        let square_pitch = POINTS * pitch + line::<T>();
        Ok(Self { values: Buffer::dirty(planes * BATCH * square_pitch)?, pitch, square_pitch, planes })
    }

    /// Where a plane starts.
    pub(super) fn start(&self, plane: usize) -> usize {
        plane % self.planes * BATCH * self.square_pitch
    }

    /// Scratch for [`Points::fill`] with this many channels.
    pub(super) fn patch(channels: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(SPAN * (BATCH * SIDE + SPAN - SIDE) * padded::<T>(channels))
    }

    /// Transforms the `FROM` × `FROM` pixels of a plane that start at `offset` from each square. `inspect` is shown
    /// each strip's pixels while they are in the cache, as rows × columns × padded channels.
    pub(super) fn fill<M: Transform<FROM, SPAN>, const FROM: usize>(
        &mut self,
        source: Images<T>,
        plane: usize,
        strips: &[Strip],
        offset: [isize; 2],
        patch: &mut [T],
        mut inspect: impl FnMut(&Strip, &[T]),
    ) {
        let (pitch, (_, _, height, _, channels), start) = (self.pitch, source.dim(), self.start(plane));
        for strip in strips {
            let count = strip.count * SIDE + FROM - SIDE;
            let stretch = Stretch { first: strip.left as isize + offset[1], step: 1, count };
            for (out, y) in patch.chunks_mut(count * pitch).zip(strip.top..strip.top + FROM) {
                match y.checked_add_signed(offset[0]).filter(|&y| y < height) {
                    Some(y) => stretch.copy(row(source, [strip.sample, plane, y]), out, pitch),
                    None => out.fill(T::zero()),
                }
            }
            inspect(strip, &patch[..FROM * count * pitch]);
            let to =
                (&mut self.values[start + strip.first * self.square_pitch..], [self.square_pitch, SPAN * pitch, pitch]);
            transform::<M, T, FROM, SPAN>((patch, [SIDE * pitch, count * pitch, pitch]), to, strip.count, channels);
        }
    }
}
