//! Constructors. They make their tensor on the host, unless they are given a device or a tensor to follow.

use super::storage::{Lent, Storage};
use super::{Source, Tensor};
use crate::cuda;
use crate::dtype::with_any;
use crate::memory::Buffer;
use crate::ops::{Comparison, exactly};
use crate::shape::Layout;
use crate::{Context, DType, Device, Element, Result, Shape, ensure, located, with_float, with_number};

#[located]
impl Tensor {
    /// Takes over `values`, in row-major order, without a copy.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl Into<Shape>) -> Result<Tensor> {
        Buffer::from_vec(values).and_then(|buffer| Self::from_buffer(buffer, shape)).context("from_vec")
    }

    /// Copies `values`, in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: impl Into<Shape>) -> Result<Tensor> {
        let mut buffer = T::output_buffer(values.len())?;
        buffer.copy_from_slice(values);
        Self::from_buffer(buffer, shape).context("from_slice")
    }

    /// Reads the values of `owner`, in row-major order, without a copy: a mapped file, say, or another library's array.
    ///
    /// They always count as [shared](Tensor::is_shared), so no op writes to them, and the ledger does not count them. The last
    /// tensor that uses them drops `owner`.
    pub fn from_shared<T: Element>(
        owner: impl AsRef<[T]> + Send + Sync + 'static,
        shape: impl Into<Shape>,
    ) -> Result<Tensor> {
        let (shape, given) = (shape.into(), owner.as_ref().len());
        let len = shape.element_count().context("from_shared")?;
        ensure!(len == given, Shape, "from_shared: the shape {shape} holds {len} values, got {given}");
        let storage = Storage::Lent(Box::new(Box::new(owner) as Lent<T>), len);
        Ok(Self::new(Source::own(storage), Layout::row_major(shape), T::DTYPE, Device::CPU))
    }

    /// Takes over a kernel's output, in row-major order.
    #[inline]
    pub fn from_buffer<T: Element>(buffer: Buffer<T>, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        let len = shape.element_count()?;
        ensure!(len == buffer.len(), Shape, "the shape {shape} holds {len} values, got {}", buffer.len());
        Ok(Self::from_parts(buffer, Layout::row_major(shape)))
    }

    /// Calls `value` with the row-major index of each element, in order.
    pub fn from_fn<T: Element>(shape: impl Into<Shape>, mut value: impl FnMut(usize) -> T) -> Result<Tensor> {
        let shape = shape.into();
        let mut buffer = T::output_buffer(shape.element_count()?)?;
        buffer.iter_mut().enumerate().for_each(|(index, element)| *element = value(index));
        Self::from_buffer(buffer, shape)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Result<Tensor> {
        Self::from_slice(&[value], Shape::default())
    }

    /// Every element is `value`, which an integer dtype must hold exactly.
    pub fn full(shape: impl Into<Shape>, value: f64, dtype: DType) -> Result<Tensor> {
        let shape = shape.into();
        let len = shape.element_count()?;
        with_any!(dtype, T => Self::from_buffer(Buffer::filled(len, exactly::<T>(value)?)?, shape))
    }

    /// Every element is 0.
    pub fn zeros(shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        Self::full(shape, 0.0, dtype).context("zeros")
    }

    /// Every element is 1.
    pub fn ones(shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        Self::full(shape, 1.0, dtype).context("ones")
    }

    /// [`Tensor::full`] on `device`.
    pub fn full_on(shape: impl Into<Shape>, value: f64, dtype: DType, device: Device) -> Result<Tensor> {
        if !device.is_cuda() {
            return Self::full(shape, value, dtype);
        }
        with_any!(dtype, T => cuda::constant(exactly::<T>(value)?, device).expand(shape)?.copy())
    }

    /// [`Tensor::zeros`] on `device`.
    pub fn zeros_on(shape: impl Into<Shape>, dtype: DType, device: Device) -> Result<Tensor> {
        Self::full_on(shape, 0.0, dtype, device).context("zeros")
    }

    /// Zeros of this tensor's rank and device whose axes lie in memory as its own do, so that channels stay last.
    pub fn zeros_in_order(&self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        ensure!(shape.len() == self.rank(), Shape, "the shape {shape:?} must have the rank of {}", self.shape());
        let order = if self.strides().contains(&0) { (0..self.rank()).collect() } else { self.memory_order() };
        let stored: Shape = order.iter().map(|&axis| shape[axis]).collect();
        Tensor::zeros_on(stored, dtype, self.device())?.unpermute(&order)
    }

    /// A tensor of rank 0 with this one's dtype and device.
    #[inline]
    pub fn scalar_like(&self, value: f64) -> Result<Tensor> {
        with_any!(self.dtype(), T => {
            let value = exactly::<T>(value)?;
            if self.is_cuda() { Ok(cuda::constant(value, self.device())) } else { Self::scalar(value) }
        })
    }

    /// A plain number to stand beside this tensor. Beside halves it is an `f32`, so that it is not rounded to 16 bits.
    #[inline]
    pub fn number_for(&self, value: f64) -> Result<Tensor> {
        match self.dtype().is_half() {
            false => self.scalar_like(value),
            true if self.is_cuda() => Ok(cuda::constant(value as f32, self.device())),
            true => Self::scalar(value as f32),
        }
    }

    /// `value` with this tensor's shape, dtype and device. It is one broadcast element until it is written to.
    pub fn full_like(&self, value: f64) -> Result<Tensor> {
        self.scalar_like(value)?.expand(self.shape())
    }

    /// `start`, `start + step` and so on, up to but without `end`.
    pub fn arange(start: f64, end: f64, step: f64, dtype: DType) -> Result<Tensor> {
        ensure!(
            start.is_finite() && end.is_finite() && step.is_finite() && step != 0.0,
            Argument,
            "arange: the bounds and the step must be finite and the step not 0, got {start}, {end} and {step}"
        );
        let len = ((end - start) / step).ceil() as usize;
        let value = |index: usize| start + index as f64 * step;
        let make = || {
            with_number!(dtype.widened(), T => {
                for index in [0, 1, len.wrapping_sub(1)].into_iter().filter(|&index| index < len) {
                    exactly::<T>(value(index))?;
                }
                Self::from_fn([len], |index| T::from_f64(value(index)))
            })
        };
        make().and_then(|values| values.to_dtype(dtype)).context("arange")
    }

    /// `count` evenly spaced floats from `start` to `end`, both included.
    pub fn linspace(start: f64, end: f64, count: usize, dtype: DType) -> Result<Tensor> {
        let step = (end - start) / (count.max(2) - 1) as f64;
        // Counting each half from its own end makes both ends exact.
        let value = |i: usize| {
            if 2 * i < count { start + i as f64 * step } else { end - (count - 1 - i) as f64 * step }
        };
        with_float!(dtype.widened(), T => Self::from_fn([count], |index| T::from_f64(value(index))))
            .and_then(|x| x.to_dtype(dtype))
            .context("linspace")
    }

    /// The identity matrix.
    pub fn eye(side: usize, dtype: DType) -> Result<Tensor> {
        Self::scalar(true)?.to_dtype(dtype)?.expand([side]).and_then(|ones| ones.diagonal_matrix()).context("eye")
    }

    /// For vectors of lengths n₁, n₂, …, as many grids of shape [n₁, n₂, …]: grid k varies along axis k. They are
    /// broadcast views.
    pub fn meshgrid(vectors: &[Tensor]) -> Result<Vec<Tensor>> {
        let lengths = vectors.iter().map(|vector| vector.shape().to_array().map(|[length]| length));
        let shape: Shape = lengths.collect::<Result<_>>().context("meshgrid")?;
        let grid = |(axis, vector): (usize, &Tensor)| {
            let column: Shape = (axis..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
            vector.reshape(column)?.expand(&shape)
        };
        vectors.iter().enumerate().map(grid).collect::<Result<_>>().context("meshgrid")
    }

    /// Turns class indices into a new last axis of length `classes`, with 1 at the class and 0 elsewhere.
    pub fn one_hot(&self, classes: usize, dtype: DType) -> Result<Tensor> {
        let indices = self.checked_indices(classes).context("one_hot")?.unsqueeze(-1)?;
        let all = Self::arange(0.0, classes as f64, 1.0, DType::I64)?.to_device(self.device())?;
        indices.compare(all, Comparison::Equal)?.to_dtype(dtype)
    }
}
