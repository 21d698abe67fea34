//! The backward pass. With the weights P: dv = Pᵀ·dy, dS = scale·P∘(dy·vᵀ − Σ dy∘y), dq = dS·k and dk = dSᵀ·q.
//!
//! A tile of scores adds to the gradients of its queries and of its keys. The tiles of one diagonal, wrapped around, share
//! neither, so they run side by side, even for a single head. The diagonals follow each other, which gives every sum one order.

use std::ops::Range;

use tensor_core::cpu::{Store, gemm, math, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_simd};

use super::tile::{Item, Over, Rows, TILE_KEYS, TILE_QUERIES, Weights, tile_buffer, tiles};
use crate::ops::attention::problem::{Problem, Solution};
use crate::ops::lanes;

/// One tile, with its rows of the three gradients. A gradient that is not wanted is empty.
struct Job<'a, T> {
    item: usize,
    queries: Range<usize>,
    keys: Range<usize>,
    gradients: [&'a mut [T]; 3],
}

pub(in crate::ops::attention) fn backward<T: Float>(
    problem: &Problem,
    solution: &Solution,
    dy: &Tensor,
    needs: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let inputs = [&problem.queries, &problem.keys, &problem.values];
    let zeros = |input: usize| needs[input].then(|| Tensor::zeros(inputs[input].shape(), T::DTYPE)).transpose();
    let mut gradients = [zeros(0)?, zeros(1)?, zeros(2)?];
    let (query_count, key_count) = (dy.length(-2)?, problem.keys.length(-2)?);
    let widths = [inputs[0].length(-1)?, inputs[1].length(-1)?, inputs[2].length(-1)?];
    let diagonals = query_count.div_ceil(TILE_QUERIES).max(key_count.div_ceil(TILE_KEYS));
    for diagonal in 0..diagonals {
        let (mut rests, mut jobs) = (<[&mut [T]; 3]>::default(), Vec::new());
        for (rest, gradient) in rests.iter_mut().zip(&mut gradients) {
            *rest = gradient.as_mut().map(Tensor::as_slice_mut).transpose()?.unwrap_or_default();
        }
        let mut take = |input: usize, rows: &Range<usize>| {
            rests[input].split_off_mut(..rows.len() * widths[input]).unwrap_or_default()
        };
        for item in 0..solution.log_sums.len() / query_count {
            let mut of_keys: Vec<_> =
                tiles(key_count, TILE_KEYS).map(|keys| Some((take(1, &keys), take(2, &keys), keys))).collect();
            for (place, queries) in tiles(query_count, TILE_QUERIES).enumerate() {
                let (by_queries, reach) = (take(0, &queries), problem.visibility.reach(&queries, key_count));
                let partner = of_keys.get_mut((place + diagonal) % diagonals).and_then(Option::take);
                if let Some((by_keys, by_values, keys)) = partner.filter(|(.., keys)| keys.start < reach) {
                    jobs.push(Job {
                        item,
                        queries,
                        keys: keys.start..keys.end.min(reach),
                        gradients: [by_queries, by_keys, by_values],
                    });
                }
            }
        }
        parallel::try_for_each_with(
            jobs.into_iter(),
            || Ok([tile_buffer(problem)?, tile_buffer(problem)?]),
            |scratch, job| Item::new(problem, job.item)?.differentiate(solution, dy, job, scratch),
        )?;
    }
    Ok(gradients)
}

impl<T: Float> Item<'_, T> {
    fn differentiate(&self, solution: &Solution, dy: &Tensor, job: Job<T>, scratch: &mut [Buffer<T>; 2]) -> Result<()> {
        let (Job { queries, keys, gradients: [by_queries, by_keys, by_values], .. }, [first, second]) = (job, scratch);
        let rows = |tensor| Rows::<T>::of(tensor, self.index);
        let (dy, y, log_sums) = (rows(dy)?, rows(&solution.output)?, rows(&solution.log_sums)?);
        let (scale, weights) = (T::from_f64(self.problem.scale), self.scores(&queries, &keys, first)?);
        let slopes = &mut second[..weights.len()];
        gemm(slopes, keys.len(), dy.matrix(&queries)?, self.values.matrix(&keys)?.transposed(), Store::Replace)?;
        // A query whose cotangent is all zero takes no part.
        let mut is_used = [false; TILE_QUERIES];
        with_simd!(_ => for (row, (weights, slopes)) in weights.chunks_mut(keys.len()).zip(slopes.chunks_mut(keys.len())).enumerate() {
            let query = queries.start + row..queries.start + row + 1;
            is_used[row] = dy.slice(&query).iter().any(|&dy| dy != T::zero());
            if !is_used[row] {
                weights.fill(T::zero());
                slopes.fill(T::zero());
                continue;
            }
            let offset = T::from_f64(lanes::sum([dy.slice(&query), y.slice(&query)], |[dy, y]| dy * y));
            let log_sum = log_sums.slice(&query)[0];
            for (score, slope) in weights.iter_mut().zip(slopes) {
                let (weight, is_hidden) = (math::exp(*score - log_sum), *score == T::neg_infinity());
                *slope = if is_hidden { T::zero() } else { scale * weight * (*slope - offset) };
                *score = if is_hidden { T::zero() } else { weight };
            }
        });
        let is_pair = |query: usize, key| is_used[query - queries.start] && self.visibility.sees(query, key);
        for (values, over, factor, gradient) in [
            (&*weights, Over::Queries, dy, by_values),
            (&*slopes, Over::Keys, self.keys, by_queries),
            (&*slopes, Over::Queries, self.queries, by_keys),
        ] {
            if !gradient.is_empty() {
                Weights { values, queries: &queries, keys: &keys, is_pair }.add_product(over, factor, gradient)?;
            }
        }
        Ok(())
    }
}
