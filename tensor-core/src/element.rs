//! The Rust types behind the dtypes, as traits for generic kernels.

use std::fmt::{Debug, Display};
use std::ops::{Add, Mul, Sub};

use bytemuck::{CheckedBitPattern, Pod};
use fearless_simd::SimdFloatElement;

use crate::cpu::math::FloatBits;
use crate::memory::{Buffer, Plain};
use crate::tensor::Stored;
use crate::{DType, Result, bf16, f16};

/// A type that a tensor can hold: `f32`, `f64`, [`bf16`], [`f16`](struct@f16), `i64`, `u32`, `u8` or `bool`.
pub trait Element: Stored + Plain + CheckedBitPattern + Default + PartialOrd + Debug + Display {
    /// The run-time name of this type.
    const DTYPE: DType;

    /// Converts as `as` does. Anything but zero is `true`.
    fn from_f64(value: f64) -> Self;

    /// Converts as `as` does. `true` is 1.
    fn as_f64(self) -> f64;

    /// Converts as `as` does. Anything but zero is `true`.
    fn from_i64(value: i64) -> Self;

    /// Converts as `as` does. `true` is 1.
    fn as_i64(self) -> i64;

    /// A buffer for a kernel that writes every element. For numbers this is [`Buffer::dirty`].
    fn output_buffer(len: usize) -> Result<Buffer<Self>>;
}

/// An [`Element`] with arithmetic. Integers wrap on overflow, as in NumPy.
pub trait Number: Element + Pod {
    /// The sum.
    fn plus(self, other: Self) -> Self;

    /// The difference.
    fn minus(self, other: Self) -> Self;

    /// The product.
    fn times(self, other: Self) -> Self;
}

/// `f32` or `f64`. The functions of [`cpu::math`](crate::cpu::math) take either, and `T::Native<S>` is its widest
/// vector.
pub trait Float: Number + num_traits::Float + SimdFloatElement + FloatBits {}

impl Float for f32 {}
impl Float for f64 {}

macro_rules! numbers {
    ($($type:ty: $dtype:ident, |$x:ident| $from:expr, $to:expr, $plus:path, $minus:path, $times:path;)+) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn from_f64($x: f64) -> Self {
                $from
            }

            #[inline(always)]
            fn as_f64(self) -> f64 {
                let $x = self;
                $to as f64
            }

            #[inline(always)]
            fn from_i64($x: i64) -> Self {
                $from
            }

            #[inline(always)]
            fn as_i64(self) -> i64 {
                let $x = self;
                $to as i64
            }

            #[inline]
            fn output_buffer(len: usize) -> Result<Buffer<Self>> {
                Buffer::dirty(len)
            }
        }

        impl Number for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                $minus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

numbers! {
    f32: F32, |x| x as Self, x, Add::add, Sub::sub, Mul::mul;
    f64: F64, |x| x as Self, x, Add::add, Sub::sub, Mul::mul;
    bf16: BF16, |x| Self::from_f32(x as f32), x.to_f32(), Add::add, Sub::sub, Mul::mul;
    f16: F16, |x| Self::from_f32(x as f32), x.to_f32(), Add::add, Sub::sub, Mul::mul;
    i64: I64, |x| x as Self, x, i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul;
    u32: U32, |x| x as Self, x, u32::wrapping_add, u32::wrapping_sub, u32::wrapping_mul;
    u8: U8, |x| x as Self, x, u8::wrapping_add, u8::wrapping_sub, u8::wrapping_mul;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value != 0.0
    }

    #[inline(always)]
    fn as_f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        value != 0
    }

    #[inline(always)]
    fn as_i64(self) -> i64 {
        self.into()
    }

    // Not every byte is a `bool`, so old contents cannot stay.
    fn output_buffer(len: usize) -> Result<Buffer<Self>> {
        Buffer::zeroed(len)
    }
}

/// Whether `value` is a NaN, which no integer is.
#[inline(always)]
pub(crate) fn is_nan<T: Element>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}
