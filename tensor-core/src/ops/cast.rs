//! Conversions between dtypes.

use std::sync::OnceLock;

use crate::cpu::map::map;
use crate::cuda::kernels;
use crate::{Context, DType, Element, Result, Tensor, bail, ensure, located, with_element};

#[located]
impl Tensor {
    /// The values in another dtype. It copies only if the dtype differs.
    ///
    /// Floats round to the nearest float and truncate to integers, and anything but zero is `true`. A value that an
    /// integer dtype cannot hold, such as NaN, is an error.
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        if self.is_cuda() {
            return kernels::cast(self, dtype).context("to_dtype");
        }
        with_element!(self.dtype(), S => with_element!(dtype, T => cast::<S, T>(self))).context("to_dtype")
    }
}

fn cast<S: Element, T: Element>(x: &Tensor) -> Result<Tensor> {
    let misfit = OnceLock::new();
    let result = map([x.clone()], |[value]: [S; 1]| {
        try_convert::<S, T>(value).unwrap_or_else(|| {
            misfit.get_or_init(|| value);
            T::default()
        })
    })?;
    misfit.into_inner().map(convert::<S, T>).transpose()?;
    Ok(result)
}

#[inline(always)]
fn try_convert<S: Element, T: Element>(value: S) -> Option<T> {
    const I64_END: f64 = -(i64::MIN as f64);
    let is_integer = !T::DTYPE.is_float() && T::DTYPE != DType::Bool;
    let converted = if S::DTYPE.is_float() { T::from_f64(value.as_f64()) } else { T::from_i64(value.as_i64()) };
    let fits = !is_integer
        || (converted.as_i64() == value.as_i64()
            && (!S::DTYPE.is_float() || (-I64_END..I64_END).contains(&value.as_f64())));
    fits.then_some(converted)
}

/// One value, converted as by [`Tensor::to_dtype`].
pub(crate) fn convert<S: Element, T: Element>(value: S) -> Result<T> {
    match try_convert(value) {
        Some(converted) => Ok(converted),
        None => bail!(Argument, "the value {value:?} does not fit in {}", T::DTYPE),
    }
}

/// A plain number in a tensor's dtype. Only floats may round it.
#[inline]
pub(crate) fn exactly<T: Element>(value: f64) -> Result<T> {
    let converted: T = convert(value)?;
    ensure!(
        T::DTYPE.is_float() || converted.as_f64() == value,
        Argument,
        "{} cannot hold the number {value}; use `to_dtype` on the tensor first",
        T::DTYPE
    );
    Ok(converted)
}
