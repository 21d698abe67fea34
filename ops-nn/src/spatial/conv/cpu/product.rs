//! The inner loops: matrix products whose left factor is scattered over a patch.
//!
//! Both keep six rows of up to four vectors of sums in registers. Each value of the patch is broadcast and meets a
//! whole row of the right factor, whose vectors are loaded once for all six.

use std::array;

use tensor_core::cpu::simd::prelude::*;
use tensor_core::cpu::simd::registers;
use tensor_core::{Float, with_simd};

/// Rows of sums in registers.
pub(super) const ROWS: usize = 6;

/// Where one pixel's values start in the patch, and in the result or its cotangent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub input: usize,
    pub output: usize,
}

/// Neighbouring values of the patch, counted from a [`Place`], that go with neighbouring rows of the weights.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub input: usize,
    pub row: usize,
    pub len: usize,
}

/// Joins runs that follow each other, as the taps of a row do. With few channels, they would be too short alone.
pub(super) fn join(runs: &mut Vec<Run>) {
    runs.dedup_by(|next, run| {
        let follows = (next.input, next.row) == (run.input + run.len, run.row + run.len);
        run.len += if follows { next.len } else { 0 };
        follows
    });
}

/// Rows of `columns` values that start `pitch` apart, and are padded to whole vectors.
#[derive(Clone, Copy, Debug)]
pub(super) struct Panel<'a, T> {
    pub values: &'a [T],
    pub pitch: usize,
    pub columns: usize,
}

/// What a product is added to.
#[derive(Clone, Copy, Debug)]
pub(super) enum Start<'a, T> {
    /// A row that is padded to whole vectors.
    Bias(&'a [T]),
    /// What the output holds.
    Output,
}

/// Calls a block function with as many vectors as `$columns` needs and the registers can hold.
macro_rules! widest {
    ($block:ident($simd:ident, $($argument:expr),+), $columns:expr) => {
        match $columns.div_ceil(T::Native::<S>::LEN) {
            1 => $block::<S, T, 1>($simd, $($argument),+),
            3 if const { registers::<S>() == 32 } => $block::<S, T, 3>($simd, $($argument),+),
            4.. if const { registers::<S>() == 32 } => $block::<S, T, 4>($simd, $($argument),+),
            _ => $block::<S, T, 2>($simd, $($argument),+),
        }
    };
}

/// For each place, `out[place.output + j] = start + Σ patch[place.input + run.input + k] · weights[run.row + k][j]`.
pub(super) fn multiply<T: Float>(
    out: &mut [T],
    places: &[Place],
    patch: &[T],
    runs: &[Run],
    weights: Panel<T>,
    start: Start<T>,
) {
    #[inline(always)]
    fn run<S: Simd, T: Float>(simd: S, out: &mut [T], factors: Factors<T>, start: Start<T>) {
        let mut left = 0;
        while left < factors.panel.columns {
            left += widest!(multiply_columns(simd, out, factors, left, start), factors.panel.columns - left);
        }
    }
    with_simd!(simd => run(simd, out, Factors { places, patch, runs, panel: weights }, start));
}

/// For each run, `sums[run.row + k][j] += Σ patch[place.input + run.input + k] · cotangents[place.output + j]`.
///
/// The rows of `sums` have the pitch of `cotangents`. The patch is read up to [`ROWS`] values past a run.
pub(super) fn correlate<T: Float>(
    sums: &mut [T],
    places: &[Place],
    patch: &[T],
    runs: &[Run],
    cotangents: Panel<T>,
) {
    #[inline(always)]
    fn run<S: Simd, T: Float>(simd: S, sums: &mut [T], factors: Factors<T>) {
        let mut left = 0;
        while left < factors.panel.columns {
            left += widest!(correlate_columns(simd, sums, factors, left), factors.panel.columns - left);
        }
    }
    with_simd!(simd => run(simd, sums, Factors { places, patch, runs, panel: cotangents }));
}

#[derive(Clone, Copy)]
struct Factors<'a, T> {
    places: &'a [Place],
    patch: &'a [T],
    runs: &'a [Run],
    panel: Panel<'a, T>,
}

