//! The inner loops for channels that are convolved alone, where a vector of the patch meets a vector of weights.
//!
//! They take the arguments of their namesakes in [`product`](super::product), with a run of length 1 for each tap. No
//! value is used twice, so a block is as wide as it can be: several vectors then share one address and one check of it.

use tensor_core::cpu::simd::{Arithmetic, Vector};
use tensor_core::{Float, with_arithmetic};

use super::product::{Factors, Panel, Place, Run, load, store_block};

/// Calls a block function for all columns. Each block has enough independent sums to hide the latency of a multiply-add.
macro_rules! in_blocks {
    ($block:ident($simd:ident, $out:ident, $factors:ident $(, $more:ident)?)) => {{
        let mut left = 0;
        while left < $factors.panel.columns {
            left += match ($factors.panel.columns - left).div_ceil(lanes::<_, T>($simd)) {
                1 => $block::<_, T, 4, 1>($simd, $out, $factors, left $(, $more)?),
                2 | 3 => $block::<_, T, 3, 2>($simd, $out, $factors, left $(, $more)?),
                _ => $block::<_, T, 3, 4>($simd, $out, $factors, left $(, $more)?),
            };
        }
    }};
}

/// For each place, `out[place.output + j] = bias[j] + Σ patch[place.input + tap.input + j] · weights[tap.row][j]`.
pub(super) fn multiply<T: Float>(
    out: &mut [T],
    places: &[Place],
    patch: &[T],
    taps: &[Run],
    weights: Panel<T>,
    bias: &[T],
) {
    let factors = Factors { places, patch, runs: taps, panel: weights };
    with_arithmetic!(simd => in_blocks!(multiply_columns(simd, out, factors, bias)));
}

/// For each tap, `sums[tap.row][j] += Σ patch[place.input + tap.input + j] · cotangents[place.output + j]`.
pub(super) fn correlate<T: Float>(sums: &mut [T], places: &[Place], patch: &[T], taps: &[Run], cotangents: Panel<T>) {
    let factors = Factors { places, patch, runs: taps, panel: cotangents };
    with_arithmetic!(simd => in_blocks!(correlate_columns(simd, sums, factors)));
}

#[inline(always)]
fn lanes<S: Arithmetic, T: Float>(_: S) -> usize {
    S::Vector::<T>::LEN
}

/// [`multiply`] for `VECTORS` vectors from column `left` on. It gives the number of columns that they cover.
#[inline(always)]
fn multiply_columns<S: Arithmetic, T: Float, const PLACES: usize, const VECTORS: usize>(
    simd: S,
    out: &mut [T],
    Factors { places, patch, runs: taps, panel }: Factors<T>,
    left: usize,
    bias: &[T],
) -> usize {
    let width = (VECTORS * lanes::<S, T>(simd)).min(panel.columns - left);
    for places in places.chunks(PLACES) {
        // A short last block repeats its last place, and the repeats are not stored.
        let starts = std::array::from_fn(|i| places[i.min(places.len() - 1)].input + left);
        let mut sums = [load(simd, &bias[left..]); PLACES];
        for tap in taps {
            let weights = &panel.values[tap.row * panel.pitch + left..];
            add_products::<S, T, PLACES, VECTORS>(simd, &mut sums, patch, starts, tap.input, weights);
        }
        store_block(simd, sums, out, |i| places[i].output + left, [places.len(), width], false);
    }
    width
}

/// [`correlate`] for `VECTORS` vectors from column `left` on. It gives the number of columns that they cover.
#[inline(always)]
fn correlate_columns<S: Arithmetic, T: Float, const TAPS: usize, const VECTORS: usize>(
    simd: S,
    out: &mut [T],
    Factors { places, patch, runs: taps, panel }: Factors<T>,
    left: usize,
) -> usize {
    let width = VECTORS * lanes::<S, T>(simd);
    for taps in taps.chunks(TAPS) {
        let starts = std::array::from_fn(|i| taps[i.min(taps.len() - 1)].input + left);
        let mut sums = [[S::Vector::<T>::splat(simd, T::zero()); VECTORS]; TAPS];
        for place in places {
            let cotangents = &panel.values[place.output + left..];
            add_products::<S, T, TAPS, VECTORS>(simd, &mut sums, patch, starts, place.input, cotangents);
        }
        store_block(simd, sums, out, |i| taps[i].row * panel.pitch + left, [taps.len(), width], true);
    }
    width
}

/// `sums[i][j] += patch[starts[i] + shift + j] · factors[j]`.
#[inline(always)]
fn add_products<S: Arithmetic, T: Float, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::Vector<T>; VECTORS]; ROWS],
    patch: &[T],
    starts: [usize; ROWS],
    shift: usize,
    factors: &[T],
) {
    let factors = load::<S, T, VECTORS>(simd, factors);
    for i in 0..ROWS {
        let values = load::<S, T, VECTORS>(simd, &patch[starts[i] + shift..]);
        for v in 0..VECTORS {
            sums[i][v] = values[v].mul_add(factors[v], sums[i][v]);
        }
    }
}
