//! Reading and adding at indices.

use crate::cuda::launch::Walk;
use crate::cuda::{self, Grid, Strided};
use crate::{DType, Device, Result, Shape, Tensor};

const INDICES: &[DType] = &[DType::I64];
const SINGLE: &[DType] = &[DType::F32];

/// The dtypes that have an atomic addition.
const ADDABLE: &[DType] = &[DType::F32, DType::F64, DType::I64, DType::U32];

cuda::program! {
    static INDEX: super::ALL = [include_str!("index.cu")];
    static SCATTER: ADDABLE = [include_str!("scatter.cu")];
    static SCATTER_EXTREME: cuda::FLOATS = [include_str!("scatter_extreme.cu")];
    static SCATTER_IN_F64: SINGLE = [include_str!("scatter_in_f64.cu")];
}

cuda::formula! {
    static NEGATIVE_AS_HUGE: INDICES = |index| "index < 0 ? 0x7fffffffffffffffLL : index";
}

/// An error unless every `i64` lies in `0..length`. It waits for the device only if the storage's range is not known
/// from an upload, from the op that made it or from an earlier check.
pub(crate) fn check_indices(indices: &Tensor, length: usize) -> Result<()> {
    let storage = indices.device_storage()?;
    if indices.is_empty() || storage.largest_index() < length as u64 {
        return Ok(());
    }
    let largest: i64 = NEGATIVE_AS_HUGE.apply([indices.clone()], [])?.max()?.item()?;
    if largest as u64 >= length as u64 {
        // The host's check fails too, and names the index.
        indices.to_device(Device::CPU)?.checked_indices(length)?;
    }
    if indices.len() == storage.len && indices.layout().is_dense() {
        storage.set_largest_index(largest as u64);
    }
    Ok(())
}

/// The indices with which `gather` along `axis` picks whole slices of a tensor of this shape, with their axes as one.
pub(crate) fn spread_indices(indices: &Tensor, shape: &Shape, axis: usize) -> Result<Tensor> {
    let column: Shape = (axis..shape.len()).map(|other| if other == axis { indices.len() } else { 1 }).collect();
    indices.reshape(column)?.expand(shape.replace_axis(axis, &[indices.len()]))
}

pub(crate) fn gather(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let mut out = cuda::dirty(indices.shape(), x.dtype(), x.device())?;
    let (bases, count) = (bases(x.strides(), 0, axis, indices)?, indices.len());
    INDEX
        .kernel("gather", x)?
        .launch(Grid::cover(count), (&mut out, Strided(x), &bases, x.strides()[axis], indices, count))?;
    out.device_storage()?.set_largest_index(x.device_storage()?.largest_index());
    Ok(out)
}

/// `x` must be writable.
pub(crate) fn scatter_add(x: &mut Tensor, axis: usize, indices: &Tensor, values: &Tensor) -> Result<()> {
    let kernel = SCATTER.kernel("scatter_add", x)?;
    let (bases, stride, count) = (bases(x.strides(), 0, axis, indices)?, x.strides()[axis], indices.len());
    kernel.launch(Grid::cover(count), (Strided(x), &bases, stride, indices, values, count))
}

/// `x` must be writable.
pub(crate) fn scatter_extreme(
    x: &mut Tensor,
    axis: usize,
    indices: &Tensor,
    values: &Tensor,
    wants_largest: bool,
) -> Result<()> {
    let kernel = SCATTER_EXTREME.kernel("scatter_extreme", x)?;
    let (bases, stride, count) = (bases(x.strides(), 0, axis, indices)?, x.strides()[axis], indices.len());
    kernel.launch(Grid::cover(count), (Strided(x), &bases, stride, indices, values, count, wants_largest))
}

/// [`scatter_add`] into the slab of `x` at `offset`. Only the elements that an index names are read or written.
pub(crate) fn scatter_add_in_f64(
    x: &mut Tensor,
    offset: isize,
    axis: usize,
    indices: &Tensor,
    values: &Tensor,
) -> Result<()> {
    let mut totals = Tensor::zeros_on(indices.shape().replace_axis(axis, &[x.shape()[axis]]), DType::F64, x.device())?;
    let (slots, slot_stride) = (bases(totals.strides(), 0, axis, indices)?, totals.strides()[axis]);
    let (bases, stride, count) = (bases(x.strides(), offset, axis, indices)?, x.strides()[axis], indices.len());
    let [widen, add, narrow] = ["widen", "add", "narrow"].map(|name| SCATTER_IN_F64.kernel(name, x));
    let grid = Grid::cover(count);
    widen?.launch(grid, (&mut totals, &slots, slot_stride, indices, count, Strided(&*x), &bases, stride))?;
    add?.launch(grid, (&mut totals, &slots, slot_stride, indices, count, values))?;
    narrow?.launch(grid, (&totals, &slots, slot_stride, indices, count, Strided(x), &bases, stride))
}

/// The positions under these strides if every index were 0.
fn bases(strides: &[isize], offset: isize, axis: usize, indices: &Tensor) -> Result<Walk> {
    let axes = indices.shape().iter().zip(strides).enumerate();
    Walk::new(axes.map(|(other, (&length, &stride))| (length, if other == axis { 0 } else { stride })), offset)
}

/// It waits for their number, which is the result's shape.
pub(crate) fn true_indices(mask: &Tensor) -> Result<Tensor> {
    let (flags, count) = (mask.reshape([mask.len()])?.contiguous()?, mask.len());
    let ranks = flags.cumsum(0)?;
    let found = if count == 0 { 0 } else { ranks.select(0, count - 1)?.item::<i64>()? };
    let mut out = cuda::dirty([found as usize], DType::I64, mask.device())?;
    INDEX.kernel("list_flags", &flags)?.launch(Grid::cover(count), (&mut out, &flags, &ranks, count))?;
    out.device_storage()?.set_largest_index(count.saturating_sub(1) as u64);
    Ok(out)
}
