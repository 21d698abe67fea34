//! What `gather` and the scatters do once their arguments are checked.

use super::arithmetic::{larger, smaller};
use crate::cpu::parallel::{self, GRAIN};
use crate::cpu::scatter::{self, SMALL_SCRATCH};
use crate::cpu::walk::{BLOCK, Walk};
use crate::cuda::kernels;
use crate::dtype::{with_addable, with_any};
use crate::memory::{Buffer, MIB};
use crate::shape::Layout;
use crate::{DType, Element, Number, Result, Tensor, bf16, f16, with_float};

/// How many totals a GPU keeps at once. Each slab takes three launches, so they are larger than the CPU's.
const GPU_SCRATCH: usize = 32 * MIB / size_of::<f64>();

pub(super) fn gather(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    if x.is_cuda() {
        return kernels::gather(x, axis, indices);
    }
    with_any!(x.dtype(), T => {
        let (data, lookup) = (x.storage::<T>()?, Lookup::new(x.layout(), 0, axis, indices)?);
        let mut out = T::output_buffer(indices.len())?;
        parallel::for_each(out.chunks_mut(GRAIN).enumerate(), |(job, chunk)| {
            lookup.for_each(job * GRAIN, chunk, |out, position| *out = data[position]);
        });
        Tensor::from_buffer(out, indices.shape())
    })
}

pub(super) fn scatter_add(x: &mut Tensor, axis: usize, indices: &Tensor, values: &Tensor) -> Result<()> {
    // A GPU has no atomics for halves.
    if x.is_cuda() && x.dtype().is_half() {
        let mut wide = x.widened()?;
        scatter_add(&mut wide, axis, indices, &values.widened()?)?;
        return wide.to_dtype(x.dtype()).map(|sum| *x = sum);
    }
    x.make_writable()?;
    if scatter::needs_f64_totals(x.dtype(), indices.shape()[axis]) && !indices.is_empty() {
        let most_totals = if x.is_cuda() { GPU_SCRATCH } else { SMALL_SCRATCH.max(indices.len() / 4) };
        return add_by_slabs(x, 0, axis, [indices, values], most_totals);
    }
    if x.is_cuda() {
        return kernels::scatter_add(x, axis, indices, values);
    }
    let indices = indices.contiguous()?;
    let lookup = Lookup::new(x.layout(), 0, axis, &indices)?;
    with_addable!(x.dtype(), T => lookup.combine(x.storage_mut::<T>()?, values, T::plus))
}

pub(super) fn scatter_extreme(
    x: &mut Tensor,
    axis: usize,
    indices: &Tensor,
    values: &Tensor,
    wants_largest: bool,
) -> Result<()> {
    x.make_writable()?;
    with_float!(x.dtype(), T => if x.is_cuda() {
        kernels::scatter_extreme(x, axis, indices, values, wants_largest)
    } else {
        let combine = |best: T, value| if wants_largest { larger(best, value) } else { smaller(best, value) };
        Lookup::new(x.layout(), 0, axis, indices)?.combine(x.storage_mut()?, values, combine)
    })
}

/// Keeps the totals in `f64`. Lines along `axis` do not mix, so the other axes are halved until a slab has few totals.
/// `offset` leads from the first element of `x` to the slab's.
fn add_by_slabs(
    x: &mut Tensor,
    offset: isize,
    axis: usize,
    [indices, values]: [&Tensor; 2],
    most_totals: usize,
) -> Result<()> {
    let shape = indices.shape().replace_axis(axis, &[x.shape()[axis]]);
    let across = (0..x.rank()).find(|&other| other != axis && shape[other] > 1);
    if let Some(across) = across.filter(|_| shape.iter().product::<usize>() > most_totals) {
        let middle = shape[across] / 2;
        return [0..middle, middle..shape[across]].into_iter().try_for_each(|half| {
            let offset = offset + half.start as isize * x.strides()[across];
            let (indices, values) = (indices.narrow(across, half.clone())?, values.narrow(across, half)?);
            add_by_slabs(x, offset, axis, [&indices, &values], most_totals)
        });
    }
    if x.is_cuda() {
        return kernels::scatter_add_in_f64(x, offset, axis, indices, values);
    }
    match x.dtype() {
        DType::BF16 => add_in_f64::<bf16>(x, offset, axis, [indices, values], most_totals),
        DType::F16 => add_in_f64::<f16>(x, offset, axis, [indices, values], most_totals),
        _ => add_in_f64::<f32>(x, offset, axis, [indices, values], most_totals),
    }
}

