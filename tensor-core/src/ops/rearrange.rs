//! Copies that move, repeat or blank elements.

use super::Comparison;
use crate::{Axis, Context, DType, Device, Result, Shape, Tensor, ensure, located};

#[located]
impl Tensor {
    /// Moves each element `shift` places along `axis`. Those that pass one end come back at the other.
    pub fn roll(&self, axis: impl Axis, shift: isize) -> Result<Tensor> {
        let length = self.length(axis).context("roll")?;
        let cut = length - shift.rem_euclid(length.max(1) as isize) as usize;
        Tensor::cat(&[self.narrow(axis, cut..)?, self.narrow(axis, ..cut)?], axis)
    }

    /// The matrices in the last two axes, with zeros above a diagonal: 0 is the main one, and 1 the next above it.
    pub fn tril(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle(diagonal, Comparison::LessEqual).context("tril")
    }

    /// The matrices in the last two axes, with zeros below a diagonal: 0 is the main one, and 1 the next above it.
    pub fn triu(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle(diagonal, Comparison::GreaterEqual).context("triu")
    }

    /// Repeats each slice along `axis`, right after itself: `a a b b`. `counts` is one integer for all, or one for each.
    pub fn repeat_interleave(&self, axis: impl Axis, counts: &Tensor) -> Result<Tensor> {
        self.index_select(axis, &counts.repeated_indices(self.length(axis).context("repeat_interleave")?)?)
    }

    /// Each index below `length`, as often as these counts say. It waits for a GPU, and the result is on the host.
    pub fn repeated_indices(&self, length: usize) -> Result<Tensor> {
        let list = || {
            let dtype = self.dtype();
            ensure!(!dtype.is_float() && dtype != DType::Bool, DType, "the counts must be integers, got {dtype}");
            let counts = self.to_device(Device::CPU)?.to_dtype(DType::I64)?.expand([length])?.contiguous()?;
            let counts = counts.as_slice::<i64>()?;
            let least = counts.iter().copied().min().unwrap_or(0);
            ensure!(least >= 0, Argument, "a count must not be negative, got {least}");
            let total = counts.iter().fold(0usize, |total, &count| total.saturating_add(count as usize));
            let mut indices =
                (0i64..).zip(counts).flat_map(|(index, &count)| std::iter::repeat_n(index, count as usize));
            Tensor::from_fn([total], |_| indices.next().unwrap_or_default())
        };
        list().context("repeat_interleave")
    }

    /// Indexes the axes from `first` on with one tensor each, as NumPy's `x[:, i, j]` does for a `first` of 1. The indices
    /// broadcast, and their shape replaces those axes. Negative ones count from the end.
    pub fn index_by(&self, first: impl Axis, indices: &[&Tensor]) -> Result<Tensor> {
        let (shape, flat) = self.flat_indices(first, indices)?;
        self.reshape(shape)?.index_select(first.resolve(self.rank())?, &flat)
    }

    /// What [`Tensor::index_by`] selects with: this shape with the indexed axes as one, and the indices along that.
    pub fn flat_indices(&self, first: impl Axis, indices: &[&Tensor]) -> Result<(Shape, Tensor)> {
        let flatten = || {
            let (first, shape, count) = (first.resolve(self.rank())?, self.shape(), indices.len());
            ensure!(
                (1..=self.rank() - first).contains(&count),
                Shape,
                "{count} axes from {first} on cannot be indexed in the shape {shape}"
            );
            let device = indices.iter().find(|index| index.is_cuda()).map_or(Device::CPU, |index| index.device());
            let mut flat = Tensor::zeros_on([], DType::I64, device)?;
            for (&index, &length) in indices.iter().zip(&shape[first..]) {
                let index = match index.dtype() {
                    DType::I64 => index.keep_where(
                        &(index.greater_equal(0)? | index.less(-(length as f64)))?,
                        index + length as f64,
                    )?,
                    _ => index.clone(),
                };
                flat = ((flat * length as f64)? + index.checked_indices(length)?.to_device(device))?;
            }
            let (joined, rest) = shape[first..].split_at(count);
            Ok((shape[..first].iter().chain([&joined.iter().product()]).chain(rest).copied().collect(), flat))
        };
        flatten().context("index_by")
    }

    /// Keeps the elements whose column compares so with their row plus `diagonal`.
    fn triangle(&self, diagonal: isize, comparison: Comparison) -> Result<Tensor> {
        ensure!(self.rank() >= 2, Shape, "the tensor must have two axes or more, got the shape {}", self.shape());
        // Counting on the device spares an upload, and no matrix has a diagonal beyond these bounds.
        let count = |axis| Tensor::full_on([self.length(axis)?], 1.0, DType::I64, self.device())?.cumsum(0);
        let rows = (count(-2)?.unsqueeze(1)? + (diagonal as f64).clamp(-1e15, 1e15))?;
        self.keep_where(&count(-1)?.compare(rows, comparison)?, 0)
    }
}
