//! The two passes over memory that batch, group and instance norm consist of, for channels first and channels last.

use std::ops::Range;

use tensor_core::cpu::{parallel, rewrite};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_simd};

use super::{JOB, LANES, add_pair, part, sum_pairs};

/// Narrow rows are joined up to about this length, so that any number of channels fills whole vectors.
const STRIPE: usize = 256;

/// The most jobs of a sum, each of which keeps a part for every cell that it meets.
const MOST_SUMS: usize = 256;

/// Contiguous memory as blocks × rows × columns. A *cell* is one column of one block, and is one channel of one
/// sample or of all. With channels first there is one column.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub blocks: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    pub(super) fn cells(self) -> usize {
        self.blocks * self.columns
    }

    /// Where the first element of a cell lies.
    pub(super) fn start_of(self, cell: usize) -> usize {
        cell / self.columns * self.rows * self.columns + cell % self.columns
    }

    /// For each cell, the sums of both values of `terms(x − origin, other)`. An absent `other` is `x`.
    pub(super) fn sums<T: Float>(
        self,
        x: &Tensor,
        other: Option<&Tensor>,
        origins: &[f64],
        terms: impl Fn(f64, f64) -> [f64; 2] + Sync,
    ) -> Result<Buffer<[f64; 2]>> {
        let (columns, job_len) = (self.columns, self.job_len() * x.len().div_ceil(self.job_len() * MOST_SUMS).max(1));
        let parts = parallel::try_map(0..x.len().div_ceil(job_len), |job| {
            let own = |tensor| part(tensor, job * job_len, job_len);
            let (x, other) = (own(x)?, other.map(own).transpose()?);
            let (x, other) = (x.as_slice::<T>()?, other.as_ref().unwrap_or(&x).as_slice::<T>()?);
            let pieces = self.pieces(job * job_len, x.len());
            let mut sums = Buffer::<[f64; 2]>::zeroed(pieces.len() * columns)?;
            let mut stripes = Buffer::<f64>::dirty(3 * self.stripe_len())?;
            with_simd!(_ => for ((cells, range), sums) in pieces.zip(sums.chunks_mut(columns)) {
                let (x, other) = (&x[range.clone()], &other[range]);
                if let [origin] = origins[cells.clone()] {
                    sums[0] = sum_pairs([x, other, x], #[inline(always)] |x, other, _| terms(x - origin, other));
                } else {
                    sum_columns([x, other], &origins[cells], &mut stripes, sums, &terms);
                }
            });
            Ok(sums)
        })?;
        let mut totals = Buffer::<[f64; 2]>::zeroed(self.cells())?;
        for (job, part) in parts.iter().enumerate() {
            let first = job * job_len / (self.rows * columns) * columns;
            totals[first..].iter_mut().zip(part.iter()).for_each(|(total, &sums)| add_pair(total, sums));
        }
        Ok(totals)
    }

    /// Replaces each value by `formula(value, other, coefficients of its cell)`. An absent `other` is read as 0.
    pub(super) fn transform<T: Float>(
        self,
        target: Tensor,
        other: Option<&Tensor>,
        coefficients: &[[T; 4]],
        formula: impl Fn(T, T, [T; 4]) -> T + Sync,
    ) -> Result<Tensor> {
        let (job_len, stripe_len) = (self.job_len(), self.stripe_len());
        let work = |job: usize, values: &mut [T]| {
            let mut stripes = Buffer::<T>::zeroed(5 * stripe_len)?;
            let (zeros, stripes) = stripes.split_at_mut(stripe_len);
            let other = other.map(|other| part(other, job * job_len, job_len)).transpose()?;
            let other = other.as_ref().map(Tensor::as_slice::<T>).transpose()?;
            with_simd!(_ => for (cells, range) in self.pieces(job * job_len, values.len()) {
                let (start, values) = (range.start, &mut values[range]);
                let (coefficients, used) = (&coefficients[cells], stripe_len.min(values.len()));
                if coefficients.len() > 1 {
                    for (k, stripe) in stripes.chunks_mut(stripe_len).enumerate() {
                        tile(&mut stripe[..used], coefficients.iter().map(|cell| cell[k]));
                    }
                }
                for (index, values) in values.chunks_mut(stripe_len).enumerate() {
                    let len = values.len();
                    let other = &other.map_or(&*zeros, |other| &other[start + index * stripe_len..])[..len];
                    if let [cell] = *coefficients {
                        for (value, &other) in values.iter_mut().zip(other) {
                            *value = formula(*value, other, cell);
                        }
                    } else {
                        let stripe = |k: usize| &stripes[k * stripe_len..][..len];
                        transform_columns(values, other, [stripe(0), stripe(1), stripe(2), stripe(3)], &formula);
                    }
                }
            });
            Ok(())
        };
        Ok(rewrite(target, job_len, &work)?.0)
    }

    /// Whole rows, and whole vectors unless the rows are long.
    fn stripe_len(self) -> usize {
        match STRIPE.div_ceil(self.columns) {
            1 => self.columns,
            rows => rows.next_multiple_of((LANES >> self.columns.trailing_zeros().min(4)).max(1)) * self.columns,
        }
    }

    fn job_len(self) -> usize {
        (JOB / self.stripe_len()).max(32) * self.stripe_len()
    }

    /// The cells of each block that a job of `len` elements meets, and the range of the job that lies in the block.
    fn pieces(self, start: usize, len: usize) -> impl ExactSizeIterator<Item = (Range<usize>, Range<usize>)> {
        let block_len = self.rows * self.columns;
        (start / block_len..(start + len).div_ceil(block_len)).map(move |block| {
            let range = (block * block_len).saturating_sub(start)..((block + 1) * block_len - start).min(len);
            (block * self.columns..(block + 1) * self.columns, range)
        })
    }
}

