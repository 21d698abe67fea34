//! Measuring the [dynamic range](super::outliers) of squares, while their pixels are in the cache.

use std::array;
use std::ops::Range;

use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, with_simd};

use super::grid::{BATCH, Strip, pixels};
use super::outliers::DynamicRange;
use super::transforms::{SIDE, SPAN};
use crate::ops::spatial::conv::cpu::pass::padded;
use crate::ops::spatial::conv::cpu::product::Panel;

/// A kernel has three planes at most, and a power of two spares a division.
const PLANES: usize = 4;

/// The magnitude of each pixel's window, in rows. It may be too small, but is 0 only if the window holds only zeros.
pub(super) type Windows<T> = [[T; SIDE]; SIDE];

/// The magnitudes of a batch of squares, in each of the last [`PLANES`] planes.
pub(super) struct Magnitudes<T: Float> {
    /// The floor and the peak of each square.
    ranges: Buffer<[T; 2]>,
    windows: Buffer<Windows<T>>,
    /// What each channel is multiplied by. The padding has zeros.
    factors: Buffer<T>,
}

impl<T: Float> Magnitudes<T> {
    pub(super) fn new(channels: usize) -> Result<Self> {
        let (ranges, windows) = (Buffer::zeroed(PLANES * BATCH)?, Buffer::zeroed(PLANES * BATCH)?);
        Ok(Self { ranges, windows, factors: Buffer::zeroed(padded::<T>(channels))? })
    }

    /// Counts the first `channels` alike.
    pub(super) fn weigh_equally(&mut self, channels: usize) {
        self.factors[..channels].fill(T::one());
        self.factors[channels..].fill(T::zero());
    }

    /// Counts each channel by its [largest weight](largest_weights), so that one in other units hides no outlier.
    pub(super) fn weigh_by(&mut self, factors: &[T]) {
        self.factors[..factors.len()].copy_from_slice(factors);
    }

    /// Measures a strip of a source.
    ///
    /// Each window holds one of the four 2 × 2 blocks in the middle of its square. These nearly always show that the
    /// square is even, and then its windows need not be measured.
    pub(super) fn measure_source(&mut self, plane: usize, strip: &Strip, patch: &[T]) {
        with_simd!(simd => self.measure_source_with(simd, plane, strip, patch));
    }

    #[inline(always)]
    fn measure_source_with<S: Simd>(&mut self, simd: S, plane: usize, strip: &Strip, patch: &[T]) {
        let patch = Pixels::<T, SPAN>::new(patch, &self.factors);
        // A square's last two columns are the next one's first.
        let (mut x0, mut x1) = (patch.halves(simd, 0), patch.halves(simd, 1));
        for (square, extent) in strip.squares() {
            let (left, slot) = ((square - strip.first) * SIDE, slot(plane, square));
            let (x2, x3) = (patch.halves(simd, left + 2), patch.halves(simd, left + 3));
            let (x4, x5) = (patch.halves(simd, left + 4), patch.halves(simd, left + 5));
            let peak = x0[2].max(x1[2]).max(x2[2].max(x3[2])).max(x4[2].max(x5[2])).reduce_max();
            let [a, b, c, d] = blocks::<S, T>([x1, x2, x3, x4]);
            let mut floor = smaller(smaller(a, b), smaller(c, d));
            if (DynamicRange { floor, peak }).is_even() {
                self.windows[slot] = [[floor; SIDE]; SIDE];
            } else {
                self.windows[slot] = patch.windows(simd, left);
                floor = pixels(extent).map(|[y, x]| self.windows[slot][y][x]).fold(peak, smaller);
            }
            self.ranges[slot] = [floor, peak];
            (x0, x1) = (x4, x5);
        }
    }

