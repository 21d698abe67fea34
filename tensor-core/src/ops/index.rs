//! Reading and adding at indices that a tensor holds. Indices are `i64`, `u32` or `u8`, and none may be negative.
//!
//! Indices on the host serve for a tensor on any device.

use super::lookup;
use crate::cpu::parallel::{self, GRAIN};
use crate::cpu::scatter;
use crate::cpu::walk::Walk;
use crate::cuda::kernels;
use crate::dtype::{with_addable, with_any};
use crate::{Axis, Context, DType, Element, Number, Order, Result, Shape, Tensor, bail, ensure, located};

#[located]
impl Tensor {
    /// The slices at `indices` along `axis`, which the axes of `indices` replace.
    pub fn index_select(&self, axis: impl Axis, indices: &Tensor) -> Result<Tensor> {
        let select = || {
            let axis = axis.resolve(self.rank())?;
            let indices = self.indices_along(axis, indices)?;
            if self.is_cuda() {
                let slices = kernels::gather(self, axis, &kernels::spread_indices(&indices, self.shape(), axis)?)?;
                return slices.reshape(self.shape().replace_axis(axis, indices.shape()));
            }
            with_any!(self.dtype(), T => select::<T>(self, axis, &indices))
        };
        select().context("index_select")
    }

    /// Adds the slices of `values` at `indices` along `axis`, repeats included: the transpose of
    /// [`Tensor::index_select`]. It works in place if the storage is not shared. Many terms of a narrower float are added in `f64`.
    pub fn index_add(mut self, axis: impl Axis, indices: &Tensor, values: &Tensor) -> Result<Tensor> {
        let mut add = || {
            let axis = axis.resolve(self.rank())?;
            let indices = self.indices_along(axis, indices)?;
            let values = &self.conform(values)?;
            let expected = self.shape().replace_axis(axis, indices.shape());
            ensure!(
                *values.shape() == expected,
                Shape,
                "the values must have the shape {expected}, got {}",
                values.shape()
            );
            // A few rows are not worth the copy that would make a transposed tensor contiguous.
            if self.is_cuda() || (!self.is_contiguous() && 8 * values.len() < self.len()) {
                let indices = kernels::spread_indices(&indices, self.shape(), axis)?;
                return lookup::scatter_add(&mut self, axis, &indices, &values.reshape(indices.shape())?);
            }
            with_addable!(self.dtype(), T => add_slices::<T>(&mut self, axis, indices.as_slice()?, values))
        };
        add().context("index_add")?;
        Ok(self)
    }

    /// For each element of `indices`, this tensor's element at the same place but for `axis`, where the index
    /// applies. On the other axes `indices` may be shorter than this tensor.
    pub fn gather(&self, axis: impl Axis, indices: &Tensor) -> Result<Tensor> {
        let gather = || {
            let axis = axis.resolve(self.rank())?;
            lookup::gather(self, axis, &self.indices_of_elements(axis, indices)?)
        };
        gather().context("gather")
    }

    /// Adds each of `values` where [`Tensor::gather`] would read it, repeats included. It works in place if the
    /// storage is not shared. Many terms of a narrower float are added in `f64`.
    pub fn scatter_add(mut self, axis: impl Axis, indices: &Tensor, values: &Tensor) -> Result<Tensor> {
        let terms = self.scattered(axis, indices, values);
        terms
            .and_then(|(axis, [indices, values])| lookup::scatter_add(&mut self, axis, &indices, &values))
            .context("scatter_add")?;
        Ok(self)
    }

    /// Like [`Tensor::scatter_add`] for floats, but each element becomes the last in this order of itself and its values: the
    /// largest if the order ascends. NaN wins.
    pub fn scatter_extreme(self, axis: impl Axis, indices: &Tensor, values: &Tensor, order: Order) -> Result<Tensor> {
        let (dtype, terms) = (self.dtype(), self.scattered(axis, indices, values));
        let scatter = |(axis, [indices, values]): (_, [Tensor; 2])| {
            let mut wide = { self }.widened()?;
            lookup::scatter_extreme(&mut wide, axis, &indices, &values.widened()?, order == Order::Ascending)?;
            wide.to_dtype(dtype)
        };
        terms.and_then(scatter).context("scatter_extreme")
    }

    /// The axis, the indices and the values of a scatter, checked.
    fn scattered(&self, axis: impl Axis, indices: &Tensor, values: &Tensor) -> Result<(usize, [Tensor; 2])> {
        let (values, expected) = (self.conform(values)?, indices.shape());
        ensure!(
            expected == values.shape(),
            Shape,
            "the values must have the indices' shape {expected}, got {}",
            values.shape()
        );
        let axis = axis.resolve(self.rank())?;
        Ok((axis, [self.indices_of_elements(axis, indices)?, values]))
    }

