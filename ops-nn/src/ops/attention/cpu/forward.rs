//! The forward pass. Each tile of queries keeps a running softmax over the tiles of keys.

use std::ops::Range;

use tensor_core::cpu::{math, parallel};
use tensor_core::{Float, Result, Tensor, with_simd};

use super::tile::{Item, Over, TILE_KEYS, TILE_QUERIES, Weights, tile_buffer, tiles};
use crate::ops::attention::problem::{Problem, Solution};
use crate::ops::lanes;

pub(in crate::ops::attention) fn forward<T: Float>(problem: &Problem) -> Result<Solution> {
    let (length, width, last) = (problem.queries.length(-2)?, problem.values.length(-1)?, problem.queries.rank() - 1);
    let mut output = Tensor::zeros(problem.queries.shape().replace_axis(last, &[width]), T::DTYPE)?;
    let mut log_sums = Tensor::zeros(problem.queries.shape().replace_axis(last, &[2]), T::DTYPE)?;
    let mut jobs = Vec::new();
    let items = output
        .as_slice_mut::<T>()?
        .chunks_mut(length * width)
        .zip(log_sums.as_slice_mut()?.as_chunks_mut().0.chunks_mut(length));
    for (index, (output, log_sums)) in items.enumerate() {
        let parts = output.chunks_mut(TILE_QUERIES * width).zip(log_sums.chunks_mut(TILE_QUERIES));
        jobs.extend(tiles(length, TILE_QUERIES).zip(parts).map(|part| (index, part)));
    }
    parallel::try_for_each_with(
        jobs.into_iter(),
        || tile_buffer(problem),
        |scratch, (index, (queries, (output, log_sums)))| {
            Item::new(problem, index)?.attend(&queries, output, log_sums, scratch)
        },
    )?;
    Ok(Solution { output, log_sums })
}

impl<T: Float> Item<'_, T> {
    fn attend(
        &self,
        queries: &Range<usize>,
        output: &mut [T],
        log_sums: &mut [[T; 2]],
        scratch: &mut [T],
    ) -> Result<()> {
        let (width, mut running) = (self.values.width, [RunningSum::new(); TILE_QUERIES]);
        for keys in tiles(self.problem.pairs.reach(queries, self.keys.count), TILE_KEYS) {
            let weights = self.scores(queries, &keys, scratch)?;
            with_simd!(_ => {
                let rows = weights.chunks_mut(keys.len()).zip(queries.clone());
                for (((row, query), output), sum) in rows.zip(output.chunks_mut(width)).zip(&mut running) {
                    sum.absorb(row, output);
                    self.pairs.drop_out(row, query, keys.start);
                }
            });
            let is_pair = |query, key| self.pairs.sees(query, key);
            Weights { values: weights, queries, keys: &keys, is_pair }.add_product(Over::Keys, self.values, output)?;
        }
        for ((output, log_sum), RunningSum { largest, total }) in output.chunks_mut(width).zip(log_sums).zip(running) {
            let (factor, log) = if total == 0.0 {
                (0.0, [0.0, f64::INFINITY])
            } else {
                (total.recip(), [largest.as_f64(), math::ln(total)])
            };
            output.iter_mut().for_each(|value| *value *= T::from_f64(factor));
            *log_sum = log.map(T::from_f64);
        }
        Ok(())
    }
}

/// Σ exp(score − largest) over one query's scores so far.
#[derive(Clone, Copy)]
struct RunningSum<T> {
    largest: T,
    total: f64,
}

impl<T: Float> RunningSum<T> {
    fn new() -> Self {
        Self { largest: T::neg_infinity(), total: 0.0 }
    }

    /// Turns further scores into weights, and rescales the output so far to match them.
    #[inline(always)]
    fn absorb(&mut self, scores: &mut [T], output: &mut [T]) {
        let largest = lanes::largest(scores, self.largest);
        let shift = if largest == T::neg_infinity() { T::zero() } else { largest };
        let rescale = math::exp(self.largest - shift);
        for score in &mut *scores {
            *score = math::exp(*score - shift);
        }
        for value in output {
            *value *= rescale;
        }
        *self = Self { largest, total: self.total * rescale.as_f64() + lanes::sum([scores], |[weight]| weight) };
    }
}