    /// Measures a strip of a cotangent. It has no windows, and single pixels are too often near zero, so its 2 × 2 blocks
    /// stand in for them.
    pub(super) fn measure_cotangent(&mut self, plane: usize, strip: &Strip, patch: &[T]) {
        with_simd!(simd => self.measure_cotangent_with(simd, plane, strip, patch));
    }

    #[inline(always)]
    fn measure_cotangent_with<S: Simd>(&mut self, simd: S, plane: usize, strip: &Strip, patch: &[T]) {
        let patch = Pixels::<T, SIDE>::new(patch, &self.factors);
        for (square, [height, width]) in strip.squares() {
            let left = (square - strip.first) * SIDE;
            let (x0, x1) = (patch.halves(simd, left), patch.halves(simd, left + 1));
            let (x2, x3) = (patch.halves(simd, left + 2), patch.halves(simd, left + 3));
            let [a, b, c, d] = blocks::<S, T>([x0, x1, x2, x3]);
            let [top, bottom] = if width > 2 { [smaller(a, b), smaller(c, d)] } else { [a, c] };
            let floor = if height > 2 { smaller(top, bottom) } else { top };
            self.ranges[slot(plane, square)] = [floor, larger(larger(a, b), larger(c, d))];
        }
    }

    /// The range of a square whose windows go through these planes.
    #[inline(always)]
    pub(super) fn range(&self, planes: Range<usize>, square: usize) -> DynamicRange<T> {
        let [floor, peak] = planes.map(|plane| self.ranges[slot(plane, square)]).fold([T::zero(); 2], larger_each);
        DynamicRange { floor, peak }
    }

    /// The windows of a square of a source, through these planes.
    pub(super) fn windows(&self, planes: Range<usize>, square: usize) -> Windows<T> {
        let combine = |a: Windows<T>, b: Windows<T>| array::from_fn(|y| larger_each(a[y], b[y]));
        planes.map(|plane| self.windows[slot(plane, square)]).fold([[T::zero(); SIDE]; SIDE], combine)
    }
}

#[inline(always)]
fn slot(plane: usize, square: usize) -> usize {
    plane % PLANES * BATCH + square
}

/// For each of `inputs` channels, the largest magnitude of its weights in a panel.
pub(super) fn largest_weights<T: Float>(weights: Panel<T>, inputs: usize) -> Result<Buffer<T>> {
    #[inline(always)]
    fn run<S: Simd, T: Float>(simd: S, weights: Panel<T>, largest: &mut [T]) {
        let tap_len = largest.len() * weights.pitch;
        for (input, largest) in largest.iter_mut().enumerate() {
            let mut lanes = T::Native::<S>::splat(simd, T::zero());
            for tap in weights.values.chunks_exact(tap_len) {
                for values in tap[input * weights.pitch..][..weights.pitch].chunks_exact(T::Native::<S>::LEN) {
                    lanes = lanes.max(T::Native::<S>::from_slice(simd, values).abs());
                }
            }
            *largest = lanes.reduce_max();
        }
    }
    let mut largest = Buffer::dirty(inputs)?;
    with_simd!(simd => run(simd, weights, &mut largest));
    Ok(largest)
}

/// The pixels of a strip: rows × columns × padded channels.
struct Pixels<'a, T, const ROWS: usize> {
    rows: [&'a [T]; ROWS],
    factors: &'a [T],
}

impl<'a, T: Float, const ROWS: usize> Pixels<'a, T, ROWS> {
    #[inline(always)]
    fn new(patch: &'a [T], factors: &'a [T]) -> Self {
        let row_len = patch.len() / ROWS;
        Self { rows: array::from_fn(|y| &patch[y * row_len..][..row_len]), factors }
    }

    /// One vector of channels of each pixel in a column, without signs.
    #[inline(always)]
    fn column<S: Simd>(&self, simd: S, x: usize, channel: usize) -> [T::Native<S>; ROWS] {
        let (start, mut column) = (x * self.factors.len() + channel, [T::Native::<S>::splat(simd, T::zero()); ROWS]);
        for (pixel, row) in column.iter_mut().zip(&self.rows) {
            *pixel =
                T::Native::<S>::from_slice(simd, &row[..self.rows[0].len()][start..start + T::Native::<S>::LEN]).abs();
        }
        column
    }

