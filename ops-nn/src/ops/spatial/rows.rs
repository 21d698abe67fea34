//! Batches as rows in memory, for ops that treat every channel alike and so can keep either order of the channels.

use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Element, Result, Shape, Tensor, cuda};

use super::images::from_channels_last;
use super::window::{AXES, as_volume};

/// A dense batch as volumes × depth × height × width × `inner`, where `inner` is the channels if they are last and
/// otherwise 1.
#[derive(Clone, Debug)]
pub(super) struct Rows {
    shape: Shape,
    is_channels_last: bool,
    pub sides: [usize; AXES],
    pub inner: usize,
}

/// Whether the channels of a batch are closer to each other in memory than its pixels.
pub(super) fn is_channels_last(x: &Tensor) -> bool {
    let step = |axis: usize| (x.shape()[axis] > 1).then(|| x.strides()[axis].unsigned_abs());
    step(1).is_some_and(|channel| (2..x.rank()).filter_map(step).all(|pixel| channel <= pixel))
}

impl Rows {
    pub(super) fn new(shape: &Shape, is_channels_last: bool) -> Self {
        let inner = if is_channels_last { shape[1] } else { 1 };
        Self { shape: shape.clone(), is_channels_last, sides: as_volume(&shape[2..], 1), inner }
    }

    /// A contiguous tensor of the elements of `x` in this order. It copies only if they lie otherwise.
    pub(super) fn arrange(&self, x: &Tensor) -> Result<Tensor> {
        if self.is_channels_last { x.move_axis(1, -1)?.contiguous() } else { x.contiguous() }
    }

    /// The batch whose elements are `values` in this order.
    pub(super) fn assemble<T: Element>(&self, values: Buffer<T>) -> Result<Tensor> {
        if self.is_channels_last {
            from_channels_last(values, &self.shape)
        } else {
            Tensor::from_buffer(values, &self.shape)
        }
    }

    /// A batch in this order for a CUDA kernel to fill, with the dtype and device of `like`.
    pub(super) fn dirty_like(&self, like: &Tensor) -> Result<Tensor> {
        let (mut stored, channels) = (self.shape.clone(), if self.is_channels_last { -1 } else { 1 });
        stored[1..].rotate_left(self.is_channels_last.into());
        cuda::dirty(stored, like.dtype(), like.device())?.move_axis(channels, 1)
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn row_len(&self) -> usize {
        self.sides[2] * self.inner
    }

    /// Where a row of a plane of a volume lies.
    #[inline]
    pub(super) fn row(&self, [volume, plane, row]: [usize; 3]) -> Range<usize> {
        let start = ((volume * self.sides[0] + plane) * self.sides[1] + row) * self.row_len();
        start..start + self.row_len()
    }

    /// The elements of one job, which are whole rows.
    pub(super) fn job_len(&self) -> usize {
        (parallel::GRAIN / 8).next_multiple_of(self.row_len())
    }

    /// The volume, plane and row of each of a job's rows.
    pub(super) fn of_job(&self, job: usize) -> impl Iterator<Item = [usize; 3]> {
        let ([depth, height, _], first) = (self.sides, job * self.job_len() / self.row_len());
        std::iter::successors(
            Some([first / height / depth, first / height % depth, first % height]),
            move |&[volume, plane, row]| {
                Some(match (plane + 1 < depth, row + 1 < height) {
                    (_, true) => [volume, plane, row + 1],
                    (true, false) => [volume, plane + 1, 0],
                    (false, false) => [volume + 1, 0, 0],
                })
            },
        )
    }
}
