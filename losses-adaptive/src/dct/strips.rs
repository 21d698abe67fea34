//! Bringing the lines along an axis side by side for [`Basis`], one cache-sized strip at a time.

use tensor_core::cpu::{Matrix, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_simd};

use super::Direction;
use super::basis::{Basis, panel_width};
use crate::blocks::{Blocks, overwrite};

/// Panels in a strip. Its rows are long enough to be prefetched, and their odd length spreads them over the cache.
const PANELS: usize = 7;

/// `x` must not be empty, and the axis must have a length of at least 2.
pub(super) fn transform<T: Float>(x: Tensor, axis: usize, direction: Direction) -> Result<Tensor> {
    let (length, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product());
    let axis = Strips { basis: Basis::<T>::new(length, direction)?, length, inner };
    overwrite(x, |source, out| {
        if 2 * inner > panel_width::<T>() {
            axis.by_copying(source, out)
        } else {
            axis.by_transposing(source, out)
        }
    })
}

/// The transform along the middle axis of an array of shape `[_, length, inner]`.
struct Strips<T: Float> {
    basis: Basis<T>,
    length: usize,
    inner: usize,
}

impl<T: Float> Strips<T> {
    /// Where neighbouring lines already lie side by side, a strip is some columns of one matrix.
    fn by_copying(&self, source: Option<&[T]>, out: &mut [T]) -> Result<()> {
        let width = self.inner.next_multiple_of(panel_width::<T>()).min(PANELS * panel_width::<T>());
        let blocks = Blocks { len: out.len(), row_len: self.inner, height: self.length, width };
        let jobs = blocks.split(Some(out)).enumerate();
        parallel::try_for_each_with(
            jobs,
            || self.scratch(width),
            |scratch, (block, mut out)| {
                let ((rows, columns), (strip, packed)) =
                    (blocks.extent(block), scratch.split_at_mut(self.length * width));
                for ((to, out), row) in strip.chunks_mut(width).zip(&out).zip(rows) {
                    let from = source.map_or(&**out, |x| &x[row * self.inner..][columns.clone()]);
                    to[..columns.len()].copy_from_slice(from);
                }
                self.transform_panels(strip, columns.len(), packed);
                for (out, from) in out.iter_mut().zip(strip.chunks(width)) {
                    out.copy_from_slice(&from[..columns.len()]);
                }
                Ok(())
            },
        )
    }

    /// Where few lines or none lie side by side, a strip is the transpose of as many matrices as a panel has lanes.
    fn by_transposing(&self, source: Option<&[T]>, out: &mut [T]) -> Result<()> {
        let (lanes, matrix_len) = (panel_width::<T>(), self.length * self.inner);
        let (width, strip_len) = (self.inner * lanes, matrix_len * lanes);
        let job_len = (parallel::GRAIN / 4).next_multiple_of(strip_len);
        parallel::try_for_each_with(
            out.chunks_mut(job_len).enumerate(),
            || self.scratch(width),
            |scratch, (job, out)| {
                let (strip, packed) = scratch.split_at_mut(strip_len);
                for (out, start) in out.chunks_mut(strip_len).zip((job * job_len..).step_by(strip_len)) {
                    let (from, count) =
                        (source.map_or(&*out, |x| &x[start..][..out.len()]), out.len() / matrix_len);
                    Matrix::row_major(from, [count, matrix_len])?.transposed().copy_to(strip, lanes)?;
                    self.transform_panels(strip, width, packed);
                    Matrix::strided(strip, [count, matrix_len], [1, lanes])?.copy_to(out, matrix_len)?;
                }
                Ok(())
            },
        )
    }

    /// Room for a strip and one more panel. Lanes past the last line keep old values, which reach no other lane.
    fn scratch(&self, width: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(self.length * (width + panel_width::<T>()))
    }

    fn transform_panels(&self, strip: &mut [T], lines: usize, packed: &mut [T]) {
        let stride = strip.len() / self.length;
        with_simd!(simd => for left in (0..lines).step_by(panel_width::<T>()) {
            self.basis.transform(simd, &mut strip[left..], stride, packed);
        });
    }
}