/// One slab on the CPU.
fn add_in_f64<T: Number>(
    x: &mut Tensor,
    offset: isize,
    axis: usize,
    [indices, values]: [&Tensor; 2],
    most_totals: usize,
) -> Result<()> {
    let shape = indices.shape().replace_axis(axis, &[x.shape()[axis]]);
    let (indices, slots) = (indices.contiguous()?, Layout::row_major(shape));
    let (in_x, in_totals) = (Lookup::new(x.layout(), offset, axis, &indices)?, Lookup::new(&slots, 0, axis, &indices)?);
    let data = x.storage_mut::<T>()?;
    if slots.len() > most_totals.max(2 * indices.len()) {
        // One long line, of which few elements are named.
        let mut positions = Buffer::<i64>::dirty(indices.len())?;
        in_x.for_each(0, &mut positions, |slot, position| *slot = position as i64);
        return scatter::add_rows_in_f64(data, &positions, values.contiguous()?.as_slice()?);
    }
    // Only the totals that an index names are touched, so the time goes by the indices alone.
    let mut totals = Buffer::<f64>::dirty(slots.len())?;
    in_x.zip(&in_totals, |position, slot| totals[slot] = data[position].as_f64());
    in_totals.combine(&mut totals, values, |total, value: T| total + value.as_f64())?;
    in_x.zip(&in_totals, |position, slot| data[position] = T::from_f64(totals[slot]));
    Ok(())
}

/// The storage positions that contiguous indices name.
struct Lookup<'a> {
    indices: &'a [i64],
    /// The positions if every index were 0.
    bases: Walk,
    stride: isize,
}

impl<'a> Lookup<'a> {
    fn new(layout: &Layout, offset: isize, axis: usize, indices: &'a Tensor) -> Result<Self> {
        let axes = indices.shape().iter().zip(&layout.strides).enumerate();
        let axes = axes.map(|(other, (&length, &stride))| (length, if other == axis { 0 } else { stride }));
        let bases = Walk::new(axes, layout.offset + offset);
        Ok(Self { indices: indices.as_slice()?, bases, stride: layout.strides[axis] })
    }

    /// Calls `visit` with each of `items` and the position for its index, which are those from `first` on.
    fn for_each<I>(&self, first: usize, items: &mut [I], mut visit: impl FnMut(&mut I, usize)) {
        let mut indices = self.indices[first..].iter();
        self.bases.runs(first, items, |run, start, step| {
            for ((item, i), &index) in run.iter_mut().zip(0..).zip(&mut indices) {
                visit(item, (start + i * step + index as isize * self.stride) as usize);
            }
        });
    }

    /// Calls `visit` with each index's position here and in `other`.
    fn zip(&self, other: &Self, mut visit: impl FnMut(usize, usize)) {
        let mut block = [0; BLOCK];
        for first in (0..self.indices.len()).step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(self.indices.len() - first)];
            self.for_each(first, block, |own, position| *own = position);
            other.for_each(first, block, |own, position| visit(*own, position));
        }
    }

    fn combine<T: Element, U: Copy>(
        &self,
        totals: &mut [U],
        values: &Tensor,
        combine: impl Fn(U, T) -> U,
    ) -> Result<()> {
        let (walk, mut block) = (Walk::of(values.layout()), [T::default(); BLOCK]);
        for first in (0..values.len()).step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(values.len() - first)];
            walk.copy(values.storage()?, 0, first, block);
            self.for_each(first, block, |value, position| totals[position] = combine(totals[position], *value));
        }
        Ok(())
    }
}
