//! Polynomials that stand in for the exponential on a short interval.

use std::f64::consts::LN_2;

use tensor_core::cpu::simd::prelude::*;

use crate::search::Coordinate;
use crate::search::packet::Vector;

/// Taylor's series is exact in f64 with this many terms, on all intervals here.
const TERMS: usize = 24;

/// The coefficients, lowest first, of a polynomial of this degree that is close to eˢ on |s| ≤ `reach`, and 1 at 0.
///
/// Each of Taylor's terms past the degree is traded for lower ones by way of a Chebyshev polynomial. That spreads its error
/// over the interval, and leaves about 2⁻ⁿ of it for the degree n.
pub(super) const fn exponential(degree: usize, reach: f64) -> [f64; TERMS] {
    // In powers of t = s/reach.
    let (mut values, mut k) = ([1.0; TERMS], 1);
    while k < TERMS {
        values[k] = values[k - 1] * reach / k as f64;
        k += 1;
    }
    while k > degree + 1 {
        k -= 1;
        // Take away the multiple of t·Tₙ(t), with n = k − 1, that has the same leading term.
        let (n, mut term, mut j) = (k - 1, values[k], 0);
        while 2 * j + 2 <= n {
            term *= -(((n - 2 * j) * (n - 2 * j - 1)) as f64) / (4 * (j + 1) * (n - j - 1)) as f64;
            j += 1;
            values[k - 2 * j] -= term;
        }
        values[k] = 0.0;
    }
    let mut power = 1.0;
    k = 0;
    while k <= degree {
        (values[k], power) = (values[k] / power, power * reach);
        k += 1;
    }
    values
}

/// 2ˣ for x ≤ 0. It stops at a floor whose square is still normal, since subnormal products are slow.
#[inline(always)]
pub(super) fn exp2<S: Simd, T: Coordinate>(simd: S, x: Vector<S, T>) -> Vector<S, T> {
    let (fraction, power) = exp2_factors::<S, T>(simd, x);
    fraction * power
}

/// Two factors whose product is [`exp2`].
#[inline(always)]
pub(super) fn exp2_factors<S: Simd, T: Coordinate>(simd: S, x: Vector<S, T>) -> (Vector<S, T>, Vector<S, T>) {
    let (degree, coefficients) = const {
        let degree = if size_of::<T>() == 4 { 5 } else { 11 };
        (degree, exponential(degree, LN_2 / 2.0))
    };
    let coefficient = |k: usize| T::from_f64(coefficients[k] * LN_2.powi(k as i32));
    let x = x.max(T::from_f64(2.0 - f64::from(T::BIAS / 2)));
    // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
    let rounder = T::from_f64(((3u64 << (T::FRACTION_BITS - 1)) + u64::from(T::BIAS)) as f64);
    let rounded = x + rounder;
    let (fraction, mut series) = (x - (rounded - rounder), Vector::<S, T>::splat(simd, coefficient(degree)));
    for k in (0..degree).rev() {
        series = series.mul_add(fraction, coefficient(k));
    }
    (series, Vector::<S, T>::from_bits(rounded.to_bits() << T::FRACTION_BITS))
}

/// ⌊log₂ x⌋ for a normal x, and less than any of those for 0.
#[inline(always)]
pub(super) fn floor_log2<S: Simd, T: Coordinate>(simd: S, x: Vector<S, T>) -> Vector<S, T> {
    let unit = Vector::<S, T>::splat(simd, T::from_f64((1u64 << T::FRACTION_BITS) as f64));
    Vector::<S, T>::from_bits((x.to_bits() >> T::FRACTION_BITS) | unit.to_bits()) - (unit + T::from_f64(T::BIAS.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_polynomials_reach_the_last_places() {
        for (degree, reach, bound) in
            [(5, LN_2 / 2.0, 3e-7), (11, LN_2 / 2.0, 4e-16), (8, 1.25, 6e-7), (15, 1.25, 2e-15)]
        {
            let coefficients = exponential(degree, reach);
            for s in (-100..=100).map(|step| reach * f64::from(step) / 100.0) {
                let value = coefficients[..=degree].iter().rev().fold(0.0, |sum, coefficient| sum * s + coefficient);
                assert!((value / s.exp() - 1.0).abs() <= bound, "the degree {degree} gives {value} at {s}");
            }
        }
    }
}
