//! Run-time element types, and the macros that turn one into a compile-time type.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
///
/// The two half-precision floats are `f32` kept in 16 bits: a kernel widens what it reads, computes in `f32` and rounds
/// what it writes. So they may stand beside `f32`; see [`Tensor::common_dtype`](crate::Tensor::common_dtype). Ops convert
/// between no other dtypes on their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// `i64`, the type of indices.
    I64,
    /// `u32`.
    U32,
    /// `u8`.
    U8,
    /// `bool`, the type of masks.
    Bool,
    /// [`bf16`](crate::bf16), which has the range of `f32` and 8 significant bits.
    BF16,
    /// [`f16`](struct@crate::f16), which has 11 significant bits and ends at 65,504.
    F16,
}

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::U32 => 4,
            Self::BF16 | Self::F16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is a float of any width. Only floats have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::BF16 | Self::F16)
    }

    /// Whether this is `bf16` or `f16`.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::BF16 | Self::F16)
    }

    /// The dtype that kernels compute in: `f32` for the halves, and otherwise this one.
    #[inline]
    #[must_use]
    pub const fn widened(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I64 => "i64",
            Self::U32 => "u32",
            Self::U8 => "u8",
            Self::Bool => "bool",
            Self::BF16 => "bf16",
            Self::F16 => "f16",
        })
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __with_dtypes {
    ($dtype:expr, $T:ident => $body:expr, $wanted:literal, $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            other => ::std::result::Result::Err($crate::Error::new(
                $crate::ErrorKind::DType,
                ::std::format!("the dtype must be {}, got {other}", $wanted),
            )),
        }
    };
}

/// Evaluates an expression of type `Result` with `T` as `f32` or `f64`. Any other dtype is an error.
///
/// ```
/// use tensor_core::{Float, Result, Tensor, with_float};
///
/// fn largest<T: Float>(x: &Tensor) -> Result<f64> {
///     Ok(x.to_vec::<T>()?.into_iter().fold(T::neg_infinity(), T::max).as_f64())
/// }
/// let x = Tensor::from_vec(vec![1.0f32, 4.0], [2])?;
/// assert_eq!(with_float!(x.dtype(), T => largest::<T>(&x))?, 4.0);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!($dtype, $T => $body, "f32 or f64", F32 f32, F64 f64)
    };
}

/// Like [`with_float!`], for `f32`, `f64` and the integers.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!($dtype, $T => $body, "f32, f64 or an integer", F32 f32, F64 f64, I64 i64, U32 u32, U8 u8)
    };
}

/// Like [`with_float!`], for every dtype but the halves.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!($dtype, $T => $body, "f32, f64, an integer or bool", F32 f32, F64 f64, I64 i64, U32 u32, U8 u8, Bool bool)
    };
}

/// Like [`with_element!`] with the halves too, for code that only moves elements.
macro_rules! with_any {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!(
            $dtype, $T => $body, "known",
            F32 f32, F64 f64, I64 i64, U32 u32, U8 u8, Bool bool, BF16 $crate::bf16, F16 $crate::f16
        )
    };
}

/// Like [`with_number!`] with the halves too, for code that adds to elements where they lie.
macro_rules! with_addable {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!(
            $dtype, $T => $body, "a number",
            F32 f32, F64 f64, I64 i64, U32 u32, U8 u8, BF16 $crate::bf16, F16 $crate::f16
        )
    };
}

pub(crate) use {with_addable, with_any};
