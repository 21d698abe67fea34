//! Joining tensors along an axis, and cutting one up.

use std::borrow::Borrow;
use std::mem;

use crate::cpu::copy;
use crate::cuda::{self, kernels};
use crate::dtype::with_any;
use crate::shape::Layout;
use crate::{Axis, Context, Element, Result, Tensor, bail, ensure, located};

/// Views are too small for the ledger, so nothing else would stop a broadcast axis from filling the memory with them.
const MOST_CHUNKS: usize = 1 << 22;

#[located]
impl Tensor {
    /// Joins tensors along an axis that they have. All their other lengths must agree.
    pub fn cat(parts: &[impl Borrow<Tensor>], axis: impl Axis) -> Result<Tensor> {
        let parts: Vec<&Tensor> = parts.iter().map(Borrow::borrow).collect();
        let Some(first) = parts.first() else { bail!(Argument, "cat: there must be at least one tensor") };
        axis.resolve(first.rank()).and_then(|axis| join(&parts, axis)).context("cat")
    }

    /// Joins tensors of one shape along a new axis, which becomes `axis` of the result.
    pub fn stack(parts: &[impl Borrow<Tensor>], axis: impl Axis) -> Result<Tensor> {
        let parts: Result<Vec<Tensor>> = parts.iter().map(|part| part.borrow().unsqueeze(axis)).collect();
        parts.and_then(|parts| Self::cat(&parts, axis)).context("stack")
    }

    /// Views of consecutive parts along `axis`, whose lengths must add up to the axis's.
    pub fn split(&self, axis: impl Axis, lengths: &[usize]) -> Result<Vec<Tensor>> {
        let whole = self.length(axis).context("split")?;
        let total = lengths.iter().fold(0usize, |total, &length| total.saturating_add(length));
        let shape = self.shape();
        ensure!(total == whole, Shape, "split: the lengths {lengths:?} must add up to {whole}, in the shape {shape}");
        let ranges = lengths.iter().scan(0, |end, length| Some(mem::replace(end, *end + length)..*end));
        ranges.map(|range| self.narrow(axis, range)).collect()
    }

    /// A view at each index of `axis`, without that axis: the reverse of [`Tensor::stack`].
    pub fn unbind(&self, axis: impl Axis) -> Result<Vec<Tensor>> {
        let length = self.length(axis).context("unbind")?;
        ensure!(
            length <= MOST_CHUNKS,
            Limit,
            "unbind: it gives at most {MOST_CHUNKS} parts, and this would be {length}"
        );
        (0..length).map(|index| self.select(axis, index)).collect()
    }

    /// Views of at most `count` parts of equal length, the last perhaps shorter: 5 in 4 gives 2, 2 and 1.
    /// More than 2²² parts are an error.
    pub fn chunk(&self, axis: impl Axis, count: usize) -> Result<Vec<Tensor>> {
        ensure!(count > 0, Argument, "chunk: the number of chunks must be positive");
        let whole = self.length(axis).context("chunk")?;
        let length = whole.div_ceil(count).max(1);
        let parts = whole.div_ceil(length);
        ensure!(parts <= MOST_CHUNKS, Limit, "chunk: it gives at most {MOST_CHUNKS} parts, and this would be {parts}");
        (0..whole.max(1)).step_by(length).map(|start| self.narrow(axis, start..whole.min(start + length))).collect()
    }
}

fn join(parts: &[&Tensor], axis: usize) -> Result<Tensor> {
    let first = parts[0];
    let mut shape = first.shape().replace_axis(axis, &[0]);
    let dtype = Tensor::common_dtype(parts.iter().copied())?;
    for part in parts {
        ensure!(
            part.rank() == first.rank() && part.shape().replace_axis(axis, &[]) == shape.replace_axis(axis, &[]),
            Shape,
            "the shapes may differ only along axis {axis}, got {} and {}",
            first.shape(),
            part.shape()
        );
        shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
    }
    let len = shape.element_count()?;
    // The result keeps the order of axes of a part that shows one, so that channels stay last.
    let shows_order =
        |part: &&&Tensor| part.shape()[axis] > 1 && !part.layout().is_broadcast() && !part.is_contiguous();
    let layout = match parts.iter().find(shows_order) {
        Some(part) => Layout::dense(shape, part.layout().memory_order().into_iter()),
        None => Layout::row_major(shape),
    };
    let mut place = layout.clone();
    let mut write_parts = |assign: &mut dyn FnMut(&Layout, &Tensor) -> Result<()>| {
        parts.iter().try_for_each(|part| {
            place.shape[axis] = part.shape()[axis];
            assign(&place, &part.to_dtype(dtype)?)
                .map(|()| place.offset += place.shape[axis] as isize * place.strides[axis])
        })
    };
    if first.is_cuda() {
        let mut out = cuda::dirty_in(layout, dtype, first.device())?;
        write_parts(&mut |place, part| kernels::assign(&mut out, place, part))?;
        return Ok(out);
    }
    with_any!(dtype, T => {
        let mut out = T::output_buffer(len)?;
        write_parts(&mut |place, part| copy::assign(&mut out, place, part))?;
        Ok(Tensor::from_parts(out, layout))
    })
}
