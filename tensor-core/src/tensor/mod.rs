//! The tensor type: what it is, and how values get in and out.

mod access;
mod create;
mod display;
mod ndarray;
mod placeholder;
mod serde;
mod storage;

use std::sync::OnceLock;

pub use placeholder::Tag;
use storage::Storage;
pub(crate) use storage::Stored;
// Without weak counts, finding that a tensor is not shared is a load and no locked instruction.
use triomphe::Arc;

use crate::cuda::DeviceStorage;
use crate::memory::{Account, Buffer, Reservation};
use crate::shape::Layout;
use crate::{Axis, DType, Device, Element, Result, Shape, bail, ensure, located};

/// An n-dimensional array. It is data alone, and never holds the history of a computation.
///
/// A clone shares its storage, and so does a view, which keeps the **whole** storage alive; see
/// [`Tensor::compact`]. A write copies first if the storage is shared, so no tensor changes under its owner.
///
/// No op promises the strides of its result. Call [`Tensor::contiguous`] before [`Tensor::as_slice`].
#[derive(Clone)]
pub struct Tensor(Arc<Header>);

/// All of a tensor lies behind one pointer, which travels in a register. That decides the cost of a small op.
struct Header {
    layout: Layout,
    /// These follow from the layout and the storage, but every op asks for them several times.
    len: usize,
    is_row_major: bool,
    dtype: DType,
    device: Device,
    source: Source,
}

enum Source {
    /// The layout is the dense one that the storage was made for.
    Own(Storage, OnceLock<Tag>),
    /// A view of a tensor that owns its storage.
    View(Tensor),
}

