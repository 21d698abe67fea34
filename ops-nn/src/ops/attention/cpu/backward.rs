//! The backward pass. With the weights P and the dropout's factors D: dv = (P∘D)ᵀ·dy, the bias gets
//! dS = P∘(D∘(dy·vᵀ) − Σ dy∘y), dq = scale·dS·k and dk = scale·dSᵀ·q.
//!
//! A tile of scores adds to the gradients of its queries and of its keys. The tiles of one diagonal, wrapped around, share
//! neither, so they run side by side, even for a single head. The diagonals follow each other, which gives every sum one order.
//! So do the heads that share their keys. Any tiles may share a part of the bias, so each sums into a slot of its own.

use std::ops::Range;

use tensor_core::cpu::{Store, gemm, math, parallel};
use tensor_core::memory::{Buffer, MIB};
use tensor_core::{Float, Result, Tensor, with_simd};

use super::tile::{Item, Over, Rows, TILE_KEYS, TILE_QUERIES, Weights, tile_buffer, tiles};
use crate::ops::attention::problem::{Problem, Solution};
use crate::ops::lanes;

/// What the slots for the bias's gradient take together, which bounds the jobs that run at once.
const SLOTS_BYTES: usize = 4 * MIB;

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
    mut by_bias: Option<&mut Tensor>,
) -> Result<[Option<Tensor>; 3]> {
    let inputs = [&problem.queries, &problem.keys, &problem.values];
    let zeros = |input: usize| needs[input].then(|| Tensor::zeros(inputs[input].shape(), T::DTYPE)).transpose();
    let mut gradients = [zeros(0)?, zeros(1)?, zeros(2)?];
    let (query_count, key_count) = (dy.length(-2)?, problem.keys.length(-2)?);
    let widths = [inputs[0].length(-1)?, inputs[1].length(-1)?, inputs[2].length(-1)?];
    let diagonals = query_count.div_ceil(TILE_QUERIES).max(key_count.div_ceil(TILE_KEYS));
    for (member, diagonal) in
        (0..problem.group).flat_map(|member| (0..diagonals).map(move |diagonal| (member, diagonal)))
    {
        let (mut rests, mut jobs) = (<[&mut [T]; 3]>::default(), Vec::new());
        for (rest, gradient) in rests.iter_mut().zip(&mut gradients) {
            *rest = gradient.as_mut().map(Tensor::as_slice_mut).transpose()?.unwrap_or_default();
        }
        let mut take = |input: usize, rows: &Range<usize>| {
            rests[input].split_off_mut(..rows.len() * widths[input]).unwrap_or_default()
        };
        for item in 0..dy.length(0)? {
            if item % problem.group != member {
                take(0, &(0..query_count));
                continue;
            }
            let mut of_keys: Vec<_> =
                tiles(key_count, TILE_KEYS).map(|keys| Some((take(1, &keys), take(2, &keys), keys))).collect();
            for (place, queries) in tiles(query_count, TILE_QUERIES).enumerate() {
                let (by_queries, reach) = (take(0, &queries), problem.pairs.reach(&queries, key_count));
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
        let run = |jobs: &mut (dyn ExactSizeIterator<Item = (Job<T>, &mut [T])> + Send)| {
            let make_scratch = || Ok([tile_buffer(problem)?, tile_buffer(problem)?]);
            parallel::try_for_each_with(jobs, make_scratch, |scratch, (job, slot)| {
                Item::new(problem, job.item)?.differentiate(solution, dy, job, slot, scratch)
            })
        };
        let (Some(bias), Some(by_bias)) = (&problem.pairs.bias, &mut by_bias) else {
            run(&mut jobs.into_iter().map(|job| (job, &mut [][..])))?;
            continue;
        };
        let ([query_step, key_step], by_bias) = (bias.steps(), by_bias.as_slice_mut::<T>()?);
        let [rows, columns] = slot_sides(problem)?;
        let mut jobs = jobs.into_iter();
        while jobs.len() > 0 {
            let round: Vec<_> = jobs.by_ref().take(SLOTS_BYTES / size_of::<T>() / (rows * columns)).collect();
            let tiles: Vec<_> = round.iter().map(|job| (job.item, job.queries.clone(), job.keys.clone())).collect();
            let mut slots = Buffer::zeroed(round.len() * rows * columns)?;
            run(&mut round.into_iter().zip(slots.chunks_mut(rows * columns)))?;
            for ((item, queries, keys), slot) in tiles.into_iter().zip(slots.chunks(rows * columns)) {
                let start = bias.start(&problem.pairs.shape, problem.first_item + item) + keys.start * key_step;
                for (query, row) in queries.zip(slot.chunks(columns)) {
                    add(&mut by_bias[start + query * query_step..], &row[..columns.min(keys.len())]);
                }
            }
        }
    }
    Ok(gradients)
}

/// The sides of a tile, but 1 where the bias broadcasts.
fn slot_sides(problem: &Problem) -> Result<[usize; 2]> {
    let Some(bias) = &problem.pairs.bias else { return Ok([1, 1]) };
    Ok([bias.values.length(-2)?.clamp(1, TILE_QUERIES), bias.values.length(-1)?.clamp(1, TILE_KEYS)])
}

#[inline(always)]
fn add<T: Float>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

impl<T: Float> Item<'_, T> {
    fn differentiate(
        &self,
        solution: &Solution,
        dy: &Tensor,
        job: Job<T>,
        slot: &mut [T],
        scratch: &mut [Buffer<T>; 2],
    ) -> Result<()> {
        let (Job { queries, keys, gradients: [by_queries, by_keys, by_values], .. }, [first, second]) = (job, scratch);
        let rows = |tensor| Rows::<T>::of(tensor, self.index);
        let (dy, y, log_sums) = (rows(dy)?, rows(&solution.output)?, rows(&solution.log_sums)?);
        let (scale, weights) = (T::from_f64(self.problem.scale), self.scores(&queries, &keys, first)?);
        let slopes = &mut second[..weights.len()];
        gemm(slopes, keys.len(), dy.matrix(&queries)?, self.values.matrix(&keys)?.transposed(), Store::Replace)?;
        // A query whose cotangent is all zero takes no part.
        let (mut is_used, [slot_rows, slot_columns]) = ([false; TILE_QUERIES], slot_sides(self.problem)?);
        with_simd!(_ => for (row, (weights, slopes)) in weights.chunks_mut(keys.len()).zip(slopes.chunks_mut(keys.len())).enumerate() {
            let query = queries.start + row..queries.start + row + 1;
            is_used[row] = dy.slice(&query).iter().any(|&dy| dy != T::zero());
            if !is_used[row] {
                weights.fill(T::zero());
                slopes.fill(T::zero());
                continue;
            }
            let offset = T::from_f64(lanes::sum([dy.slice(&query), y.slice(&query)], |[dy, y]| dy * y));
            let (largest, log_total) = (log_sums.slice(&query)[0], log_sums.slice(&query)[1]);
            let factors = &mut [T::one(); TILE_KEYS][..keys.len()];
            self.pairs.drop_out(factors, query.start, keys.start);
            for ((score, slope), &factor) in weights.iter_mut().zip(&mut *slopes).zip(&*factors) {
                let (weight, is_hidden) = (math::exp(*score - largest - log_total), *score == T::neg_infinity());
                *slope = if is_hidden { T::zero() } else { weight * (factor * *slope - offset) };
                *score = if is_hidden { T::zero() } else { weight * factor };
            }
            match slot.get_mut(row % slot_rows * slot_columns..) {
                Some([sum, ..]) if slot_columns == 1 => *sum += T::from_f64(lanes::sum([slopes], |[slope]| slope)),
                sums => add(sums.unwrap_or_default(), slopes),
            }
            slopes.iter_mut().for_each(|slope| *slope *= scale);
        });
        let is_pair = |query: usize, key| is_used[query - queries.start] && self.pairs.sees(query, key);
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
