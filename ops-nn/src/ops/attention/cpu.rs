//! Attention on the CPU, one tile of scores at a time.

use std::ops::Range;

use tensor_core::cpu::{Matrix, Store, gemm, math, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_simd};

use super::problem::{Problem, Solution};
use super::visibility::ItemVisibility;
use crate::ops::lanes;

/// The sides of a tile, which stays in the second-level cache.
const TILE_QUERIES: usize = 192;
const TILE_KEYS: usize = 256;

/// The rows of one batch item of a tensor.
#[derive(Clone, Copy)]
struct Rows<'a, T> {
    data: &'a [T],
    count: usize,
    width: usize,
}

impl<'a, T: Float> Rows<'a, T> {
    fn of(tensor: &'a Tensor, item: usize) -> Result<Self> {
        let (count, width) = (tensor.length(-2)?, tensor.length(-1)?);
        Ok(Self { data: &tensor.as_slice()?[item * count * width..][..count * width], count, width })
    }

    fn slice(self, rows: &Range<usize>) -> &'a [T] {
        &self.data[rows.start * self.width..rows.end * self.width]
    }

    fn matrix(self, rows: &Range<usize>) -> Result<Matrix<'a, T>> {
        Matrix::row_major(self.slice(rows), [rows.len(), self.width])
    }
}

/// A tile of queries × keys, which is 0 for every pair that is left out.
struct Weights<'a, T, F> {
    values: &'a [T],
    queries: &'a Range<usize>,
    keys: &'a Range<usize>,
    /// Whether a query and a key form a pair that is not left out.
    is_pair: F,
}

/// Which of a tile's two axes a product runs over.
#[derive(Clone, Copy, PartialEq)]
enum Over {
    Keys,
    Queries,
}

impl<T: Float, F: Fn(usize, usize) -> bool> Weights<'_, T, F> {
    /// Adds the weighted sums of `factor`'s rows to `sums`, which starts with the tile's first row along the other axis.
    fn add_product(&self, over: Over, factor: Rows<T>, sums: &mut [T]) -> Result<()> {
        let (width, tile) = (factor.width, Matrix::row_major(self.values, [self.queries.len(), self.keys.len()])?);
        let (tile, results, terms) = match over {
            Over::Keys => (tile, self.queries, self.keys),
            Over::Queries => (tile.transposed(), self.keys, self.queries),
        };
        let rows = factor.slice(terms);
        if lanes::are_finite(rows) {
            return gemm(sums, width, tile, factor.matrix(terms)?, Store::Add);
        }
        // A row that is not finite stays out of the matrix product, and is added only where it has a pair.
        let mut finite = Buffer::zeroed(rows.len())?;
        for ((term, row), copy) in terms.clone().zip(rows.chunks(width)).zip(finite.chunks_mut(width)) {
            if lanes::are_finite(row) {
                copy.copy_from_slice(row);
                continue;
            }
            for (result, sums) in results.clone().zip(sums.chunks_mut(width)) {
                let (query, key) = if over == Over::Keys { (result, term) } else { (term, result) };
                if (self.is_pair)(query, key) {
                    let weight = self.values[(query - self.queries.start) * self.keys.len() + key - self.keys.start];
                    sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += weight * value);
                }
            }
        }
        gemm(sums, width, tile, Matrix::row_major(&finite, [terms.len(), width])?, Store::Add)
    }
}

/// One batch item.
struct Item<'a, T> {
    problem: &'a Problem,
    index: usize,
    visibility: ItemVisibility<'a>,
    queries: Rows<'a, T>,
    keys: Rows<'a, T>,
    values: Rows<'a, T>,
}