/// Fills `stripe` with copies of `row`.
#[inline(always)]
fn tile<T: Copy>(stripe: &mut [T], row: impl ExactSizeIterator<Item = T>) {
    let mut filled = row.len();
    stripe.iter_mut().zip(row).for_each(|(place, value)| *place = value);
    while filled < stripe.len() {
        let count = filled.min(stripe.len() - filled);
        stripe.copy_within(..count, filled);
        filled += count;
    }
}

#[inline(always)]
fn sum_columns<T: Float>(
    [x, other]: [&[T]; 2],
    origins: &[f64],
    scratch: &mut [f64],
    sums: &mut [[f64; 2]],
    terms: &impl Fn(f64, f64) -> [f64; 2],
) {
    let len = (scratch.len() / 3).min(x.len());
    let (tiled, totals) = scratch[..3 * len].split_at_mut(len);
    tile(tiled, origins.iter().copied());
    totals.fill(0.0);
    let (firsts, seconds) = totals.split_at_mut(len);
    for (x, other) in x.chunks(len).zip(other.chunks(len)) {
        add_stripe([x, other], tiled, firsts, seconds, terms);
    }
    for (firsts, seconds) in firsts.chunks(sums.len()).zip(seconds.chunks(sums.len())) {
        for ((sums, &first), &second) in sums.iter_mut().zip(firsts).zip(seconds) {
            add_pair(sums, [first, second]);
        }
    }
}

#[inline(always)]
fn add_stripe<T: Float>(
    [x, other]: [&[T]; 2],
    origins: &[f64],
    firsts: &mut [f64],
    seconds: &mut [f64],
    terms: &impl Fn(f64, f64) -> [f64; 2],
) {
    for ((((x, other), origin), first), second) in x.iter().zip(other).zip(origins).zip(firsts).zip(seconds) {
        let terms = terms(x.as_f64() - origin, other.as_f64());
        *first += terms[0];
        *second += terms[1];
    }
}

#[inline(always)]
fn transform_columns<T: Float>(
    values: &mut [T],
    other: &[T],
    [a, b, c, d]: [&[T]; 4],
    formula: &impl Fn(T, T, [T; 4]) -> T,
) {
    // In blocks, because the compiler leaves a long scalar tail to a plain loop over this many slices.
    let (blocks, rest) = values.as_chunks_mut::<LANES>();
    let done = blocks.len() * LANES;
    for (block, start) in blocks.iter_mut().zip((0..).step_by(LANES)) {
        let (other, a, b) = (&other[start..][..LANES], &a[start..][..LANES], &b[start..][..LANES]);
        let (c, d, mut results) = (&c[start..][..LANES], &d[start..][..LANES], *block);
        for i in 0..LANES {
            results[i] = formula(results[i], other[i], [a[i], b[i], c[i], d[i]]);
        }
        *block = results;
    }
    for (value, i) in rest.iter_mut().zip(done..) {
        *value = formula(*value, other[i], [a[i], b[i], c[i], d[i]]);
    }
}
