//! The map from a tensor's indices to positions in its storage.

use std::cmp::Reverse;

use super::{INLINE_RANK, PerAxis, Shape};
use crate::{Result, ensure};

/// Element `i` lies at `offset + Σ i[axis] · strides[axis]`. The shape is always within the limits.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub strides: PerAxis<isize>,
    pub offset: isize,
}

impl Layout {
    /// The last axis varies fastest.
    #[inline]
    pub(crate) fn row_major(shape: Shape) -> Self {
        let order = 0..shape.len();
        Self::dense(shape, order)
    }

    /// A layout without gaps whose axes lie in `order`, the slowest first.
    #[inline]
    pub(crate) fn dense(shape: Shape, order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (mut strides, mut stride) = (zero_strides(shape.len()), 1);
        for axis in order.rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Self { shape, strides, offset: 0 }
    }

    /// Builds a layout from the length and stride of each axis.
    pub(crate) fn from_axes(axes: impl IntoIterator<Item = (usize, isize)>, offset: isize) -> Self {
        let (lengths, strides): (PerAxis<_>, _) = axes.into_iter().unzip();
        Self { shape: lengths[..].into(), strides, offset }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The length and stride of one axis.
    #[inline]
    pub(crate) fn axis(&self, axis: usize) -> (usize, isize) {
        (self.shape[axis], self.strides[axis])
    }

    /// The length and stride of each axis.
    #[inline]
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    #[inline]
    pub(crate) fn is_row_major(&self) -> bool {
        fills_without_gaps(self.axes()) || self.len() == 0
    }

    /// Whether the elements fill one stretch of storage, in any order of the axes.
    #[inline]
    pub(crate) fn is_dense(&self) -> bool {
        self.is_row_major() || fills_without_gaps(self.memory_order().into_iter().map(|axis| self.axis(axis)))
    }

    /// Whether some elements share a position.
    pub(crate) fn is_broadcast(&self) -> bool {
        self.axes().any(|(length, stride)| length > 1 && stride == 0)
    }

    /// The axes from the largest stride to the smallest.
    pub(crate) fn memory_order(&self) -> PerAxis<usize> {
        let mut order: PerAxis<usize> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| Reverse(self.strides[axis].unsigned_abs()));
        order
    }

    /// Repeats the elements along new leading axes and along axes of length 1.
    pub(crate) fn broadcast_to(&self, shape: &Shape) -> Result<Self> {
        let fits = self.shape.len() <= shape.len()
            && self.shape.iter().rev().zip(shape.iter().rev()).all(|(&own, &wanted)| own == wanted || own == 1);
        ensure!(fits, Shape, "the shape {} does not broadcast to {shape}", self.shape);
        shape.element_count()?;
        let mut strides = zero_strides(shape.len());
        for (stride, (length, own)) in strides.iter_mut().rev().zip(self.axes().rev()) {
            *stride = if length == 1 { 0 } else { own };
        }
        Ok(Self { shape: shape.clone(), strides, offset: self.offset })
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub(crate) fn reshape(&self, shape: &Shape) -> Option<Self> {
        let mut result = Self { offset: self.offset, ..Self::row_major(shape.clone()) };
        if self.is_row_major() {
            return Some(result);
        }
        // Each new axis must be a factor of one evenly spaced run of the old layout.
        let mut runs = merge_axes(self.axes());
        let (mut left, mut stride) = (1, 1);
        for (&length, new_stride) in shape.iter().zip(&mut result.strides).rev() {
            if left == 1 && length > 1 {
                (left, stride) = runs.pop()?;
            }
            if left % length != 0 {
                return None;
            }
            *new_stride = stride;
            (left, stride) = (left / length, stride * length as isize);
        }
        Some(result)
    }
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), strides: PerAxis::from_slice(&self.strides), offset: self.offset }
    }
}

/// Unlike `from_elem`, this compiles to a few stores, and a small op makes a layout each time.
#[inline]
fn zero_strides(rank: usize) -> PerAxis<isize> {
    if rank <= INLINE_RANK { PerAxis::from_buf_and_len([0; INLINE_RANK], rank) } else { vec![0; rank].into() }
}

#[inline]
fn fills_without_gaps(axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> bool {
    let mut expected = 1;
    axes.rev().all(|(length, stride)| {
        let fits = length == 1 || stride == expected;
        expected *= length as isize;
        fits
    })
}

/// Drops axes of length 1 and joins neighbours that step as one. The order of the elements stays.
pub(crate) fn merge_axes(axes: impl IntoIterator<Item = (usize, isize)>) -> PerAxis<(usize, isize)> {
    let mut merged = PerAxis::<(usize, isize)>::new();
    for (length, stride) in axes.into_iter().filter(|&(length, _)| length != 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == stride * length as isize => *outer = (outer.0 * length, stride),
            _ => merged.push((length, stride)),
        }
    }
    merged
}