/// The output is not empty, here and in [`backward`].
pub(super) fn forward<T: Float>(problem: &Problem) -> Result<Solution> {
    let (length, width, last) = (problem.queries.length(-2)?, problem.values.length(-1)?, problem.queries.rank() - 1);
    let mut output = Tensor::zeros(problem.queries.shape().replace_axis(last, &[width]), T::DTYPE)?;
    let mut log_sums = Tensor::zeros(problem.queries.shape().replace_axis(last, &[1]), T::DTYPE)?;
    let mut jobs = Vec::new();
    let items = output.as_slice_mut::<T>()?.chunks_mut(length * width).zip(log_sums.as_slice_mut()?.chunks_mut(length));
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

/// A job is a whole batch item, so that its sums over tiles have one order.
pub(super) fn backward<T: Float>(
    problem: &Problem,
    solution: &Solution,
    dy: &Tensor,
    needs: [bool; 3],
) -> Result<[Option<Tensor>; 3]> {
    let zeros = |input: usize, like: &Tensor| needs[input].then(|| Tensor::zeros(like.shape(), T::DTYPE)).transpose();
    let mut gradients = [zeros(0, &problem.queries)?, zeros(1, &problem.keys)?, zeros(2, &problem.values)?];
    let (count, mut parts) = (solution.log_sums.len() / dy.length(-2)?, Vec::new());
    for gradient in &mut gradients {
        let all = gradient.as_mut().map(Tensor::as_slice_mut::<T>).transpose()?.unwrap_or_default();
        parts.push(all.chunks_mut((all.len() / count).max(1)));
    }
    let jobs = (0..count).map(|index| (index, [0, 1, 2].map(|input| parts[input].next().unwrap_or_default())));
    parallel::try_for_each_with(
        jobs,
        || Ok([tile_buffer(problem)?, tile_buffer(problem)?]),
        |scratch, (index, gradients)| Item::new(problem, index)?.differentiate(solution, dy, gradients, scratch),
    )?;
    Ok(gradients)
}

impl<'a, T: Float> Item<'a, T> {
    fn new(problem: &'a Problem, index: usize) -> Result<Self> {
        let rows = |tensor| Rows::of(tensor, index);
        Ok(Self {
            problem,
            index,
            visibility: problem.visibility.of_item(index)?,
            queries: rows(&problem.queries)?,
            keys: rows(&problem.keys)?,
            values: rows(&problem.values)?,
        })
    }

    fn key_tiles(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<T> {
        tiles(self.problem.visibility.reach(queries, self.keys.count), TILE_KEYS)
    }

    /// scale·q kᵀ, with −∞ where a key is hidden.
    fn scores<'s>(&self, queries: &Range<usize>, keys: &Range<usize>, scratch: &'s mut [T]) -> Result<&'s mut [T]> {
        let (scores, scale) = (&mut scratch[..queries.len() * keys.len()], T::from_f64(self.problem.scale));
        gemm(scores, keys.len(), self.queries.matrix(queries)?, self.keys.matrix(keys)?.transposed(), Store::Replace)?;
        with_simd!(_ => {
            scores.iter_mut().for_each(|score| *score *= scale);
            self.visibility.hide(scores, queries, keys);
        });
        Ok(scores)
    }

    fn attend(&self, queries: &Range<usize>, output: &mut [T], log_sums: &mut [T], scratch: &mut [T]) -> Result<()> {
        let (width, mut running) = (self.values.width, [RunningSum::new(); TILE_QUERIES]);
        for keys in self.key_tiles(queries) {
            let weights = self.scores(queries, &keys, scratch)?;
            with_simd!(_ => {
                for ((row, output), sum) in weights.chunks_mut(keys.len()).zip(output.chunks_mut(width)).zip(&mut running) {
                    sum.absorb(row, output);
                }
            });
            let is_pair = |query, key| self.visibility.sees(query, key);
            Weights { values: weights, queries, keys: &keys, is_pair }.add_product(Over::Keys, self.values, output)?;
        }
        for ((output, log_sum), RunningSum { largest, total }) in output.chunks_mut(width).zip(log_sums).zip(running) {
            let (factor, log) =
                if total == 0.0 { (0.0, f64::INFINITY) } else { (total.recip(), largest.as_f64() + math::ln(total)) };
            output.iter_mut().for_each(|value| *value *= T::from_f64(factor));
            *log_sum = T::from_f64(log);
        }
        Ok(())
    }

    /// With the weights P: dv = Pᵀ·dy, dS = scale·P∘(dy·vᵀ − Σ dy∘y), dq = dS·k and dk = dSᵀ·q.
    fn differentiate(
        &self,
        solution: &Solution,
        dy: &Tensor,
        [by_queries, by_keys, by_values]: [&mut [T]; 3],
        [first_scratch, second_scratch]: &mut [Buffer<T>; 2],
    ) -> Result<()> {
        let rows = |tensor| Rows::<T>::of(tensor, self.index);
        let (dy, y, log_sums) = (rows(dy)?, rows(&solution.output)?, rows(&solution.log_sums)?);
        let scale = T::from_f64(self.problem.scale);
        // Σ dy∘y for each query, or `None` if its cotangent is all zero.
        let mut offsets = [None; TILE_QUERIES];
        for queries in tiles(self.queries.count, TILE_QUERIES) {
            let pairs = dy.slice(&queries).chunks(y.width).zip(y.slice(&queries).chunks(y.width));
            for (offset, (dy, y)) in offsets.iter_mut().zip(pairs) {
                let is_used = dy.iter().any(|&dy| dy != T::zero());
                *offset = is_used.then(|| T::from_f64(lanes::sum([dy, y], |[dy, y]| dy * y)));
            }
            for keys in self.key_tiles(&queries) {
                let weights = self.scores(&queries, &keys, first_scratch)?;
                let slopes = &mut second_scratch[..weights.len()];
                gemm(
                    slopes,
                    keys.len(),
                    dy.matrix(&queries)?,
                    self.values.matrix(&keys)?.transposed(),
                    Store::Replace,
                )?;
                with_simd!(_ => {
                    let rows = weights.chunks_mut(keys.len()).zip(slopes.chunks_mut(keys.len()));
                    for ((weights, slopes), (&log_sum, offset)) in rows.zip(log_sums.slice(&queries).iter().zip(offsets)) {
                        let Some(offset) = offset else {
                            weights.fill(T::zero());
                            slopes.fill(T::zero());
                            continue;
                        };
                        for (score, slope) in weights.iter_mut().zip(slopes) {
                            let (weight, is_hidden) = (math::exp(*score - log_sum), *score == T::neg_infinity());
                            *slope = if is_hidden { T::zero() } else { scale * weight * (*slope - offset) };
                            *score = if is_hidden { T::zero() } else { weight };
                        }
                    }
                });
                let is_pair =
                    |query: usize, key| offsets[query - queries.start].is_some() && self.visibility.sees(query, key);
                for (values, over, factor, gradient, first) in [
                    (&*weights, Over::Queries, dy, &mut *by_values, keys.start),
                    (&*slopes, Over::Keys, self.keys, &mut *by_queries, queries.start),
                    (&*slopes, Over::Queries, self.queries, &mut *by_keys, keys.start),
                ] {
                    // A gradient that is not wanted is empty.
                    if !gradient.is_empty() {
                        let weights = Weights { values, queries: &queries, keys: &keys, is_pair };
                        weights.add_product(over, factor, &mut gradient[first * factor.width..])?;
                    }
                }
            }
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

fn tiles(count: usize, side: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(side).map(move |start| start..count.min(start + side))
}

fn tile_buffer<T: Float>(problem: &Problem) -> Result<Buffer<T>> {
    Buffer::dirty(problem.queries.length(-2)?.min(TILE_QUERIES) * problem.keys.length(-2)?.min(TILE_KEYS))
}
