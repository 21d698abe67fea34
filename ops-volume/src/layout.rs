//! Batches whose channels lie first or last in memory, so that kernels copy neither kind.

use std::ops::Range;

use tensor_core::{Result, Shape, Tensor, ensure};

/// How a dense batch of samples × channels × voxels lies in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub samples: usize,
    pub channels: usize,
    pub voxels: usize,
    pub has_channels_last: bool,
}

/// Some voxels of one sample, in all channels.
pub(crate) struct Part<'a, T> {
    pub sample: usize,
    pub voxels: Range<usize>,
    /// One for each channel, or one for all if they lie last.
    slices: Vec<&'a mut [T]>,
}

impl Layout {
    /// The layout that `x`, which has at least two axes, is in or nearest to.
    pub(crate) fn of(x: &Tensor) -> Self {
        let (shape, step) = (x.shape(), |axis: usize| x.strides()[axis].unsigned_abs());
        let has_channels_last = shape[1] > 1 && (2..x.rank()).all(|axis| shape[axis] == 1 || step(1) < step(axis));
        Self { samples: shape[0], channels: shape[1], voxels: shape[2..].iter().product(), has_channels_last }
    }

    pub(crate) fn len(self) -> usize {
        self.samples * self.channels * self.voxels
    }

    /// From one voxel of a channel to the next.
    pub(crate) fn step(self) -> usize {
        if self.has_channels_last { self.channels } else { 1 }
    }

    /// A contiguous tensor of the elements of `x` in this order. It copies only if they lie otherwise.
    pub(crate) fn arrange(self, x: &Tensor) -> Result<Tensor> {
        if self.has_channels_last { x.move_axis(1, -1)?.contiguous() } else { x.contiguous() }
    }

    /// The batch of this shape whose elements `arranged` has in this order.
    pub(crate) fn restore(self, arranged: &Tensor, shape: &Shape) -> Result<Tensor> {
        let mut stored = shape.clone();
        stored[1..].rotate_left(self.has_channels_last.into());
        arranged.reshape(stored)?.move_axis(if self.has_channels_last { -1 } else { 1 }, 1)
    }

    /// The values from a channel's first voxel to its last.
    pub(crate) fn channel<T>(self, data: &[T], sample: usize, channel: usize) -> &[T] {
        let start =
            sample * self.channels * self.voxels + channel * if self.has_channels_last { 1 } else { self.voxels };
        &data[start..=start + (self.voxels - 1) * self.step()]
    }

    /// Fills `out` with a channel's voxels from `first` on.
    #[inline(always)]
    pub(crate) fn read<T: Copy>(self, data: &[T], [sample, channel, first]: [usize; 3], out: &mut [T]) {
        gather(&self.channel(data, sample, channel)[first * self.step()..], self.step(), out);
    }

    /// Each sample with each run of up to `len` of its voxels.
    pub(crate) fn jobs(self, len: usize) -> impl ExactSizeIterator<Item = (usize, Range<usize>)> {
        let count = self.voxels.div_ceil(len);
        (0..self.samples * count)
            .map(move |job| (job / count, job % count * len..self.voxels.min((job % count + 1) * len)))
    }

    /// `data`, which is not empty, cut as [`Layout::jobs`] are.
    pub(crate) fn parts<T>(self, data: &mut [T], len: usize) -> impl ExactSizeIterator<Item = Part<'_, T>> {
        let (mut samples, mut rests) = (data.chunks_mut(self.channels * self.voxels), Vec::new());
        self.jobs(len).map(move |(sample, voxels)| {
            if voxels.start == 0 {
                rests = samples.next().unwrap_or_default().chunks_mut(self.voxels * self.step()).collect();
            }
            let slices = rests.iter_mut().filter_map(|rest| rest.split_off_mut(..voxels.len() * self.step())).collect();
            Part { sample, voxels, slices }
        })
    }
}

impl<T: Copy> Part<'_, T> {
    /// A channel's values from its first voxel on, and the distance between them.
    #[inline(always)]
    pub(crate) fn channel(&mut self, channel: usize) -> (&mut [T], usize) {
        match &mut self.slices[..] {
            [all] => {
                let step = all.len() / self.voxels.len();
                (&mut all[channel..], step)
            }
            slices => (slices[channel], 1),
        }
    }

    /// Fills `out` with a channel's voxels from `first` on, which counts from the start of the sample.
    #[inline(always)]
    pub(crate) fn read(&mut self, channel: usize, first: usize, out: &mut [T]) {
        let (skipped, (values, step)) = (first - self.voxels.start, self.channel(channel));
        gather(&values[skipped * step..], step, out);
    }

    /// The reverse of [`Part::read`].
    #[inline(always)]
    pub(crate) fn write(&mut self, channel: usize, first: usize, values: &[T]) {
        let (skipped, (out, step)) = (first - self.voxels.start, self.channel(channel));
        if step == 1 {
            out[skipped..][..values.len()].copy_from_slice(values);
        } else {
            out[skipped * step..].chunks_mut(step).zip(values).for_each(|(out, &value)| out[0] = value);
        }
    }
}

#[inline(always)]
fn gather<T: Copy>(values: &[T], step: usize, out: &mut [T]) {
    if step == 1 {
        out.copy_from_slice(&values[..out.len()]);
    } else {
        out.iter_mut().zip(values.chunks(step)).for_each(|(out, values)| *out = values[0]);
    }
}

/// `range` in pieces of up to `len`.
pub(crate) fn pieces(range: Range<usize>, len: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// The number of spatial axes of a batch of float images or volumes.
pub(crate) fn spatial_rank(x: &Tensor, name: &str) -> Result<usize> {
    let (shape, dtype) = (x.shape(), x.dtype());
    ensure!(
        matches!(x.rank(), 4 | 5),
        Shape,
        "the {name} must be samples × channels × two or three spatial axes, got the shape {shape}"
    );
    ensure!(dtype.is_float(), DType, "the {name} must be bf16, f16, f32 or f64, got {dtype}");
    Ok(x.rank() - 2)
}

/// The same for a field of vectors, which has a channel for each spatial axis.
pub(crate) fn field_rank(field: &Tensor, name: &str) -> Result<usize> {
    let (rank, shape) = (spatial_rank(field, name)?, field.shape());
    ensure!(
        shape[1] == rank,
        Shape,
        "the {name} must have a channel for each of its {rank} spatial axes, got the shape {shape}"
    );
    Ok(rank)
}