    /// The row-major indices of a mask's true elements, as a vector.
    pub fn true_indices(&self) -> Result<Tensor> {
        if self.is_cuda() {
            let dtype = self.dtype();
            ensure!(dtype == DType::Bool, DType, "true_indices: the dtype must be bool, got {dtype}");
            return kernels::true_indices(self).context("true_indices");
        }
        let mask = self.contiguous()?;
        let flags = mask.as_slice::<bool>().context("true_indices")?;
        let indices = || (0i64..).zip(flags).filter(|&(_, &flag)| flag);
        let mut found = indices();
        Tensor::from_fn([indices().count()], |_| found.next().map_or(0, |(index, _)| index))
    }

    /// What a mask over the leading axes selects, along one new first axis: NumPy's `x[mask]`.
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        let (shape, covered) = (self.shape(), mask.shape());
        ensure!(
            shape.starts_with(covered),
            Shape,
            "masked_select: the shape {shape} must start with the mask's, {covered}"
        );
        let rows: Shape = [mask.len()].iter().chain(&shape[mask.rank()..]).copied().collect();
        self.reshape(rows)?.index_select(0, &mask.true_indices().context("masked_select")?)
    }

    /// This tensor as contiguous `i64`, once every element is known to lie in `0..length`.
    ///
    /// It waits for a GPU only if the range is not known already, as it is for indices that came from the host, from a
    /// sort or a search, or through an earlier check.
    pub fn checked_indices(&self, length: usize) -> Result<Tensor> {
        let dtype = self.dtype();
        ensure!(!dtype.is_float() && dtype != DType::Bool, DType, "indices must be integers, got {dtype}");
        let indices = self.to_dtype(DType::I64)?.contiguous()?;
        if indices.is_cuda() {
            kernels::check_indices(&indices, length)?;
        } else if let Some(index) = indices.as_slice::<i64>()?.iter().find(|&&index| index as u64 >= length as u64) {
            bail!(Index, "the index {index} is out of range for the length {length}");
        }
        Ok(indices)
    }

    /// Checked indices for an axis of this tensor, on its device.
    fn indices_along(&self, axis: usize, indices: &Tensor) -> Result<Tensor> {
        if indices.is_cuda() {
            self.ensure_same_device(indices)?;
        }
        indices.checked_indices(self.shape()[axis])?.to_device(self.device())
    }

    /// [`Tensor::indices_along`] for indices that each stand for one element.
    fn indices_of_elements(&self, axis: usize, indices: &Tensor) -> Result<Tensor> {
        let (own, shape) = (self.shape(), indices.shape());
        ensure!(
            shape.len() == own.len() && (0..own.len()).all(|other| other == axis || shape[other] <= own[other]),
            Shape,
            "but for axis {axis}, the indices' shape {shape} must fit within {own}"
        );
        self.indices_along(axis, indices)
    }
}

fn select<T: Element>(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let (layout, data, shape) = (x.layout(), x.storage::<T>()?, x.shape().replace_axis(axis, indices.shape()));
    let (outer, inner) =
        (Walk::new(layout.axes().take(axis), layout.offset), Walk::new(layout.axes().skip(axis + 1), 0));
    let (indices, stride) = (indices.as_slice::<i64>()?, layout.strides[axis]);
    let slice_len = x.shape()[axis + 1..].iter().product::<usize>().max(1);
    let slices_per_job = GRAIN.div_ceil(slice_len);
    let mut out = T::output_buffer(shape.element_count()?)?;
    parallel::for_each(out.chunks_mut(slices_per_job * slice_len).enumerate(), |(job, chunk)| {
        let (mut block, mut place) = (job * slices_per_job / indices.len(), job * slices_per_job % indices.len());
        let mut base = outer.position(block);
        for out in chunk.chunks_mut(slice_len) {
            if place == indices.len() {
                (block, place, base) = (block + 1, 0, outer.position(block + 1));
            }
            let start = base + indices[place] as isize * stride;
            match out {
                [single] => *single = data[start as usize],
                _ => inner.copy(data, start, 0, out),
            }
            place += 1;
        }
    });
    Tensor::from_buffer(out, shape)
}

fn add_slices<T: Number>(x: &mut Tensor, axis: usize, indices: &[i64], values: &Tensor) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let slice_len: usize = x.shape()[axis + 1..].iter().product();
    let (block_len, values_len) = (x.shape()[axis] * slice_len, indices.len() * slice_len);
    let blocks_per_job = GRAIN.div_ceil(values_len);
    let values = values.contiguous()?;
    let targets = x.as_slice_mut::<T>()?.chunks_mut(blocks_per_job * block_len);
    let jobs = targets.zip(values.as_slice::<T>()?.chunks(blocks_per_job * values_len));
    parallel::try_for_each(jobs, |(targets, values)| {
        for (block, values) in targets.chunks_mut(block_len).zip(values.chunks(values_len)) {
            if scatter::needs_f64_totals(T::DTYPE, indices.len()) {
                scatter::add_rows_in_f64(block, indices, values)?;
            } else {
                scatter::add_rows(block, indices, values);
            }
        }
        Ok(())
    })
}
