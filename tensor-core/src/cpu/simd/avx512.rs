//! The arithmetic of x86-64-v4, which every server with AVX-512 has.

#![allow(unsafe_code)]

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};

use super::Level;
use super::arithmetic::{Arithmetic, Sealed, Vector};
use crate::Float;

/// A proof that the processor has the features that [`Avx512::vectorize`] enables.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let is_wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        (is_wide && has!("bmi1") && has!("bmi2") && has!("lzcnt")).then_some(Self(()))
    }

    /// Runs `work`, and compiles for AVX-512 what is inlined of it.
    #[inline]
    pub fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,bmi2,lzcnt")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `detect` has found these features.
        unsafe { enabled(work) }
    }
}

impl Sealed<Level> for Avx512 {}

impl Arithmetic for Avx512 {
    type Vector<T: Float> = Register<T>;
    const REGISTERS: usize = 32;
    const IS_FUSED: bool = true;
}

/// 64 bytes of `T`. Making one takes an [`Avx512`], so it is a proof too.
#[derive(Clone, Copy, Debug)]
pub struct Register<T>(__m512, PhantomData<T>);

/// Calls the intrinsic for `f32` or the one for `f64` on some registers.
macro_rules! apply {
    ($single:ident, $double:ident, $($register:expr),+) => {{
        // SAFETY: a register exists, so the processor has AVX-512F, which is all that these need.
        let bits = unsafe {
            if size_of::<T>() == 4 { $single($($register.0),+) } else { _mm512_castpd_ps($double($(_mm512_castps_pd($register.0)),+)) }
        };
        Register(bits, PhantomData)
    }};
}

impl<T> Sealed<Avx512> for Register<T> {}

impl<T: Float> Vector<Avx512, T> for Register<T> {
    const LEN: usize = 64 / size_of::<T>();

    #[inline(always)]
    fn splat(_: Avx512, value: T) -> Self {
        let bytes = bytes_of(&value);
        // SAFETY: the token shows that the processor has AVX-512F.
        let bits = unsafe {
            match size_of::<T>() {
                4 => _mm512_set1_ps(pod_read_unaligned(bytes)),
                _ => _mm512_castpd_ps(_mm512_set1_pd(pod_read_unaligned(bytes))),
            }
        };
        Self(bits, PhantomData)
    }

    #[inline(always)]
    fn from_slice(_: Avx512, values: &[T]) -> Self {
        assert!(values.len() == Self::LEN);
        // SAFETY: the token shows that the processor has AVX-512F, and the slice has 64 bytes.
        Self(unsafe { _mm512_loadu_ps(values.as_ptr().cast()) }, PhantomData)
    }

    #[inline(always)]
    fn store_slice(self, out: &mut [T]) {
        assert!(out.len() == Self::LEN);
        // SAFETY: a register exists, so the processor has AVX-512F. The slice has 64 bytes, and any bits are floats.
        unsafe { _mm512_storeu_ps(out.as_mut_ptr().cast(), self.0) }
    }

    #[inline(always)]
    fn as_slice(&self) -> &[T] {
        cast_slice(bytes_of(&self.0))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        apply!(_mm512_fmadd_ps, _mm512_fmadd_pd, self, factor, addend)
    }

    #[inline(always)]
    fn scale_add(self, factor: T, addend: Self) -> Self {
        self.mul_add(Self::splat(Avx512(()), factor), addend)
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident = $single:ident, $double:ident;)+) => {$(
        impl<T: Float> $trait for Register<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                apply!($single, $double, self, other)
            }
        }
    )+};
}

operators! {
    Add::add = _mm512_add_ps, _mm512_add_pd;
    Sub::sub = _mm512_sub_ps, _mm512_sub_pd;
    Mul::mul = _mm512_mul_ps, _mm512_mul_pd;
}

impl<T: Float> AddAssign for Register<T> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<T: Float> Mul<T> for Register<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: T) -> Self {
        self * Self::splat(Avx512(()), factor)
    }
}
