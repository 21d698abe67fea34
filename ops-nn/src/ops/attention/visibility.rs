//! Which keys each query sees.

use std::ops::Range;

use autograd::Saved;
use tensor_core::{Context, DType, Float, Result, Shape, Tensor, ensure};

#[derive(Clone, Saved)]
pub(super) struct Visibility {
    pub is_causal: bool,
    /// Contiguous, and of length 1 along each axis over which it broadcasts.
    mask: Option<Tensor>,
    /// The length of each axis of the scores, and the mask's stride along it.
    axes: Vec<(usize, usize)>,
}

impl Visibility {
    pub(super) fn new(is_causal: bool, mask: Option<&Tensor>, scores: &Shape) -> Result<Self> {
        let Some(mask) = mask else { return Ok(Self { is_causal, mask: None, axes: Vec::new() }) };
        ensure!(
            mask.dtype() == DType::Bool,
            DType,
            "the mask must be bool, and true where a key is visible, got {}",
            mask.dtype()
        );
        let mut mask = mask.expand(scores).context("the mask")?;
        for axis in 0..scores.len() {
            if mask.strides()[axis] == 0 {
                mask = mask.narrow(axis, ..scores[axis].min(1))?;
            }
        }
        let mask = mask.contiguous()?;
        let stride = |axis: usize| if mask.shape()[axis] == 1 { 0 } else { mask.strides()[axis].unsigned_abs() };
        let axes = (0..scores.len()).map(|axis| (scores[axis], stride(axis))).collect();
        Ok(Self { is_causal, mask: Some(mask), axes })
    }

    /// The mask with the shape of the scores, and its strides along the queries and the keys.
    pub(super) fn expanded_mask(&self) -> Result<(Option<Tensor>, [usize; 2])> {
        let (Some(mask), &[.., (_, query_stride), (_, key_stride)]) = (&self.mask, &self.axes[..]) else {
            return Ok((None, [0; 2]));
        };
        Ok((Some(mask.expand(self.axes.iter().map(|axis| axis.0).collect::<Shape>())?), [query_stride, key_stride]))
    }

    /// How many of `count` keys, from the first, hold all that these queries see.
    pub(super) fn reach(&self, queries: &Range<usize>, count: usize) -> usize {
        if self.is_causal { queries.end.min(count) } else { count }
    }

    /// What the queries of one batch item see, if the mask is on the CPU.
    pub(super) fn of_item(&self, item: usize) -> Result<ItemVisibility<'_>> {
        let (Some(mask), &[ref batch @ .., (_, query_stride), (_, key_stride)]) = (&self.mask, &self.axes[..]) else {
            return Ok(ItemVisibility { is_causal: self.is_causal, mask: &[true], query_stride: 0, key_stride: 0 });
        };
        let advance =
            |(rest, start), (length, stride): &(usize, usize)| (rest / length, start + rest % length * stride);
        let (_, start) = batch.iter().rev().fold((item, 0), advance);
        Ok(ItemVisibility { is_causal: self.is_causal, mask: &mask.as_slice()?[start..], query_stride, key_stride })
    }
}

/// The [`Visibility`] of one batch item.
#[derive(Clone, Copy)]
pub(super) struct ItemVisibility<'a> {
    is_causal: bool,
    mask: &'a [bool],
    query_stride: usize,
    /// 0 or 1.
    key_stride: usize,
}

impl ItemVisibility<'_> {
    pub(super) fn sees(&self, query: usize, key: usize) -> bool {
        !(self.is_causal && key > query) && self.mask[query * self.query_stride + key * self.key_stride]
    }

    /// Sets the hidden ones among a tile of scores to −∞.
    #[inline(always)]
    pub(super) fn hide<T: Float>(&self, scores: &mut [T], queries: &Range<usize>, keys: &Range<usize>) {
        for (row, query) in scores.chunks_mut(keys.len()).zip(queries.clone()) {
            if self.is_causal {
                row[(query + 1).clamp(keys.start, keys.end) - keys.start..].fill(T::neg_infinity());
            }
            let visible = &self.mask[query * self.query_stride + keys.start * self.key_stride..];
            if self.key_stride != 0 {
                for (score, &is_visible) in row.iter_mut().zip(visible) {
                    *score = if is_visible { *score } else { T::neg_infinity() };
                }
            } else if !visible[0] {
                row.fill(T::neg_infinity());
            }
        }
    }
}
