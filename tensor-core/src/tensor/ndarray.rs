//! Arrays of the ndarray crate, in and out without a copy.

use ndarray::{Array, ArrayD, ArrayViewD, ArrayViewMutD, Axis, Dimension, IxDyn, ShapeBuilder};

use super::Tensor;
use crate::shape::Layout;
use crate::{Context, Element, Error, ErrorKind, Result, located};

#[located]
impl Tensor {
    /// Takes over an owned array, with whatever strides it has.
    pub fn from_ndarray<T: Element, D: Dimension>(array: Array<T, D>) -> Result<Tensor> {
        let mut layout = Layout::from_axes(array.shape().iter().copied().zip(array.strides().iter().copied()), 0);
        layout.shape.element_count().context("from_ndarray")?;
        let (values, offset) = array.into_raw_vec_and_offset();
        layout.offset = offset.unwrap_or(0) as isize;
        let len = values.len();
        Ok(Self::from_vec(values, [len])?.with_layout(layout))
    }

    /// Borrows the elements with their strides. `T` must be the tensor's dtype.
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let data = self.storage::<T>().context("as_ndarray")?;
        if self.is_empty() {
            return ArrayViewD::from_shape(&self.shape()[..], &[]).map_err(shape_error);
        }
        // ndarray takes positive strides from the lowest position, and can then turn axes round.
        let reversed = || (0..self.rank()).filter(|&axis| self.strides()[axis] < 0);
        let reach = |axis: usize| (self.shape()[axis] as isize - 1) * self.strides()[axis];
        let lowest = self.layout().offset + reversed().map(reach).sum::<isize>();
        let strides: Vec<usize> = self.strides().iter().map(|stride| stride.unsigned_abs()).collect();
        let shape = IxDyn(self.shape()).strides(IxDyn(&strides));
        let mut view = ArrayViewD::from_shape(shape, &data[lowest as usize..]).map_err(shape_error)?;
        reversed().for_each(|axis| view.invert_axis(Axis(axis)));
        Ok(view)
    }

    /// Borrows the elements for writing. It copies them first if they are shared or strided.
    pub fn as_ndarray_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let shape = IxDyn(self.shape());
        ArrayViewMutD::from_shape(shape, self.as_slice_mut().context("as_ndarray_mut")?).map_err(shape_error)
    }

    /// Copies the elements into an owned array.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(&self.shape()[..], self.to_vec()?).map_err(shape_error)
    }
}

#[located]
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Tensor {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Tensor> {
        Self::from_ndarray(array)
    }
}

fn shape_error(error: ndarray::ShapeError) -> Error {
    Error::new(ErrorKind::Shape, error)
}