/// [`multiply`] for `VECTORS` vectors from column `left` on. It gives the number of columns that they cover.
#[inline(always)]
fn multiply_columns<S: Simd, T: Float, const VECTORS: usize>(
    simd: S,
    out: &mut [T],
    Factors { places, patch, runs, panel }: Factors<T>,
    left: usize,
    start: Start<T>,
) -> usize {
    let (lanes, zero) = (T::Native::<S>::LEN, T::Native::<S>::splat(simd, T::zero()));
    let width = (VECTORS * lanes).min(panel.columns - left);
    let bias = if let Start::Bias(bias) = start { load(simd, &bias[left..]) } else { [zero; VECTORS] };
    for places in places.chunks(ROWS) {
        // A short last block repeats its last place, and the repeats are not stored.
        let inputs: [usize; ROWS] = array::from_fn(|i| places[i.min(places.len() - 1)].input);
        let mut sums = [bias; ROWS];
        for run in runs {
            let mut lines: [&[T]; ROWS] = [&[]; ROWS];
            for i in 0..ROWS {
                lines[i] = &patch[inputs[i] + run.input..][..run.len];
            }
            let mut weights = &panel.values[run.row * panel.pitch..];
            for k in 0..run.len {
                let row;
                (row, weights) = weights.split_at(panel.pitch);
                add_products(simd, &mut sums, array::from_fn(|i| lines[i][k]), load(simd, &row[left..]));
            }
        }
        for (i, sums) in sums.into_iter().enumerate() {
            if let Some(place) = places.get(i) {
                store::<S, T, VECTORS>(
                    simd,
                    sums,
                    &mut out[place.output + left..][..width],
                    matches!(start, Start::Output),
                );
            }
        }
    }
    width
}

/// [`correlate`] for `VECTORS` vectors from column `left` on. It gives the number of columns that they cover.
#[inline(always)]
fn correlate_columns<S: Simd, T: Float, const VECTORS: usize>(
    simd: S,
    out: &mut [T],
    Factors { places, patch, runs, panel }: Factors<T>,
    left: usize,
) -> usize {
    let (width, cotangents) = (VECTORS * T::Native::<S>::LEN, &panel.values[left..]);
    for run in runs {
        for top in (0..run.len).step_by(ROWS) {
            let patch = &patch[run.input + top..];
            let mut sums = [[T::Native::<S>::splat(simd, T::zero()); VECTORS]; ROWS];
            for place in places {
                let values = &patch[place.input..][..ROWS];
                add_products(
                    simd,
                    &mut sums,
                    array::from_fn(|i| values[i]),
                    load(simd, &cotangents[place.output..]),
                );
            }
            for (i, sums) in sums.into_iter().enumerate() {
                if top + i < run.len {
                    let out = &mut out[(run.row + top + i) * panel.pitch + left..][..width];
                    store::<S, T, VECTORS>(simd, sums, out, true);
                }
            }
        }
    }
    width
}

#[inline(always)]
fn add_products<S: Simd, T: Float, const VECTORS: usize>(
    simd: S,
    sums: &mut [[T::Native<S>; VECTORS]; ROWS],
    column: [T; ROWS],
    row: [T::Native<S>; VECTORS],
) {
    for i in 0..ROWS {
        let factor = T::Native::<S>::splat(simd, column[i]);
        for v in 0..VECTORS {
            sums[i][v] = factor.mul_add(row[v], sums[i][v]);
        }
    }
}

/// The first vectors of `values`.
#[inline(always)]
pub(super) fn load<S: Simd, T: Float, const VECTORS: usize>(
    simd: S,
    values: &[T],
) -> [T::Native<S>; VECTORS] {
    let lanes = T::Native::<S>::LEN;
    let (values, mut vectors) =
        (&values[..VECTORS * lanes], [T::Native::<S>::splat(simd, T::zero()); VECTORS]);
    for (v, vector) in vectors.iter_mut().enumerate() {
        *vector = T::Native::<S>::from_slice(simd, &values[v * lanes..][..lanes]);
    }
    vectors
}

/// Writes vectors to `out`, or adds them to it. The last one may not fit whole.
#[inline(always)]
pub(super) fn store<S: Simd, T: Float, const VECTORS: usize>(
    simd: S,
    vectors: [T::Native<S>; VECTORS],
    out: &mut [T],
    adds: bool,
) {
    let lanes = T::Native::<S>::LEN;
    for (v, vector) in vectors.into_iter().enumerate() {
        match out.get_mut(v * lanes..(v + 1) * lanes) {
            Some(out) if adds => (vector + T::Native::<S>::from_slice(simd, out)).store_slice(out),
            Some(out) => vector.store_slice(out),
            None if v + 1 == VECTORS => store_part(vector.as_slice(), &mut out[v * lanes..], adds),
            None => unreachable!("only the last vector is short"),
        }
    }
}

/// Stores fewer than 16 values in pieces of fixed lengths. A call to `memcpy` would spill every register.
#[inline(always)]
fn store_part<T: Float>(mut values: &[T], mut out: &mut [T], adds: bool) {
    macro_rules! pieces {
        ($($len:literal)+) => {$(
            if values.len() > $len && out.len() >= $len {
                let (from, to);
                ((from, values), (to, out)) = (values.split_at($len), out.split_at_mut($len));
                let old: [T; $len] = array::from_fn(|i| if adds { to[i] } else { T::neg_zero() });
                to.copy_from_slice(&array::from_fn::<T, $len, _>(|i| old[i] + from[i]));
            }
        )+};
    }
    pieces!(8 4 2 1);
    debug_assert!(out.is_empty() && !values.is_empty());
}