impl Source {
    #[inline(always)]
    fn own(storage: Storage) -> Self {
        Self::Own(storage, OnceLock::new())
    }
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
    #[located]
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
        self.0.len
    }

    /// Whether an axis has length 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the elements live.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether the elements live on a GPU. See [`Device::is_cuda`].
    #[inline]
    pub fn is_cuda(&self) -> bool {
        self.device().is_cuda()
    }

    /// For each axis, the distance between neighbours in elements. It is 0 along a broadcast axis.
    pub fn strides(&self) -> &[isize] {
        &self.layout().strides
    }

    /// Whether the elements lie side by side in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.0.is_row_major
    }

    /// Whether another tensor or its lender uses this storage, so that a write would copy.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        !self.0.is_unique() || !self.owner().0.is_unique() || self.whole().is_read_only()
    }

    /// Equal for tensors that share their storage.
    pub fn storage_id(&self) -> StorageId {
        StorageId(Arc::as_ptr(&self.owner().0).addr())
    }

    /// The size of the whole storage that this tensor keeps alive.
    #[inline]
    pub fn storage_bytes(&self) -> usize {
        self.whole().bytes()
    }

    /// The account that the storage is charged to, unless it takes no memory.
    pub fn account(&self) -> Option<&Account> {
        self.whole().reservation().map(Reservation::account)
    }

    /// An error unless `other` has this tensor's dtype and device, as the inputs of most ops must.
    #[inline]
    #[track_caller]
    pub fn ensure_like(&self, other: &Tensor) -> Result<()> {
        let (dtype, other_dtype) = (self.dtype(), other.dtype());
        ensure!(dtype == other_dtype, DType, "the dtypes must be equal, got {dtype} and {other_dtype}; use `to_dtype`");
        self.ensure_same_device(other)
    }

    /// The dtype of an op on these tensors together, or an error unless they share a device and a dtype.
    ///
    /// The halves count as `f32` in that. The result is a half only if all tensors are that one, and otherwise `f32`. As
    /// in PyTorch, one of rank 0 has no say beside others.
    #[track_caller]
    pub fn common_dtype<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<DType> {
        let mut tensors = tensors.into_iter();
        let Some(first) = tensors.next() else { bail!(Argument, "there must be at least one tensor") };
        let (mut dtype, mut has_axes) = (first.dtype(), first.rank() > 0);
        for other in tensors {
            if other.dtype().widened() == dtype.widened() {
                first.ensure_same_device(other)
            } else {
                first.ensure_like(other)
            }?;
            match (has_axes, other.rank() > 0) {
                (true, false) => {}
                (false, true) => (dtype, has_axes) = (other.dtype(), true),
                _ if other.dtype() != dtype => dtype = dtype.widened(),
                _ => {}
            }
        }
        Ok(dtype)
    }

    /// An error unless `other` is on this tensor's device.
    #[inline]
    #[track_caller]
    pub fn ensure_same_device(&self, other: &Tensor) -> Result<()> {
        let (device, other) = (self.device(), other.device());
        ensure!(device == other, Device, "the devices must be equal, got {device} and {other}; use `to_device`");
        Ok(())
    }

    /// `layout` must cover `buffer` exactly.
    #[inline(always)]
    pub(crate) fn from_parts<T: Element>(buffer: Buffer<T>, layout: Layout) -> Self {
        Self::new(Source::own(T::wrap(buffer)), layout, T::DTYPE, Device::CPU)
    }

    /// A tensor in the shape of this contiguous one. Copying its layout is quicker than working one out.
    #[inline(always)]
    pub(crate) fn with_elements<T: Element>(&self, buffer: Buffer<T>) -> Self {
        let (layout, source) = (Layout { offset: 0, ..self.layout().clone() }, Source::own(T::wrap(buffer)));
        Self(Arc::new(Header { layout, source, dtype: T::DTYPE, ..*self.0 }))
    }

    #[inline(always)]
    fn new(source: Source, layout: Layout, dtype: DType, device: Device) -> Self {
        let (len, is_row_major) = (layout.len(), layout.is_row_major());
        Self(Arc::new(Header { layout, len, is_row_major, dtype, device, source }))
    }

    /// `layout` must cover `storage` exactly.
    pub(crate) fn from_device_storage(storage: DeviceStorage, layout: Layout) -> Self {
        let (dtype, device) = (storage.dtype, storage.device);
        Self::new(Source::own(Storage::Cuda(storage)), layout, dtype, device)
    }

    #[inline]
    pub(crate) fn as_device_storage(&self) -> Option<&DeviceStorage> {
        self.whole().on_device()
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// Another view of this storage.
    #[inline]
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self::new(Source::View(self.owner().clone()), layout, self.dtype(), self.device())
    }

    /// The tensor that the storage was made for.
    #[inline]
    fn owner(&self) -> &Tensor {
        if let Source::View(owner) = &self.0.source { owner } else { self }
    }

    #[inline]
    fn whole(&self) -> &Storage {
        match &self.owner().0.source {
            Source::Own(storage, _) => storage,
            Source::View(_) => unreachable!("a view points at the owner"),
        }
    }

    /// `None` if the storage is shared. The caller may write, so the tag goes.
    #[inline]
    fn whole_mut(&mut self) -> Option<&mut Storage> {
        let source = match &mut Arc::get_mut(&mut self.0)?.source {
            Source::View(owner) => &mut Arc::get_mut(&mut owner.0)?.source,
            own => own,
        };
        let Source::Own(storage, tag) = source else { return None };
        tag.take();
        Some(storage)
    }

    /// Whether a result of type `U` and of this shape may be written over the whole storage.
    #[inline]
    pub(crate) fn can_become<U: Element>(&self) -> bool {
        self.can_hold(U::DTYPE)
    }

    /// [`Tensor::can_become`] for a dtype that is known at run time.
    #[inline(always)]
    pub(crate) fn can_hold(&self, dtype: DType) -> bool {
        let covers_all = || matches!(self.0.source, Source::Own(..)) || self.is_view_of_all();
        self.dtype() == dtype && !self.is_shared() && covers_all()
    }

    /// Whether this has each element of its storage exactly once.
    pub fn is_view_of_all(&self) -> bool {
        self.len() == self.whole().len() && self.layout().is_dense()
    }
}