    /// The magnitudes of the upper and the lower half of a column's middle four pixels, and of all its pixels. Each is the
    /// largest lane of its vector.
    #[inline(always)]
    fn halves<S: Simd>(&self, simd: S, x: usize) -> [T::Native<S>; 3] {
        let (lanes, top) = (T::Native::<S>::LEN, (ROWS - SIDE) / 2);
        let mut largest = [T::Native::<S>::splat(simd, T::zero()); 3];
        for (index, factors) in self.factors.chunks_exact(lanes).enumerate() {
            let (factors, column) = (T::Native::<S>::from_slice(simd, factors), self.column(simd, x, index * lanes));
            largest[0] = largest[0].max(column[top].max(column[top + 1]) * factors);
            largest[1] = largest[1].max(column[top + 2].max(column[top + 3]) * factors);
            largest[2] = largest[2].max(column[0].max(column[ROWS - 1]) * factors);
        }
        [largest[0], largest[1], largest[2].max(largest[0].max(largest[1]))]
    }
}

/// The magnitudes of the 2 × 2 blocks in the [halves](Pixels::halves) of four columns, in rows.
#[inline(always)]
fn blocks<S: Simd, T: Float>([a, b, c, d]: [[T::Native<S>; 3]; 4]) -> [T; 4] {
    reduce::<S, T>([a[0].max(b[0]), c[0].max(d[0]), a[1].max(b[1]), c[1].max(d[1])])
}

impl<T: Float> Pixels<'_, T, SPAN> {
    /// The magnitudes of the windows in the square that starts at `left`.
    #[inline(always)]
    fn windows<S: Simd>(&self, simd: S, left: usize) -> Windows<T> {
        let (lanes, mut columns) = (T::Native::<S>::LEN, [[T::zero(); SIDE]; SPAN]);
        for (x, runs) in columns.iter_mut().enumerate() {
            let mut largest = [T::Native::<S>::splat(simd, T::zero()); SIDE];
            for (index, factors) in self.factors.chunks_exact(lanes).enumerate() {
                let (factors, column) =
                    (T::Native::<S>::from_slice(simd, factors), self.column(simd, left + x, index * lanes));
                for y in 0..SIDE {
                    largest[y] = largest[y].max(column[y].max(column[y + 1]).max(column[y + 2]) * factors);
                }
            }
            *runs = reduce::<S, T>(largest);
        }
        array::from_fn(|y| array::from_fn(|x| larger(larger(columns[x][y], columns[x + 1][y]), columns[x + 2][y])))
    }
}

/// The largest lane of each vector. Interleaving them first shares the work among the four.
#[inline(always)]
fn reduce<S: Simd, T: Float>([a, b, c, d]: [T::Native<S>; 4]) -> [T; 4] {
    if T::Native::<S>::LEN < 4 {
        return [a.reduce_max(), b.reduce_max(), c.reduce_max(), d.reduce_max()];
    }
    let (ac, bd) = (a.interleave(c), b.interleave(d));
    let (low, high) = ac.0.max(ac.1).interleave(bd.0.max(bd.1));
    let abcd = low.max(high);
    let groups = abcd.as_slice().as_chunks::<4>().0;
    groups[1..].iter().copied().fold(groups[0], larger_each)
}

#[inline(always)]
fn larger<T: Float>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

#[inline(always)]
fn larger_each<T: Float, const N: usize>(a: [T; N], b: [T; N]) -> [T; N] {
    array::from_fn(|index| larger(a[index], b[index]))
}

#[inline(always)]
fn smaller<T: Float>(a: T, b: T) -> T {
    if a < b { a } else { b }
}
