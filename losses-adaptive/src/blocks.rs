//! Sharing a kernel's output among threads, and writing it over the input where that is allowed.

use std::ops::Range;

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor};

/// `len` elements in rows of `row_len`, cut into blocks of `height` by `width`. The last row may be short.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub len: usize,
    pub row_len: usize,
    pub height: usize,
    pub width: usize,
}

impl Blocks {
    /// The number of blocks from top to bottom.
    pub(crate) fn down(self) -> usize {
        self.len.div_ceil(self.row_len).div_ceil(self.height)
    }

    fn across(self) -> usize {
        self.row_len.div_ceil(self.width)
    }

    pub(crate) fn count(self) -> usize {
        self.down() * self.across()
    }

    /// The rows and the columns of a block.
    pub(crate) fn extent(self, block: usize) -> (Range<usize>, Range<usize>) {
        let (top, left) = (block / self.across() * self.height, block % self.across() * self.width);
        let bottom = self.len.div_ceil(self.row_len).min(top + self.height);
        (top..bottom, left..self.row_len.min(left + self.width))
    }

    /// Each block's pieces of the rows of `data`. They are listed one band of blocks at a time, so the lists stay
    /// small. Without data, every list is empty.
    pub(crate) fn split<T>(self, data: Option<&mut [T]>) -> impl ExactSizeIterator<Item = Vec<&mut [T]>> {
        let mut bands = data.unwrap_or_default().chunks_mut(self.height * self.row_len);
        let mut pending = Vec::new().into_iter();
        (0..self.count()).map(move |block| {
            if block % self.across() == 0
                && let Some(band) = bands.next()
            {
                let height = band.len().div_ceil(self.row_len);
                let mut lists: Vec<_> = (0..self.across()).map(|_| Vec::with_capacity(height)).collect();
                for row in band.chunks_mut(self.row_len) {
                    lists.iter_mut().zip(row.chunks_mut(self.width)).for_each(|(list, piece)| list.push(piece));
                }
                pending = lists.into_iter();
            }
            pending.next().unwrap_or_default()
        })
    }
}

/// Runs `kernel` to turn `x` into a tensor of the same shape.
///
/// If the storage of `x` is shared, `kernel` gets its elements and a fresh output. Otherwise it gets `None`, and the
/// output holds the input.
pub(crate) fn overwrite<T: Float>(
    mut x: Tensor,
    kernel: impl FnOnce(Option<&[T]>, &mut [T]) -> Result<()>,
) -> Result<Tensor> {
    if x.is_shared() && x.is_contiguous() {
        let mut out = Buffer::dirty(x.len())?;
        kernel(Some(x.as_slice()?), &mut out)?;
        return Tensor::from_buffer(out, x.shape());
    }
    kernel(None, x.as_slice_mut()?)?;
    Ok(x)
}
