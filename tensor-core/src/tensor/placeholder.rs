//! Tensors without elements, and the tags that say where elements come from.
//!
//! Autograd builds on these: it keeps a placeholder for a tensor that it can compute again, and traces a block on
//! placeholders to learn how it can be cut into tiles.

use std::any::Any;
use std::sync::Arc;

use super::{Source, Storage, Tensor};
use crate::shape::Layout;
use crate::{DType, Device, Error, ErrorKind, Result, Shape, ensure, located};

/// What a [tag](Tensor::set_tag) holds.
pub type Tag = Arc<dyn Any + Send + Sync>;

#[located]
impl Tensor {
    /// A contiguous tensor that takes no memory. Views of it work, and reading its elements is an error.
    pub fn placeholder(shape: impl Into<Shape>, dtype: DType, device: Device) -> Result<Tensor> {
        let shape = shape.into();
        let storage = Storage::Absent(shape.element_count()?);
        Ok(Self::new(Source::own(storage), Layout::row_major(shape), dtype, device))
    }

    /// Whether this is a [placeholder](Tensor::placeholder), or a view of one.
    #[inline]
    pub fn is_placeholder(&self) -> bool {
        matches!(self.whole(), Storage::Absent(_))
    }

    /// The same view of a placeholder for this storage.
    pub fn to_placeholder(&self) -> Tensor {
        let (source, layout) = (Source::own(Storage::Absent(self.whole().len())), self.owner().layout().clone());
        Self::new(source, layout, self.dtype(), self.device()).with_layout(self.layout().clone())
    }

    /// The reverse of [`Tensor::to_placeholder`]. `whole` is a [view of all](Tensor::is_view_of_all) of the same former
    /// storage, and `values` are its elements. They are copied only if they lie in another order.
    pub fn refill(&self, whole: &Tensor, values: Tensor) -> Result<Tensor> {
        whole.ensure_like(&values)?;
        let (expected, got) = (whole.shape(), values.shape());
        ensure!(
            expected == got && whole.is_view_of_all() && whole.len() == self.whole().len(),
            Shape,
            "refill: the values must have the shape {expected} and cover the storage, got {got}"
        );
        let mut axes = whole.layout().axes().zip(values.strides());
        let fits = values.is_view_of_all() && axes.all(|((length, stride), &other)| length == 1 || stride == other);
        let values = if fits { values } else { values.copy_as(whole.layout().clone())? };
        Ok(values.with_layout(self.layout().clone()))
    }

    /// Attaches something to the storage's present contents, unless they have a tag. Views see it, and a write removes it.
    pub fn set_tag(&self, tag: Tag) {
        if let Source::Own(_, place) = &self.owner().0.source {
            _ = place.set(tag);
        }
    }

    /// The [tag](Tensor::set_tag), if there is one of this type.
    #[inline]
    pub fn tag<T: Any>(&self) -> Option<&T> {
        let Source::Own(_, tag) = &self.owner().0.source else { return None };
        tag.get()?.downcast_ref()
    }

    /// For a write that does not go through the host's slices. The storage must not be shared.
    pub(crate) fn forget_tag(&mut self) {
        self.whole_mut();
    }

    #[cold]
    pub(crate) fn lacks_elements() -> Error {
        Error::new(ErrorKind::Argument, "the tensor is a placeholder, and has no elements to read")
    }
}
