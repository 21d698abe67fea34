//! Elementary functions without branches or calls, so that a loop over them vectorises.
//!
//! Each is within 4 units in the last place, treats NaN, infinities and subnormals as the standard library does,
//! and gives the same bits on every instruction set. A product with a subnormal number takes many times as long, so none is taken
//! unless the result itself is subnormal.

use std::f64::consts::{LN_2, LOG2_E};

use crate::Float;

/// The layout of a float's bits. It is not exported, which seals [`Float`].
pub trait FloatBits: Copy {
    /// The stored bits of the significand.
    const FRACTION_BITS: u32;
    /// The exponent's bias.
    const BIAS: u32;
    /// The terms of the series for eʳ − 1 that reach the last place on |r| ≤ ½ ln 2.
    const EXP_TERMS: usize;
    /// The terms of the series for atanh s that reach the last place on |s| ≤ 0.172.
    const LN_TERMS: usize;

    /// 2ⁿ, for a whole `self` = n within the normal exponents.
    fn power_of_two(self) -> Self;

    /// (m, n) with `self` = m·2ⁿ and m in [√½, √2), for a positive normal `self`.
    fn split_exponent(self) -> (Self, Self);

    /// `self`·2^(`BIAS` − 1) for a positive subnormal `self`, without a product.
    fn lift(self) -> Self;
}

macro_rules! float_bits {
    ($type:ident, $fraction_bits:literal, $bias:literal, $exp_terms:literal, $ln_terms:literal) => {
        impl FloatBits for $type {
            const FRACTION_BITS: u32 = $fraction_bits;
            const BIAS: u32 = $bias;
            const EXP_TERMS: usize = $exp_terms;
            const LN_TERMS: usize = $ln_terms;

            // Adding 2^FRACTION_BITS leaves a whole number in the low bits, without a conversion instruction.
            #[inline(always)]
            fn power_of_two(self) -> Self {
                let biased = self + ((1u64 << $fraction_bits) + $bias) as Self;
                Self::from_bits(biased.to_bits() << $fraction_bits)
            }

            #[inline(always)]
            fn split_exponent(self) -> (Self, Self) {
                let (lowest, unit) = (std::$type::consts::FRAC_1_SQRT_2.to_bits(), (1u64 << $fraction_bits) as Self);
                let shifted = self.to_bits().wrapping_add(Self::to_bits(1.0) - lowest);
                let significand = Self::from_bits((shifted & ((1 << $fraction_bits) - 1)) + lowest);
                let exponent = Self::from_bits(unit.to_bits() | (shifted >> $fraction_bits));
                (significand, exponent - (unit + $bias as Self))
            }

            #[inline(always)]
            fn lift(self) -> Self {
                Self::from_bits(self.to_bits() | Self::to_bits(1.0)) - 1.0
            }
        }
    };
}

float_bits!(f32, 23, 127, 7, 4);
float_bits!(f64, 52, 1023, 13, 10);

/// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// 1/k! at index k.
const INVERSE_FACTORIALS: [f64; 14] = {
    let mut values = [1.0; 14];
    let mut k = 1;
    while k < values.len() {
        values[k] = values[k - 1] / k as f64;
        k += 1;
    }
    values
};

/// The nearest whole number, for |x| < 2²².
#[inline(always)]
fn round<T: Float>(x: T) -> T {
    let shift = T::from_f64((3u64 << (T::FRACTION_BITS - 1)) as f64);
    (x + shift) - shift
}

/// `x`, or 0 if it is too small to change 1. The powers of such a number would be subnormal.
#[inline(always)]
pub fn beside_one<T: Float>(x: T) -> T {
    if is_lost_beside_one(x) { T::zero() } else { x }
}

#[inline(always)]
fn is_lost_beside_one<T: Float>(x: T) -> bool {
    x.abs() < T::epsilon() * T::from_f64(0.125)
}

/// Beyond this, e⁻ˣ is lost beside 1.
const SATURATION: f64 = 40.0;

