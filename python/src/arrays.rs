//! NumPy's arrays as tensors and the other way round, without a copy.

use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tensor_core::{DType, Number, Tensor};

use crate::function::raise;

/// The elements of an array that is kept alive.
struct Lent<T> {
    _array: Py<PyArrayDyn<T>>,
    elements: *const [T],
}

// SAFETY: It stands for a `&[T]` and a `Py`, which may both go to any thread.
unsafe impl<T: Sync> Send for Lent<T> {}
// SAFETY: As above.
unsafe impl<T: Sync> Sync for Lent<T> {}

impl<T> AsRef<[T]> for Lent<T> {
    fn as_ref(&self) -> &[T] {
        // SAFETY: It was a slice of the array, which NumPy neither frees nor resizes while we refer to it. As for NumPy's
        // own functions, the caller must not write to the array from another thread during the call.
        unsafe { &*self.elements }
    }
}

/// Borrows an array, or a copy if it is not aligned and in row-major order. No op writes to such a tensor.
pub fn lend(array: &Bound<PyUntypedArray>) -> PyResult<Tensor> {
    fn of_type<T: Number + numpy::Element>(array: &Bound<PyUntypedArray>) -> Option<PyResult<Tensor>> {
        let typed = array.cast::<PyArrayDyn<T>>().ok()?;
        let lend = || {
            let elements = std::ptr::from_ref(typed.try_readonly()?.as_slice()?);
            Tensor::from_shared(Lent { _array: typed.clone().unbind(), elements }, array.shape()).map_err(raise)
        };
        Some(lend())
    }
    if !array.is_c_contiguous() || !array.is_aligned() {
        return lend(array.call_method0("copy")?.cast()?);
    }
    [of_type::<f32>, of_type::<f64>, of_type::<i64>, of_type::<u8>]
        .iter()
        .find_map(|lend| lend(array))
        .unwrap_or_else(|| Err(PyTypeError::new_err(format!("cannot borrow an array of {}", array.dtype()))))
}

/// Keeps the memory of an array.
#[pyclass(frozen)]
struct Owner {
    _tensor: Tensor,
}

/// Hands a tensor over to NumPy. It is copied only if it is shared or strided.
pub fn give(py: Python, tensor: Tensor) -> PyResult<Py<PyAny>> {
    fn of_type<T: Number + numpy::Element>(py: Python, mut tensor: Tensor) -> PyResult<Py<PyAny>> {
        let elements = tensor.as_ndarray_mut::<T>().map_err(raise)?.raw_view_mut();
        let owner = Bound::new(py, Owner { _tensor: tensor })?.into_any();
        // SAFETY: The tensor was unique and nothing reads it again, so the array is the only way to the elements. They lie on
        // the heap, and stay until the array drops its owner.
        Ok(unsafe { PyArrayDyn::borrow_from_array(&elements.deref_into_view_mut(), owner) }.into_any().unbind())
    }
    match tensor.dtype() {
        DType::F32 => of_type::<f32>(py, tensor),
        DType::F64 => of_type::<f64>(py, tensor),
        _ => of_type::<i64>(py, tensor),
    }
}
