//! The tensor type: what it is, and how values get in and out.

mod access;
mod create;
mod display;
mod ndarray;
mod serde;
mod storage;

use std::sync::Arc;

use storage::Storage;
pub(crate) use storage::Stored;

use crate::cuda::DeviceStorage;
use crate::memory::Buffer;
use crate::shape::Layout;
use crate::{Axis, DType, Device, Element, Result, Shape, ensure};

/// An n-dimensional array. It is data alone, and never holds the history of a computation.
///
/// A clone shares its storage, and so does a view, which keeps the **whole** storage alive; see
/// [`Tensor::compact`]. A write copies first if the storage is shared, so no tensor changes under its owner.
///
/// No op promises the strides of its result. Call [`Tensor::contiguous`] before [`Tensor::as_slice`].
#[derive(Clone)]
pub struct Tensor {
    whole: Arc<Whole>,
    /// `None` is the whole in its own layout. Two pointers move cheaply, which decides the cost of a small op.
    view: Option<Arc<Layout>>,
}

/// A storage with the dense layout that it was made for.
struct Whole {
    storage: Storage,
    layout: Layout,
}

/// The identity of a storage, for as long as it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StorageId(usize);

impl Tensor {
    /// The lengths of the axes.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.layout().shape
    }

    /// The length of one axis.
    pub fn length(&self, axis: impl Axis) -> Result<usize> {
        Ok(self.shape()[axis.resolve(self.rank())?])
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout().len()
    }

    /// Whether an axis has length 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.whole.storage.dtype()
    }

    /// Where the elements live.
    #[inline]
    pub fn device(&self) -> Device {
        self.whole.storage.device()
    }

    /// Whether the elements live on a GPU. See [`Device::is_cuda`].
    #[inline]
    pub fn is_cuda(&self) -> bool {
        self.as_device_storage().is_some()
    }

    /// For each axis, the distance between neighbours in elements. It is 0 along a broadcast axis.
    pub fn strides(&self) -> &[isize] {
        &self.layout().strides
    }

    /// Whether the elements lie side by side in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.layout().is_row_major()
    }

    /// Whether another tensor uses this storage, so that a write would copy.
    #[inline]
    pub fn is_shared(&self) -> bool {
        // A constant on a GPU has no memory to write to.
        Arc::strong_count(&self.whole) > 1
            || self.as_device_storage().is_some_and(|storage| storage.constant().is_some())
    }

    /// Equal for tensors that share their storage.
    pub fn storage_id(&self) -> StorageId {
        StorageId(Arc::as_ptr(&self.whole).addr())
    }

    /// The size of the whole storage that this tensor keeps alive.
    #[inline]
    pub fn storage_bytes(&self) -> usize {
        self.whole.storage.bytes()
    }

    /// An error unless `other` has this tensor's dtype and device, as the inputs of most ops must.
    #[inline]
    pub fn ensure_like(&self, other: &Tensor) -> Result<()> {
        let (dtype, other_dtype) = (self.dtype(), other.dtype());
        ensure!(dtype == other_dtype, DType, "the dtypes must be equal, got {dtype} and {other_dtype}; use `to_dtype`");
        self.ensure_same_device(other)
    }

    /// An error unless `other` is on this tensor's device.
    #[inline]
    pub fn ensure_same_device(&self, other: &Tensor) -> Result<()> {
        let (device, other) = (self.device(), other.device());
        ensure!(device == other, Device, "the devices must be equal, got {device} and {other}; use `to_device`");
        Ok(())
    }

    /// `layout` must cover `buffer` exactly.
    #[inline]
    pub(crate) fn from_parts<T: Element>(buffer: Buffer<T>, layout: Layout) -> Self {
        Self { whole: Arc::new(Whole { storage: T::wrap(buffer), layout }), view: None }
    }

    /// `layout` must cover `storage` exactly.
    pub(crate) fn from_device_storage(storage: DeviceStorage, layout: Layout) -> Self {
        Self { whole: Arc::new(Whole { storage: Storage::Cuda(storage), layout }), view: None }
    }

    #[inline]
    pub(crate) fn as_device_storage(&self) -> Option<&DeviceStorage> {
        self.whole.storage.on_device()
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.view.as_deref().unwrap_or(&self.whole.layout)
    }

    /// Another view of this storage.
    #[inline]
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self { whole: Arc::clone(&self.whole), view: Some(Arc::new(layout)) }
    }

    /// Whether a result of type `U` and of this shape may be written over the whole storage.
    #[inline]
    pub(crate) fn can_become<U: Element>(&self) -> bool {
        self.can_hold(U::DTYPE)
    }

    /// [`Tensor::can_become`] for a dtype that is known at run time.
    #[inline]
    pub(crate) fn can_hold(&self, dtype: DType) -> bool {
        let is_dense = |view: &Layout| view.len() == self.whole.storage.len() && view.is_dense();
        self.dtype() == dtype && !self.is_shared() && self.view.as_deref().is_none_or(is_dense)
    }
}