/// (q, a, b) with eˣ = (1 + q)·a·b. The power of two comes in halves, so that it may overflow or be subnormal.
#[inline(always)]
fn reduce_exp<T: Float>(x: T) -> (T, T, T) {
    // Past these bounds eˣ is ∞ or 0 anyway. The comparisons let a NaN through.
    let (high, low) = (T::from_f64(f64::from(T::BIAS)), T::from_f64(-LN_2 * f64::from(T::BIAS + T::FRACTION_BITS + 1)));
    let vanishes = x < low;
    let x = if x > high { high } else { x };
    let x = if vanishes { T::zero() } else { beside_one(x) };
    let n = round(x * T::from_f64(LOG2_E));
    let r = (x - n * T::from_f64(LN_2_HIGH)) - n * T::from_f64(LN_2_LOW);
    let mut series = T::from_f64(INVERSE_FACTORIALS[T::EXP_TERMS]);
    for k in (2..T::EXP_TERMS).rev() {
        series = series * r + T::from_f64(INVERSE_FACTORIALS[k]);
    }
    let half = round(n * T::from_f64(0.5));
    (r + r * r * series, half.power_of_two(), if vanishes { T::zero() } else { (n - half).power_of_two() })
}

/// eˣ.
#[inline(always)]
pub fn exp<T: Float>(x: T) -> T {
    let (q, a, b) = reduce_exp(x);
    (T::one() + q) * a * b
}

/// eˣ − 1, accurate near 0.
#[inline(always)]
pub fn exp_m1<T: Float>(x: T) -> T {
    let saturation = T::from_f64(SATURATION);
    let (q, a, b) = reduce_exp(if x < -saturation { -saturation } else { x });
    let (near, far) = (a * b * q + (a * b - T::one()), (T::one() + q) * a * b);
    let value = if x > saturation { far } else { near };
    if is_lost_beside_one(x) { x } else { value }
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<T: Float>(x: T) -> T {
    let (normal, lift) =
        if x < T::min_positive_value() { (x.lift(), T::from_f64(f64::from(T::BIAS - 1))) } else { (x, T::zero()) };
    let (significand, exponent) = normal.split_exponent();
    let (f, n, two) = (significand - T::one(), exponent - lift, T::from_f64(2.0));
    // ln(1 + f) = 2·atanh s = f − s·(f − Σ 2s²ᵏ/(2k + 1)), with s = f/(2 + f).
    let s = f / (two + f);
    let mut series = T::zero();
    // An inclusive range is unrolled too late, which would keep callers' loops from being vectorised.
    for k in (1..T::LN_TERMS + 1).rev() {
        series = (series + T::from_f64(2.0 / (2 * k + 1) as f64)) * (s * s);
    }
    let finite = n * T::from_f64(LN_2_HIGH) + (f - (s * (f - series) - n * T::from_f64(LN_2_LOW)));
    let outside = if x == T::zero() { T::neg_infinity() } else { T::nan() };
    let positive = if x == T::infinity() { x } else { finite };
    if x > T::zero() { positive } else { outside }
}

/// ln(1 + x), accurate near 0.
#[inline(always)]
pub fn ln_1p<T: Float>(x: T) -> T {
    let sum = T::one() + x;
    // What rounding the sum lost, times the logarithm's slope. It is NaN where the logarithm is not finite.
    let correction = (beside_one(x) - (sum - T::one())) / sum;
    let value = ln(sum) + if correction.is_nan() { T::zero() } else { correction };
    if is_lost_beside_one(x) { x } else { value }
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Float>(x: T) -> T {
    let (double, saturation) = (x.abs() + x.abs(), T::from_f64(SATURATION));
    let (q, a, b) = reduce_exp(-if double > saturation { saturation } else { double });
    let decay_m1 = a * b * q + (a * b - T::one());
    let value = (decay_m1 / (T::from_f64(2.0) + decay_m1)).copysign(x);
    if is_lost_beside_one(x) { x } else { value }
}

/// The logistic function 1/(1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<T: Float>(x: T) -> T {
    let decay = exp(-x.abs());
    (if x >= T::zero() { T::one() } else { decay }) / (T::one() + decay)
}

/// ln(eᵃ + eᵇ), without overflow. With b = 0 it is the softplus of a.
#[inline(always)]
pub fn log_add_exp<T: Float>(a: T, b: T) -> T {
    // Equal infinities have no gap, though their difference is NaN.
    let gap = if a == b { T::zero() } else { (a - b).abs() };
    (if a > b { a } else { b }) + ln_1p(exp(-gap))
}
