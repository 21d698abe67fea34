//! What is known of each pair of a query and a key: whether the query sees the key, the bias, and the dropout.

use std::ops::Range;

use autograd::{Region, Saved};
use tensor_core::{Context, DType, Element, Float, Result, Shape, Tensor, ensure};

use crate::ops::layers::drops::{Drops, RUN};

#[derive(Clone, Saved)]
pub(super) struct Pairs {
    pub is_causal: bool,
    pub mask: Option<Table>,
    pub bias: Option<Table>,
    pub drops: Option<Drops>,
    /// The shape of the scores.
    pub shape: Shape,
}

/// A tensor that broadcasts to the scores.
#[derive(Clone, Saved)]
pub(super) struct Table {
    /// Contiguous, with the rank of the scores.
    pub values: Tensor,
}

impl Table {
    pub(super) fn mask(mask: &Tensor, scores: &Shape) -> Result<Self> {
        let dtype = mask.dtype();
        ensure!(dtype == DType::Bool, DType, "the mask must be bool, and true where a key is visible, got {dtype}");
        Self::compact(mask, scores).context("the mask")
    }

    /// A bias that wants a gradient keeps its shape, which is then the gradient's too.
    pub(super) fn bias(bias: &Tensor, scores: &Shape, wants_gradient: bool) -> Result<Self> {
        let compact = Self::compact(bias, scores).context("the bias")?;
        let shape: Shape =
            std::iter::repeat_n(1, scores.len() - bias.rank()).chain(bias.shape().iter().copied()).collect();
        let values = if wants_gradient {
            compact.values.expand(scores)?.slice(Region::whole(&shape).items())?
        } else {
            compact.values
        };
        Ok(Self { values: values.widened()?.contiguous()? })
    }

    /// It has length 1 along each axis over which `table` only repeats.
    fn compact(table: &Tensor, scores: &Shape) -> Result<Self> {
        let mut values = table.expand(scores)?;
        for axis in 0..scores.len() {
            if values.strides()[axis] == 0 {
                values = values.narrow(axis, ..scores[axis].min(1))?;
            }
        }
        Ok(Self { values: values.contiguous()? })
    }

    /// The strides along the queries and the keys. The second is 0 or 1.
    pub(super) fn steps(&self) -> [usize; 2] {
        [self.values.rank() - 2, self.values.rank() - 1].map(|axis| self.stride(axis))
    }

    /// Where the values of one batch item start.
    pub(super) fn start(&self, scores: &Shape, item: usize) -> usize {
        let advance = |(rest, start), axis| (rest / scores[axis], start + rest % scores[axis] * self.stride(axis));
        (0..scores.len() - 2).rev().fold((item, 0), advance).1
    }

    fn stride(&self, axis: usize) -> usize {
        if self.values.shape()[axis] == 1 { 0 } else { self.values.strides()[axis].unsigned_abs() }
    }

    fn of_item<E: Element>(&self, scores: &Shape, item: usize) -> Result<ItemTable<'_, E>> {
        Ok(ItemTable { values: &self.values.as_slice()?[self.start(scores, item)..], steps: self.steps() })
    }
}

impl Pairs {
    /// How many of `count` keys, from the first, hold all that these queries see.
    pub(super) fn reach(&self, queries: &Range<usize>, count: usize) -> usize {
        if self.is_causal { queries.end.min(count) } else { count }
    }

    /// The pairs of one batch item on the CPU.
    pub(super) fn of_item<T: Float>(&self, item: usize) -> Result<ItemPairs<'_, T>> {
        let (shape, rank) = (&self.shape, self.shape.len());
        Ok(ItemPairs {
            is_causal: self.is_causal,
            mask: self.mask.as_ref().map(|mask| mask.of_item(shape, item)).transpose()?,
            bias: self.bias.as_ref().map(|bias| bias.of_item(shape, item)).transpose()?,
            drops: self.drops.as_ref(),
            first_row: item * shape[rank - 2],
            row_len: shape[rank - 1].next_multiple_of(RUN),
        })
    }
}

#[derive(Clone, Copy)]
struct ItemTable<'a, E> {
    values: &'a [E],
    steps: [usize; 2],
}

impl<E: Copy> ItemTable<'_, E> {
    fn at(&self, query: usize, key: usize) -> E {
        self.values[query * self.steps[0] + key * self.steps[1]]
    }

    /// Replaces each of a query's scores, from `key` on, by `combine` of it and its value here.
    #[inline(always)]
    fn update<T: Copy>(&self, scores: &mut [T], query: usize, key: usize, combine: impl Fn(T, E) -> T) {
        let values = &self.values[query * self.steps[0] + key * self.steps[1]..];
        if self.steps[1] == 0 {
            scores.iter_mut().for_each(|score| *score = combine(*score, values[0]));
        } else {
            scores.iter_mut().zip(values).for_each(|(score, &value)| *score = combine(*score, value));
        }
    }
}

/// The [`Pairs`] of one batch item.
#[derive(Clone, Copy)]
pub(super) struct ItemPairs<'a, T> {
    is_causal: bool,
    mask: Option<ItemTable<'a, bool>>,
    bias: Option<ItemTable<'a, T>>,
    drops: Option<&'a Drops>,
    /// The dropout numbers the pairs of all items in rows of whole runs, one row for each query.
    first_row: usize,
    row_len: usize,
}

impl<T: Float> ItemPairs<'_, T> {
    pub(super) fn sees(&self, query: usize, key: usize) -> bool {
        !(self.is_causal && key > query)
            && self.mask.is_none_or(|mask| mask.at(query, key))
            && self.bias.is_none_or(|bias| bias.at(query, key) != T::neg_infinity())
    }

    /// Adds the bias to a tile of scores, and sets the hidden ones to −∞.
    #[inline(always)]
    pub(super) fn adjust(&self, scores: &mut [T], queries: &Range<usize>, keys: &Range<usize>) {
        let hidden = T::neg_infinity();
        for (row, query) in scores.chunks_mut(keys.len()).zip(queries.clone()) {
            if let Some(bias) = self.bias {
                bias.update(row, query, keys.start, |score, bias| if bias == hidden { hidden } else { score + bias });
            }
            if let Some(mask) = self.mask {
                mask.update(row, query, keys.start, |score, is_visible| if is_visible { score } else { hidden });
            }
            if self.is_causal {
                row[(query + 1).clamp(keys.start, keys.end) - keys.start..].fill(hidden);
            }
        }
    }

    /// Multiplies a query's values, from `key` on, by their factors of the dropout.
    #[inline(always)]
    pub(super) fn drop_out(&self, values: &mut [T], query: usize, key: usize) {
        if let Some(drops) = self.drops {
            drops.multiply_from((self.first_row + query) * self.row_len + key, values);
        }
    }
}
