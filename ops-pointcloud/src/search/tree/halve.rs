//! Moving the points of a node that lie lowest along an axis to its first child, a vector at a time.
//!
//! Counting the values below a bound is so much cheaper than moving them that the cut is found by counts alone. Then each column
//! moves once.

use tensor_core::Result;
use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;

use crate::search::Coordinate;
use crate::search::packet::Vector;
use crate::search::row::{LEAF, Row};

/// Interpolation finds the cut of ordinary points in fewer guesses. Equal or far points defeat it.
const MOST_GUESSES: usize = 10;
/// One point in this many may go to the wrong side of the cut. That hardly widens a box.
const POINTS_PER_STRAY: usize = 32;

type Mask<S, T> = <Vector<S, T> as SimdBase<S>>::Mask;

pub(super) struct Scratch<T: Coordinate> {
    /// The second child's columns, and room for a vector that hangs over.
    values: Buffer<T>,
    /// For each leaf, the lanes that go to the first child.
    choices: Buffer<u16>,
}

impl<T: Coordinate> Scratch<T> {
    pub(super) fn new(leaf_count: usize, columns: usize) -> Result<Self> {
        Ok(Self {
            values: Buffer::dirty((leaf_count.div_ceil(2) * columns + 1) * LEAF)?,
            choices: Buffer::dirty(leaf_count)?,
        })
    }
}

/// Turns the columns of `len` points into those of the `count` lowest along `axis`, and those of the rest. Of equal points, the
/// earlier ones count as lower. `extremes` are those of the axis.
#[inline(always)]
pub(super) fn halve<S: Simd, T: Coordinate>(
    simd: S,
    rows: &mut [Row<T>],
    [len, count]: [usize; 2],
    axis: usize,
    extremes: [T; 2],
    Scratch { values: seconds, choices }: &mut Scratch<T>,
) {
    let (lanes, leaf_count) = (Vector::<S, T>::LEN, len.div_ceil(LEAF));
    let (column, choices) = (&rows[axis * leaf_count..][..leaf_count], &mut choices[..leaf_count]);
    let ([low, high], below) = find_cut(simd, column, [len, count], extremes, seconds);
    let mut wanted = count - below;
    for (row, choice) in column.iter().zip(&mut *choices) {
        let (lower, mut band) = (bits(simd, row, low, false), bits(simd, row, high, true));
        band &= !lower;
        let mut left_out = band;
        if band.count_ones() as usize <= wanted {
            (left_out, wanted) = (0, wanted - band.count_ones() as usize);
        } else {
            (0..std::mem::take(&mut wanted)).for_each(|_| left_out &= left_out - 1);
        }
        *choice = lower | (band & !left_out);
    }

    // The first child's values never get ahead of those that are read.
    let (values, mut first_end, mut second_end) = (rows.as_flattened_mut(), 0, 0);
    for column in (0..values.len()).step_by(leaf_count * LEAF) {
        for (leaf, &choice) in choices.iter().enumerate() {
            for lane in (0..LEAF).step_by(lanes) {
                let vector = Vector::<S, T>::from_slice(simd, &values[column + leaf * LEAF + lane..][..lanes]);
                let chosen = u64::from(choice >> lane) & ((1 << lanes) - 1);
                let mask = Mask::<S, T>::from_bitmask(simd, chosen);
                vector.compress(mask).store_slice(&mut values[first_end..][..lanes]);
                vector.compress(!mask).store_slice(&mut seconds[second_end..][..lanes]);
                first_end += chosen.count_ones() as usize;
                second_end += lanes - chosen.count_ones() as usize;
            }
        }
    }
    values[first_end..].copy_from_slice(&seconds[..second_end]);
}

/// A narrow band of values that holds the cut, and the number of values below it.
#[inline(always)]
fn find_cut<S: Simd, T: Coordinate>(
    simd: S,
    column: &[Row<T>],
    [len, count]: [usize; 2],
    [mut low, mut high]: [T; 2],
    scratch: &mut [T],
) -> ([T; 2], usize) {
    // So many values are below `low`, and at least so many are not above `high`.
    let (mut below, mut within) = (0, len);
    for _ in 0..MOST_GUESSES {
        let guess = low + (high - low) * T::from_f64((count - below) as f64 / (within - below) as f64);
        if !(low <= guess && guess <= high) {
            break;
        }
        let mut found = 0;
        for row in column {
            found += bits(simd, row, guess, false).count_ones() as usize;
        }
        (low, below, high, within) =
            if found <= count { (guess, found, high, within) } else { (low, below, guess, found) };
        if below == count || within - below <= 1 + len / POINTS_PER_STRAY {
            return ([low, high], below);
        }
    }
    let values = &mut scratch[..len];
    values.copy_from_slice(&column.as_flattened()[..len]);
    let (lower, &mut cut, _) = values.select_nth_unstable_by(count, |a, b| a.as_f64().total_cmp(&b.as_f64()));
    ([cut, cut], lower.iter().filter(|&&value| value < cut).count())
}

/// The lanes whose values are below a bound, or also equal to it.
#[inline(always)]
fn bits<S: Simd, T: Coordinate>(simd: S, row: &Row<T>, bound: T, or_equal: bool) -> u16 {
    let mut bits = 0;
    for (index, values) in row.chunks_exact(Vector::<S, T>::LEN).enumerate() {
        let values = Vector::<S, T>::from_slice(simd, values);
        let mask = if or_equal { values.simd_le(bound) } else { values.simd_lt(bound) };
        bits |= mask.to_bitmask() << (index * Vector::<S, T>::LEN);
    }
    bits as u16
}
