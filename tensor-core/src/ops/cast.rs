//! Conversions between dtypes.

use std::sync::OnceLock;

use crate::cpu::map::{map, map_to};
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
        match (self.dtype().widened(), dtype.widened()) {
            (DType::F32, DType::F32) => map_to(dtype, [self.clone()], |[x]: [f32; 1]| x),
            _ if dtype.is_half() => self.to_dtype(DType::F32)?.to_dtype(dtype),
            (own, _) => with_element!(own, S => with_element!(dtype, T => cast::<S, T>(self))),
        }
        .context("to_dtype")
    }

    /// [`Tensor::to_dtype`], but it is also an error if a finite float becomes infinite, as 10⁵ does in `f16`.
    pub fn to_dtype_in_range(&self, dtype: DType) -> Result<Tensor> {
        let converted = self.to_dtype(dtype)?;
        let may_overflow = dtype.is_float() && dtype != self.dtype() && dtype.size() <= self.dtype().size();
        if may_overflow && !converted.sum()?.item::<f64>()?.is_finite() {
            let lost = self.masked_select(&(self.is_finite()? & !converted.is_finite()?)?)?;
            ensure!(lost.is_empty(), Numerical, "{dtype} cannot hold {}", lost.select(0, 0)?.item::<f64>()?);
        }
        Ok(converted)
    }

    /// Halves as `f32`, and any other dtype as it is.
    #[inline]
    pub fn widened(&self) -> Result<Tensor> {
        if self.dtype().is_half() { self.to_dtype(DType::F32) } else { Ok(self.clone()) }
    }

    /// `values` in this tensor's dtype, if they can stand beside it.
    pub(crate) fn conform(&self, values: &Tensor) -> Result<Tensor> {
        Tensor::common_dtype([self, values])?;
        values.to_dtype(self.dtype())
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
