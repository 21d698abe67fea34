//! The inner loops: matrix products whose left factor is scattered over a patch.
//!
//! Both keep five to eight rows of up to four vectors of sums in registers. Each value of the patch is broadcast and meets a
//! whole row of the right factor, whose vectors are loaded once for all rows.
//!
//! Arrays of vectors are walked by index. Their by-value iterators are not optimised away, and cost more than the sums.

use std::array;

use tensor_core::cpu::simd::{Arithmetic, Vector};
use tensor_core::{Float, with_arithmetic};

/// The most rows of sums in registers.
pub(super) const MOST_ROWS: usize = 8;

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
    Zero,
    /// A row that is padded to whole vectors.
    Bias(&'a [T]),
    /// What the output holds.
    Output,
}

/// Calls a block function with as many vectors as `$columns` needs and the registers can hold.
macro_rules! widest {
    ($block:ident($simd:ident, $($argument:expr),+), $columns:expr) => {
        match $columns.div_ceil(S::Vector::<T>::LEN) {
            1 => $block::<S, T, 8, 1>($simd, $($argument),+),
            2 if const { S::REGISTERS == 32 } => $block::<S, T, 8, 2>($simd, $($argument),+),
            3 if const { S::REGISTERS == 32 } => $block::<S, T, 8, 3>($simd, $($argument),+),
            4.. if const { S::REGISTERS == 32 } => $block::<S, T, 6, 4>($simd, $($argument),+),
            _ => $block::<S, T, 6, 2>($simd, $($argument),+),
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
    fn run<S: Arithmetic, T: Float>(simd: S, out: &mut [T], factors: Factors<T>, start: Start<T>) {
        let mut left = 0;
        while left < factors.panel.columns {
            left += widest!(multiply_columns(simd, out, factors, left, start), factors.panel.columns - left);
        }
    }
    with_arithmetic!(simd => run(simd, out, Factors { places, patch, runs, panel: weights }, start));
}

/// For each run, `sums[run.row + k][j] += Σ patch[place.input + run.input + k] · cotangents[place.output + j]`.
///
/// The panel's pitch is that of `sums`. The patch is read up to [`MOST_ROWS`] values past a run.
pub(super) fn correlate<T: Float>(sums: &mut [T], places: &[Place], patch: &[T], runs: &[Run], cotangents: Panel<T>) {
    #[inline(always)]
    fn run<S: Arithmetic, T: Float>(simd: S, sums: &mut [T], factors: Factors<T>) {
        // Very few channels make runs that would leave much of eight rows idle.
        let is_short = |run: &Run| 4 * run.len.next_multiple_of(5) <= 3 * run.len.next_multiple_of(MOST_ROWS);
        let mut left = if factors.runs.iter().all(is_short) && factors.panel.columns <= S::Vector::<T>::LEN {
            correlate_columns::<S, T, 5, 1>(simd, sums, factors, 0)
        } else {
            0
        };
        while left < factors.panel.columns {
            left += widest!(correlate_columns(simd, sums, factors, left), factors.panel.columns - left);
        }
    }
    with_arithmetic!(simd => run(simd, sums, Factors { places, patch, runs, panel: cotangents }));
}

/// The operands of an inner loop.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a, T> {
    pub places: &'a [Place],
    pub patch: &'a [T],
    pub runs: &'a [Run],
    pub panel: Panel<'a, T>,
}

/// [`multiply`] for `VECTORS` vectors from column `left` on. It gives the number of columns that they cover.
#[inline(always)]
fn multiply_columns<S: Arithmetic, T: Float, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    out: &mut [T],
    Factors { places, patch, runs, panel }: Factors<T>,
    left: usize,
    start: Start<T>,
) -> usize {
    let (lanes, zero) = (S::Vector::<T>::LEN, S::Vector::<T>::splat(simd, T::zero()));
    let width = (VECTORS * lanes).min(panel.columns - left);
    let bias = if let Start::Bias(bias) = start { load(simd, &bias[left..]) } else { [zero; VECTORS] };
    // With one length for all lines, one comparison checks the bounds of a whole run.
    let reach = runs.iter().map(|run| run.input + run.len).max().unwrap_or(0);
    for places in places.chunks(ROWS) {
        let mut lines: [&[T]; ROWS] = [&[]; ROWS];
        for i in 0..ROWS {
            // A short last block repeats its last place, and the repeats are not stored.
            lines[i] = &patch[places[i.min(places.len() - 1)].input..][..reach];
        }
        let mut sums = [bias; ROWS];
        for run in runs {
            let (mut values, weights) = (lines, panel.values[run.row * panel.pitch..].chunks_exact(panel.pitch));
            for line in &mut values {
                *line = &line[run.input..][..run.len];
            }
            for (k, row) in (0..run.len).zip(weights) {
                add_products(simd, &mut sums, load(simd, &row[left..]), array::from_fn(|i| values[i][k]));
            }
        }
        let starts = |i: usize| places[i].output + left;
        store_block(simd, sums, out, starts, [places.len(), width], matches!(start, Start::Output));
    }
    width
}

