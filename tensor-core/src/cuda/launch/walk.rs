//! The host's side of the prelude's `Divisor` and `Walk`.

use crate::shape::{PerAxis, merge_axes};
use crate::{Result, Tensor, ensure};

/// The axes of a walk, after those that step as one have been joined.
const MOST_AXES: usize = 8;

/// The words of a `Divisor`. With the second, the high half of a product is the quotient or one less.
pub(super) fn divisor(value: u64) -> [u64; 2] {
    [value.max(1), u64::MAX / value.max(1)]
}

/// The positions of strided elements, from a tensor's first element.
#[derive(Debug)]
pub(in crate::cuda) struct Walk {
    offset: isize,
    /// Lengths and strides, the slowest first. There is at least one.
    axes: PerAxis<(usize, isize)>,
}

impl Walk {
    pub(in crate::cuda) const WORDS: usize = 2 + 3 * MOST_AXES;

    pub(in crate::cuda) fn new(axes: impl IntoIterator<Item = (usize, isize)>, offset: isize) -> Result<Self> {
        let mut axes = merge_axes(axes);
        ensure!(
            axes.len() <= MOST_AXES,
            Limit,
            "on CUDA at most {MOST_AXES} axes can be strided apart, got {}",
            axes.len()
        );
        if axes.is_empty() {
            axes.push((1, 0));
        }
        Ok(Self { offset, axes })
    }

    /// Walks `x` in row-major order.
    pub(in crate::cuda) fn of(x: &Tensor) -> Result<Self> {
        Self::new(x.layout().axes(), 0)
    }

    pub(in crate::cuda) fn can_take(axes: impl IntoIterator<Item = (usize, isize)>) -> bool {
        merge_axes(axes).len() <= MOST_AXES
    }

    /// `x`, or a contiguous copy if it has too many axes for a walk.
    pub(in crate::cuda) fn simplify(x: &Tensor) -> Result<Tensor> {
        if x.rank() <= MOST_AXES || Self::can_take(x.layout().axes()) { Ok(x.clone()) } else { x.copy() }
    }

    /// The walk as a kernel sees it.
    pub(in crate::cuda) fn words(&self) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        (words[0], words[1]) = (self.offset as u64, self.axes.len() as u64);
        for (axis, &(length, stride)) in words[2..].as_chunks_mut().0.iter_mut().zip(self.axes.iter().rev()) {
            let [value, inverse] = divisor(length as u64);
            *axis = [value, inverse, stride as u64];
        }
        words
    }

    /// The distance between neighbours.
    pub(in crate::cuda) fn inner_stride(&self) -> isize {
        self.axes[self.axes.len() - 1].1
    }

    /// Whether each group of four elements lies within one run of the fastest axis.
    pub(in crate::cuda) fn runs_hold_packs(&self) -> bool {
        self.axes.len() == 1 || self.axes[self.axes.len() - 1].0.is_multiple_of(4)
    }

    /// Whether each group of four elements is an aligned `Pack`, for elements of `size` bytes from `address`.
    pub(in crate::cuda) fn is_packed(&self, address: u64, size: usize) -> bool {
        self.inner_stride() == 1
            && self.runs_hold_packs()
            && (address / size as u64).wrapping_add_signed(self.offset as i64).is_multiple_of(4)
            && self.axes.iter().rev().skip(1).all(|axis| axis.1 % 4 == 0)
    }
}
