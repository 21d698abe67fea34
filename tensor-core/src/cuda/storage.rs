//! The elements of tensors on a device, and the ways there and back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Gpu;
use super::driver::Allocation;
use crate::dtype::{with_addable, with_any};
use crate::memory::{Buffer, Reservation};
use crate::shape::Layout;
use crate::{DType, Device, Element, Error, ErrorKind, Result, Shape, Tensor, bail, located};

/// Device memory, or a number that needs none.
#[expect(missing_debug_implementations, reason = "only a sealed trait names it")]
pub struct DeviceStorage {
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    pub(crate) len: usize,
    content: Content,
    /// No element, read as a `u64`, is above this. Knowing it lets indices be checked without a wait.
    largest_index: AtomicU64,
}

enum Content {
    Empty,
    /// One element that travels as a kernel's argument, so that `x * 2.0` is one launch and no allocation.
    Constant([u8; 8]),
    Memory(Allocation, Reservation),
}

impl DeviceStorage {
    pub(crate) fn bytes(&self) -> usize {
        self.reservation().map_or(0, Reservation::bytes)
    }

    pub(crate) fn reservation(&self) -> Option<&Reservation> {
        if let Content::Memory(_, reservation) = &self.content { Some(reservation) } else { None }
    }

    /// The bytes of the only element, if it is not in memory.
    pub(crate) fn constant(&self) -> Option<[u8; 8]> {
        if let Content::Constant(bytes) = self.content { Some(bytes) } else { None }
    }

    pub(crate) fn largest_index(&self) -> u64 {
        self.largest_index.load(Relaxed)
    }

    pub(crate) fn set_largest_index(&self, largest: u64) {
        self.largest_index.store(largest, Relaxed);
    }

    fn new(device: Device, dtype: DType, len: usize, content: Content) -> Self {
        Self { device, dtype, len, content, largest_index: u64::MAX.into() }
    }

    fn allocate(device: Device, dtype: DType, len: usize) -> Result<Self> {
        let (gpu, bytes) = (Gpu::of(device)?, len * dtype.size());
        if bytes == 0 {
            return Ok(Self::new(device, dtype, 0, Content::Empty));
        }
        let explain = |error: Error| match error.kind() {
            ErrorKind::OutOfMemory => {
                Error::new(error.kind(), format!("out of memory on {device}: the driver refused {bytes} bytes"))
            }
            _ => error,
        };
        let (reservation, memory) = Reservation::covering_on(device, bytes, || gpu.allocate(bytes).map_err(explain))?;
        Ok(Self::new(device, dtype, len, Content::Memory(memory, reservation)))
    }

    /// Waits for the elements from position `start` on.
    fn read(&self, start: isize, target: &mut [u8]) -> Result<()> {
        match &self.content {
            Content::Memory(memory, _) if !target.is_empty() => memory.read(start as usize * self.dtype.size(), target),
            Content::Constant(bytes) => {
                target.copy_from_slice(&bytes[..target.len()]);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Tensor {
    pub(crate) fn device_storage(&self) -> Result<&DeviceStorage> {
        match self.as_device_storage() {
            Some(storage) => Ok(storage),
            None if self.is_placeholder() => Err(Self::lacks_elements()),
            None => bail!(Device, "the tensor must be on a CUDA device, got cpu; use `to_device`"),
        }
    }

    /// Where the first element lies. It is null for a constant and for an empty tensor.
    pub(super) fn address(&self) -> Result<u64> {
        let storage = self.device_storage()?;
        Ok(match &storage.content {
            Content::Memory(memory, _) if !self.is_empty() => {
                memory.address() + self.layout().offset as u64 * storage.dtype.size() as u64
            }
            _ => 0,
        })
    }

    /// The same tensor, with a constant written to memory.
    pub(super) fn in_memory(&self) -> Result<Tensor> {
        if self.device_storage()?.constant().is_none() || self.is_empty() {
            return Ok(self.clone());
        }
        Ok(self.with_layout(Layout::row_major(Shape::default())).copy()?.with_layout(self.layout().clone()))
    }
}

/// A contiguous tensor of arbitrary values on a CUDA device, for a kernel that writes each element before anything
/// reads it. It serves as scratch too. For zeros there is [`Tensor::zeros_on`].
#[located]
pub fn dirty(shape: impl Into<Shape>, dtype: DType, device: Device) -> Result<Tensor> {
    let shape = shape.into();
    shape.element_count()?;
    dirty_in(Layout::row_major(shape), dtype, device)
}

/// Like [`dirty`], in any dense layout.
pub(crate) fn dirty_in(layout: Layout, dtype: DType, device: Device) -> Result<Tensor> {
    Ok(Tensor::from_device_storage(DeviceStorage::allocate(device, dtype, layout.len())?, layout))
}

/// A tensor of rank 0 that takes no device memory.
pub(crate) fn constant<T: Element>(value: T, device: Device) -> Tensor {
    let storage = DeviceStorage::new(device, T::DTYPE, 1, Content::Constant(word(value)));
    Tensor::from_device_storage(storage, Layout::row_major(Shape::default()))
}

/// The bytes of `value`, and zeros after them.
pub(super) fn word<T: Element>(value: T) -> [u8; 8] {
    let mut bytes = [0; 8];
    bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    bytes
}

/// Copies a host tensor to `device`. Dense axes keep their order.
pub(crate) fn upload(x: &Tensor, device: Device) -> Result<Tensor> {
    let x = if x.layout().is_dense() { x.clone() } else { x.copy()? };
    let mut storage = DeviceStorage::allocate(device, x.dtype(), x.len())?;
    if let Content::Memory(memory, _) = &mut storage.content {
        let range = x.layout().offset as usize..x.layout().offset as usize + x.len();
        with_any!(x.dtype(), T => memory.write(bytemuck::cast_slice(&x.storage::<T>()?[range.clone()])))?;
        if x.dtype() == DType::I64 {
            let indices = x.storage::<i64>()?[range].iter();
            storage.set_largest_index(indices.fold(0, |largest, index| largest.max(index.cast_unsigned())));
        }
    }
    Ok(Tensor::from_device_storage(storage, from_start(x.layout())))
}

/// Waits for a device tensor, and copies it to the host. Dense axes keep their order.
pub(crate) fn download(x: &Tensor) -> Result<Tensor> {
    let x = if x.layout().is_dense() { x.clone() } else { x.copy()? };
    let (storage, start, layout) = (x.device_storage()?, x.layout().offset, from_start(x.layout()));
    if x.dtype() == DType::Bool {
        // A kernel may have left any byte, and not every byte is a `bool`.
        let mut bytes = Buffer::<u8>::dirty(x.len())?;
        storage.read(start, &mut bytes)?;
        return Tensor::from_parts(bytes, layout).to_dtype(DType::Bool);
    }
    with_addable!(x.dtype(), T => {
        let mut values = Buffer::<T>::dirty(x.len())?;
        storage.read(start, bytemuck::cast_slice_mut(&mut values))?;
        Ok(Tensor::from_parts(values, layout))
    })
}

/// A dense layout, moved to the start of its storage.
fn from_start(layout: &Layout) -> Layout {
    Layout::dense(layout.shape.clone(), layout.memory_order().into_iter())
}
