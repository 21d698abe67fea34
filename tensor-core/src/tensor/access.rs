//! Reading and writing the elements, and the copies that this can take.

use super::{Source, Tensor};
use crate::cpu::copy;
use crate::cpu::walk::Walk;
use crate::cuda::{self, kernels};
use crate::dtype::with_any;
use crate::shape::Layout;
use crate::{Context, DType, Device, Element, Error, ErrorKind, Result, ensure, located};

#[located]
impl Tensor {
    /// The only element, converted to `T` from any dtype as [`Tensor::to_dtype`] would. It waits for a GPU.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.len() == 1, Shape, "item: the tensor must have one element, got the shape {}", self.shape());
        if self.is_cuda() {
            return cuda::download(self).context("item")?.item();
        }
        let position = self.layout().offset as usize;
        with_any!(self.dtype(), S => crate::ops::convert(self.storage::<S>()?[position])).context("item")
    }

    /// The value of a tensor that is one element broadcast, as a plain number or the cotangent of a sum is. It never
    /// waits, so it is `None` for a value that a GPU has computed.
    pub fn uniform_value(&self) -> Option<f64> {
        let is_uniform = self.layout().axes().all(|(length, stride)| length == 1 || (length > 1 && stride == 0));
        let is_at_hand = self.as_device_storage().is_none_or(|storage| storage.constant().is_some());
        let read = || {
            with_any!(self.dtype(), T => Ok(match self.as_device_storage().and_then(|storage| storage.constant()) {
                Some(bytes) => bytemuck::checked::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).as_f64(),
                None => self.storage::<T>()?[self.layout().offset as usize].as_f64(),
            }))
        };
        (is_uniform && is_at_hand).then(read)?.ok()
    }

    /// The elements in row-major order. `T` must be the tensor's dtype. It waits for a GPU.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.is_cuda() {
            return cuda::download(self).context("to_vec")?.to_vec();
        }
        let data = self.storage::<T>().context("to_vec")?;
        let mut values = Vec::new();
        values
            .try_reserve_exact(self.len())
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, error))
            .context("to_vec")?;
        values.resize(self.len(), T::default());
        Walk::of(self.layout()).copy(data, 0, 0, &mut values);
        Ok(values)
    }

    /// The elements of a [contiguous](Tensor::contiguous) tensor on the host. `T` must be its dtype.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(
            self.is_contiguous(),
            Shape,
            "as_slice: the shape {} with strides {:?} is not contiguous; call `contiguous` first",
            self.shape(),
            self.strides()
        );
        let range = self.contiguous_range();
        Ok(&self.storage()?[range])
    }

    /// The elements in row-major order, for writing. It copies them first if they are shared or strided.
    pub fn as_slice_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.storage::<T>()?;
        self.make_unique()?;
        let range = self.contiguous_range();
        Ok(&mut self.storage_mut()?[range])
    }

    /// Copies the elements if they are shared or strided. Until the tensor is cloned, writing then cannot fail.
    pub fn make_unique(&mut self) -> Result<()> {
        if self.is_shared() || !self.is_contiguous() {
            *self = self.copy()?;
        }
        Ok(())
    }

    /// The same values side by side in row-major order. It copies only if they are not already.
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// A contiguous copy with storage of its own.
    pub fn copy(&self) -> Result<Tensor> {
        self.copy_as(Layout::row_major(self.shape().clone()))
    }

    /// Copies a view that uses under half of its storage, so that keeping it does not keep the rest.
    pub fn compact(self) -> Result<Tensor> {
        if 2 * self.len() < self.whole().len() { self.copy() } else { Ok(self) }
    }

    /// The same values on `device`. It copies only if they are elsewhere, and from one GPU to another through the host.
    pub fn to_device(&self, device: Device) -> Result<Tensor> {
        if self.device() == device {
            return Ok(self.clone());
        }
        let on_host = if self.is_cuda() { cuda::download(self) } else { Ok(self.clone()) };
        on_host.and_then(|x| if device.is_cuda() { cuda::upload(&x, device) } else { Ok(x) }).context("to_device")
    }

    /// Makes the elements safe to write through any slice of the layout, in the order that they have.
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        if self.layout().is_broadcast() {
            *self = self.copy()?;
        } else if self.is_shared() || !self.layout().is_dense() {
            *self = self.copy_as(Layout::dense(self.shape().clone(), self.layout().memory_order().into_iter()))?;
        }
        Ok(())
    }

    pub(super) fn copy_as(&self, layout: Layout) -> Result<Tensor> {
        if self.is_cuda() {
            return kernels::copy_as(self, layout);
        }
        with_any!(self.dtype(), T => {
            let mut buffer = T::output_buffer(self.len())?;
            copy::assign(&mut buffer, &layout, self)?;
            Ok(Tensor::from_parts(buffer, layout))
        })
    }

    /// A tensor of arbitrary values on the host, in a dense layout.
    pub(crate) fn dirty(layout: Layout, dtype: DType) -> Result<Tensor> {
        with_any!(dtype, T => Ok(Tensor::from_parts(T::output_buffer(layout.len())?, layout)))
    }

    /// [`Tensor::as_slice`] for a caller that has another way, and so needs no error.
    #[inline(always)]
    pub(crate) fn plain_slice<T: Element>(&self) -> Option<&[T]> {
        let data = T::host(self.whole()).filter(|_| self.is_contiguous())?;
        Some(if let Source::View(_) = self.0.source { &data[self.contiguous_range()] } else { data })
    }

    #[inline]
    fn contiguous_range(&self) -> std::ops::Range<usize> {
        match self.len() {
            0 => 0..0,
            len => self.layout().offset as usize..self.layout().offset as usize + len,
        }
    }

    /// The whole storage, which the layout's positions refer to.
    #[inline]
    pub(crate) fn storage<T: Element>(&self) -> Result<&[T]> {
        T::host(self.whole()).ok_or_else(|| self.wrong_storage(T::DTYPE))
    }

    #[cold]
    fn wrong_storage(&self, wanted: DType) -> Error {
        if self.is_placeholder() {
            return Self::lacks_elements();
        }
        if self.dtype() == wanted {
            return self.device().lacks_kernel();
        }
        Error::new(ErrorKind::DType, format!("the dtype must be {wanted}, got {}; use `to_dtype`", self.dtype()))
    }

    /// The whole storage of a tensor that is not shared.
    #[inline(always)]
    pub(crate) fn storage_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        if self.dtype() != T::DTYPE || self.is_cuda() || self.is_placeholder() {
            return Err(self.wrong_storage(T::DTYPE));
        }
        Ok(self.whole_mut().and_then(T::host_mut).expect("callers make the storage unique first"))
    }
}
