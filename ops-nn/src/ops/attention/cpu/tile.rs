//! A tile of scores, and the products that both passes take with it.

use std::ops::Range;

use tensor_core::cpu::{Matrix, Store, gemm};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_simd};

use crate::ops::attention::pairs::ItemPairs;
use crate::ops::attention::problem::Problem;
use crate::ops::lanes;

/// The sides of a tile, which stays in the second-level cache.
pub(super) const TILE_QUERIES: usize = 192;
pub(super) const TILE_KEYS: usize = 256;

/// The rows of one batch item of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a, T> {
    data: &'a [T],
    pub count: usize,
    pub width: usize,
}

impl<'a, T: Float> Rows<'a, T> {
    pub(super) fn of(tensor: &'a Tensor, item: usize) -> Result<Self> {
        let (count, width) = (tensor.length(-2)?, tensor.length(-1)?);
        Ok(Self { data: &tensor.as_slice()?[item * count * width..][..count * width], count, width })
    }

    pub(super) fn slice(self, rows: &Range<usize>) -> &'a [T] {
        &self.data[rows.start * self.width..rows.end * self.width]
    }

    pub(super) fn matrix(self, rows: &Range<usize>) -> Result<Matrix<'a, T>> {
        Matrix::row_major(self.slice(rows), [rows.len(), self.width])
    }
}

/// A tile of queries × keys, which is 0 for every pair that is left out.
pub(super) struct Weights<'a, T, F> {
    pub values: &'a [T],
    pub queries: &'a Range<usize>,
    pub keys: &'a Range<usize>,
    /// Whether a query and a key form a pair that is not left out.
    pub is_pair: F,
}

/// Which of a tile's two axes a product runs over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Over {
    Keys,
    Queries,
}

impl<T: Float, F: Fn(usize, usize) -> bool> Weights<'_, T, F> {
    /// Adds the weighted sums of `factor`'s rows to `sums`, which starts with the tile's first row along the other axis.
    pub(super) fn add_product(&self, over: Over, factor: Rows<T>, sums: &mut [T]) -> Result<()> {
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

/// One batch item of the queries, with its keys and values.
pub(super) struct Item<'a, T> {
    pub problem: &'a Problem,
    pub index: usize,
    pub pairs: ItemPairs<'a, T>,
    pub queries: Rows<'a, T>,
    pub keys: Rows<'a, T>,
    pub values: Rows<'a, T>,
}

impl<'a, T: Float> Item<'a, T> {
    pub(super) fn new(problem: &'a Problem, index: usize) -> Result<Self> {
        let rows = |tensor| Rows::of(tensor, index / problem.group);
        Ok(Self {
            problem,
            index,
            pairs: problem.pairs.of_item(problem.first_item + index)?,
            queries: Rows::of(&problem.queries, index)?,
            keys: rows(&problem.keys)?,
            values: rows(&problem.values)?,
        })
    }

    /// scale·q kᵀ + bias, with −∞ where a key is hidden.
    pub(super) fn scores<'s>(
        &self,
        queries: &Range<usize>,
        keys: &Range<usize>,
        scratch: &'s mut [T],
    ) -> Result<&'s mut [T]> {
        let (scores, scale) = (&mut scratch[..queries.len() * keys.len()], T::from_f64(self.problem.scale));
        gemm(scores, keys.len(), self.queries.matrix(queries)?, self.keys.matrix(keys)?.transposed(), Store::Replace)?;
        with_simd!(_ => {
            scores.iter_mut().for_each(|score| *score *= scale);
            self.pairs.adjust(scores, queries, keys);
        });
        Ok(scores)
    }
}

pub(super) fn tiles(count: usize, side: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(side).map(move |start| start..count.min(start + side))
}

pub(super) fn tile_buffer<T: Float>(problem: &Problem) -> Result<Buffer<T>> {
    Buffer::dirty(problem.queries.length(-2)?.min(TILE_QUERIES) * problem.keys.length(-2)?.min(TILE_KEYS))
}