/// [`correlate`] for `VECTORS` vectors from column `left` on. It gives the number of columns that they cover.
#[inline(always)]
fn correlate_columns<S: Arithmetic, T: Float, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    out: &mut [T],
    Factors { places, patch, runs, panel }: Factors<T>,
    left: usize,
) -> usize {
    let (width, cotangents) = (VECTORS * S::Vector::<T>::LEN, &panel.values[left..]);
    for run in runs {
        for top in (0..run.len).step_by(ROWS) {
            let patch = &patch[run.input + top..];
            let mut sums = [[S::Vector::<T>::splat(simd, T::zero()); VECTORS]; ROWS];
            for place in places {
                let (values, row) = (&patch[place.input..][..ROWS], load(simd, &cotangents[place.output..]));
                add_products(simd, &mut sums, row, array::from_fn(|i| values[i]));
            }
            let starts = |i: usize| (run.row + top + i) * panel.pitch + left;
            store_block(simd, sums, out, starts, [ROWS.min(run.len - top), width], true);
        }
    }
    width
}

#[inline(always)]
fn add_products<S: Arithmetic, T: Float, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::Vector<T>; VECTORS]; ROWS],
    row: [S::Vector<T>; VECTORS],
    column: [T; ROWS],
) {
    for i in 0..ROWS {
        let factor = S::Vector::<T>::splat(simd, column[i]);
        for v in 0..VECTORS {
            sums[i][v] = factor.mul_add(row[v], sums[i][v]);
        }
    }
}

/// The first vectors of `values`.
#[inline(always)]
pub(super) fn load<S: Arithmetic, T: Float, const VECTORS: usize>(simd: S, values: &[T]) -> [S::Vector<T>; VECTORS] {
    let lanes = S::Vector::<T>::LEN;
    let (values, mut vectors) = (&values[..VECTORS * lanes], [S::Vector::<T>::splat(simd, T::zero()); VECTORS]);
    for (v, vector) in vectors.iter_mut().enumerate() {
        *vector = S::Vector::<T>::from_slice(simd, &values[v * lanes..][..lanes]);
    }
    vectors
}

/// Writes the first `rows` × `width` sums to the `starts` of their rows, or adds them to what is there.
#[inline(always)]
pub(super) fn store_block<S: Arithmetic, T: Float, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: [[S::Vector<T>; VECTORS]; ROWS],
    out: &mut [T],
    starts: impl Fn(usize) -> usize,
    [rows, width]: [usize; 2],
    adds: bool,
) {
    let lanes = S::Vector::<T>::LEN;
    // With constant bounds the loops unroll, and a whole block goes straight from its registers.
    if [rows, width] == [ROWS, VECTORS * lanes] {
        for i in 0..ROWS {
            let out = &mut out[starts(i)..][..VECTORS * lanes];
            for v in 0..VECTORS {
                store::<S, T>(simd, sums[i][v], &mut out[v * lanes..][..lanes], adds);
            }
        }
    } else {
        let spilled = sums;
        for (i, sums) in spilled[..rows].iter().enumerate() {
            for (out, &sum) in out[starts(i)..][..width].chunks_mut(lanes).zip(sums) {
                store::<S, T>(simd, sum, out, adds);
            }
        }
    }
}

/// Writes as much of a vector as fits to `out`, or adds it to what is there.
#[inline(always)]
pub(super) fn store<S: Arithmetic, T: Float>(simd: S, vector: S::Vector<T>, out: &mut [T], adds: bool) {
    match out.get_mut(..S::Vector::<T>::LEN) {
        Some(out) if adds => (vector + S::Vector::<T>::from_slice(simd, out)).store_slice(out),
        Some(out) => vector.store_slice(out),
        None => store_part(vector.as_slice(), out, adds),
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
