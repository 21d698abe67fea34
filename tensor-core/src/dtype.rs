//! Run-time element types, and the macros that turn one into a compile-time type.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a tensor's elements. Ops never convert between dtypes on their own.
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
}

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::U32 => 4,
            Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is `f32` or `f64`. Only floats have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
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

/// Evaluates an expression of type `Result` with `T` as the Rust type of a float dtype. Any other dtype is an
/// error.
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

/// Like [`with_float!`], for every dtype but `bool`.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!($dtype, $T => $body, "a number", F32 f32, F64 f64, I64 i64, U32 u32, U8 u8)
    };
}

/// Like [`with_float!`], for every dtype.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::__with_dtypes!($dtype, $T => $body, "known", F32 f32, F64 f64, I64 i64, U32 u32, U8 u8, Bool bool)
    };
}
