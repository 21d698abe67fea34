//! Views of part of a tensor, and writes into one.

use std::ops::{Bound, RangeBounds};

use crate::cpu::copy;
use crate::cuda::kernels;
use crate::dtype::{with_addable, with_any};
use crate::shape::{Layout, PerAxis};
use crate::{Axis, Context, Result, Shape, SliceItem, Tensor, TensorOperand, ensure, located};

#[located]
impl Tensor {
    /// A view by ndarray's [`s!`](crate::s) macro: indices, ranges, steps and new axes. Axes that are not mentioned
    /// stay whole.
    ///
    /// Negative indices count from the end, and a negative step walks its range from the far end. Unlike in NumPy,
    /// a range that leaves its axis is an error.
    ///
    /// ```
    /// use tensor_core::{DType, Tensor, s};
    ///
    /// let x = Tensor::arange(0.0, 12.0, 1.0, DType::I64)?.reshape([3, 4])?;
    /// assert_eq!(x.slice(s![-1, ..;2])?.to_vec::<i64>()?, [8, 10]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    pub fn slice(&self, items: impl AsRef<[SliceItem]>) -> Result<Tensor> {
        Ok(self.with_layout(slice_layout(self.layout(), items.as_ref()).context("slice")?))
    }

    /// A view of a range along one axis.
    pub fn narrow(&self, axis: impl Axis, range: impl RangeBounds<usize>) -> Result<Tensor> {
        self.slice(self.shape().narrowing(axis, range).context("narrow")?)
    }

    /// A view at one index of an axis, without that axis.
    pub fn select(&self, axis: impl Axis, index: usize) -> Result<Tensor> {
        let axis = axis.resolve(self.rank()).context("select")?;
        self.slice(self.shape().narrowing(axis, index..=index).context("select")?)?.squeeze(axis)
    }

    /// Overwrites a [slice](Tensor::slice) with `values`, which broadcast. It copies first if the storage is shared.
    pub fn slice_assign(&mut self, items: impl AsRef<[SliceItem]>, values: impl TensorOperand) -> Result<()> {
        let values = values.into_tensor(self)?;
        self.assign_at(|layout| slice_layout(layout, items.as_ref()), &values).context("slice_assign")
    }

    /// Adds `values` to a [slice](Tensor::slice), in time that goes by the slice alone unless the storage is shared.
    pub fn slice_add(&mut self, items: impl AsRef<[SliceItem]>, values: impl TensorOperand) -> Result<()> {
        let values = values.into_tensor(self)?;
        let part = self.prepare_write(|layout| slice_layout(layout, items.as_ref()), &values);
        let add = |(part, values)| {
            with_addable!(self.dtype(), T => if self.is_cuda() {
                kernels::add(self, &part, &values, 1.0)
            } else {
                copy::add::<T>(self.storage_mut()?, &part, &values)
            })
        };
        part.and_then(add).context("slice_add")
    }

    /// Overwrites the part that `choose` picks from this tensor's layout.
    pub(super) fn assign_at(&mut self, choose: impl Fn(&Layout) -> Result<Layout>, values: &Tensor) -> Result<()> {
        let (part, values) = self.prepare_write(choose, values)?;
        if self.is_cuda() {
            return kernels::assign(self, &part, &values);
        }
        with_any!(self.dtype(), T => copy::assign::<T>(self.storage_mut()?, &part, &values))
    }

    /// The chosen part of the layout once it is writable, and `values` in its shape.
    fn prepare_write(
        &mut self,
        choose: impl Fn(&Layout) -> Result<Layout>,
        values: &Tensor,
    ) -> Result<(Layout, Tensor)> {
        let values = self.conform(values)?;
        let values = values.with_layout(values.layout().broadcast_to(&choose(self.layout())?.shape)?);
        self.make_writable()?;
        Ok((choose(self.layout())?, values))
    }
}

#[located]
impl Shape {
    /// The items that make [`Tensor::slice`] take `range` along `axis`.
    pub fn narrowing(&self, axis: impl Axis, range: impl RangeBounds<usize>) -> Result<Vec<SliceItem>> {
        let axis = axis.resolve(self.len())?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self[axis],
        };
        ensure!(
            start <= end && end <= self[axis],
            Index,
            "{start}..{end} is not within axis {axis} of the shape {self}"
        );
        Ok((0..=axis).map(|other| if other == axis { (start..end).into() } else { (..).into() }).collect())
    }
}

fn slice_layout(layout: &Layout, items: &[SliceItem]) -> Result<Layout> {
    let shape = &layout.shape;
    let named = items.iter().filter(|item| !item.is_new_axis()).count();
    ensure!(named <= shape.len(), Shape, "{named} axes were sliced, but the shape is {shape}");
    let (mut axes, mut offset, mut axis) = (PerAxis::new(), layout.offset, 0);
    for item in items {
        if item.is_new_axis() {
            axes.push((1, 0));
            continue;
        }
        let (length, stride) = (shape[axis] as isize, layout.strides[axis]);
        let from_start = |index: isize| if index < 0 { index + length } else { index };
        let (start, end, step) = match *item {
            SliceItem::Slice { start, end, step } => (from_start(start), end.map_or(length, from_start), step),
            SliceItem::Index(index) => (from_start(index), from_start(index).saturating_add(1), 1),
            SliceItem::NewAxis => unreachable!("new axes were handled above"),
        };
        ensure!(step != 0, Argument, "the step must not be 0");
        ensure!(
            0 <= start && start <= end && end <= length,
            Index,
            "{item} is not within axis {axis} of the shape {shape}"
        );
        let count = ((end - start) as usize).div_ceil(step.unsigned_abs());
        if count > 0 {
            offset += stride * if step > 0 { start } else { end - 1 };
        }
        if item.is_slice() {
            axes.push((count, if count > 1 { stride * step } else { stride }));
        }
        axis += 1;
    }
    let result = Layout::from_axes(axes.into_iter().chain(layout.axes().skip(axis)), offset);
    result.shape.element_count()?;
    Ok(result)
}
