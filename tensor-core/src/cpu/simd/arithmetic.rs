//! Vectors that only add and multiply, and can therefore use every processor's widest registers.

use std::ops::{Add, AddAssign, Mul, Sub};

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::Level;
use crate::Float;

/// Marks the tokens of a [`Level`], and the vectors of a token.
pub trait Sealed<Owner> {}

/// The token that [`with_arithmetic!`](crate::with_arithmetic) gives.
pub trait Arithmetic: Copy + Sealed<Level> {
    /// The widest vector.
    type Vector<T: Float>: Vector<Self, T>;

    /// How many of them fit in registers, which bounds the accumulators of a register-blocked kernel.
    const REGISTERS: usize;

    /// Whether [`Vector::mul_add`] is one instruction. Otherwise it rounds twice.
    const IS_FUSED: bool;
}

/// A vector of an [`Arithmetic`]. Every operation works lane by lane.
pub trait Vector<A, T>:
    Copy + Add<Output = Self> + AddAssign + Sub<Output = Self> + Mul<Output = Self> + Mul<T, Output = Self> + Sealed<A>
{
    /// The number of lanes.
    const LEN: usize;

    /// `value` in every lane.
    fn splat(token: A, value: T) -> Self;

    /// Loads a vector. It panics unless there are exactly [`Vector::LEN`] values.
    fn from_slice(token: A, values: &[T]) -> Self;

    /// Stores the vector. It panics unless there is room for exactly [`Vector::LEN`] values.
    fn store_slice(self, out: &mut [T]);

    /// The lanes.
    fn as_slice(&self) -> &[T];

    /// `self`·`factor` + `addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// [`Vector::mul_add`] with one factor for all lanes.
    fn scale_add(self, factor: T, addend: Self) -> Self;
}

impl<S: Simd> Sealed<Level> for S {}
impl<S: Simd, V: SimdBase<S>> Sealed<S> for V {}

impl<S: Simd> Arithmetic for S {
    type Vector<T: Float> = T::Native<S>;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };
    const IS_FUSED: bool = <S::f32s as SimdBase<S>>::LEN > 4 || cfg!(target_arch = "aarch64");
}

impl<S: Simd, T: Float, V: SimdFloat<S, Element = T>> Vector<S, T> for V {
    const LEN: usize = <V as SimdBase<S>>::LEN;

    #[inline(always)]
    fn splat(token: S, value: T) -> Self {
        SimdBase::splat(token, value)
    }

    #[inline(always)]
    fn from_slice(token: S, values: &[T]) -> Self {
        SimdBase::from_slice(token, values)
    }

    #[inline(always)]
    fn store_slice(self, out: &mut [T]) {
        SimdBase::store_slice(&self, out);
    }

    #[inline(always)]
    fn as_slice(&self) -> &[T] {
        SimdBase::as_slice(self)
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        SimdFloat::mul_add(self, factor, addend)
    }

    #[inline(always)]
    fn scale_add(self, factor: T, addend: Self) -> Self {
        SimdFloat::mul_add(self, factor, addend)
    }
}

/// Like [`with_simd!`](crate::with_simd), but its token is an [`Arithmetic`], and it uses AVX-512 wherever there is any.
///
/// ```
/// use tensor_core::cpu::simd::{Arithmetic, Vector};
/// use tensor_core::{Float, with_arithmetic};
///
/// #[inline(always)]
/// fn square<A: Arithmetic, T: Float>(token: A, values: &mut [T; 32]) {
///     for chunk in values.chunks_exact_mut(A::Vector::<T>::LEN) {
///         let vector = A::Vector::<T>::from_slice(token, chunk);
///         (vector * vector).store_slice(chunk);
///     }
/// }
/// let mut values = [1.5f32; 32];
/// with_arithmetic!(token => square(token, &mut values));
/// assert_eq!(values, [2.25; 32]);
/// ```
#[macro_export]
macro_rules! with_arithmetic {
    ($token:pat => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        let result = {
            let level = $crate::cpu::simd::level();
            match (level.avx512, level.general.as_avx2(), level.general.as_sse2()) {
                (Some(token), ..) => token.vectorize(
                    #[inline(always)]
                    || {
                        let $token = token;
                        $body
                    },
                ),
                (_, Some(token), _) => $crate::with_simd!(@token token, $token => $body),
                (.., token) => $crate::with_simd!(@token token.expect("x86-64 has SSE2"), $token => $body),
            }
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = $crate::with_simd!($token => $body);
        result
    }};
}
