//! Power series: divided differences of E(t) = (eᵗ − 1)/t near 0, where their closed forms cancel, and a logarithm and
//! an exponential that take under half the work of the general ones because their range is known.

use std::f64::consts::{LN_2, LOG2_E};

use tensor_core::Float;
use tensor_core::cpu::simd::Arithmetic;

/// E's Taylor coefficients 1/(k + 1)!. All of them reach the last place of an `f64` on |t| ≤ 2.
const COEFFICIENTS: [f64; 26] = {
    let mut values = [1.0; 26];
    let mut k = 1;
    while k < values.len() {
        values[k] = values[k - 1] / (k + 1) as f64;
        k += 1;
    }
    values
};

/// Whether a step of Horner's rule is one instruction. Where the processor has none, it would be a slow call.
#[derive(Clone, Copy)]
pub(super) struct Horner {
    is_fused: bool,
}

impl Horner {
    pub(super) const PLAIN: Self = Self { is_fused: false };

    #[inline(always)]
    pub(super) fn on<S: Arithmetic>(_: S) -> Self {
        Self { is_fused: S::IS_FUSED }
    }

    #[inline(always)]
    fn step<T: Float>(self, sum: T, at: T, coefficient: T) -> T {
        if self.is_fused { sum.mul_add(at, coefficient) } else { sum * at + coefficient }
    }

    /// The coefficients come lowest first.
    #[inline(always)]
    pub(super) fn polynomial<T: Float, const N: usize>(self, coefficients: &[T; N], at: T) -> T {
        let mut sum = coefficients[N - 1];
        for k in 2..N + 1 {
            sum = self.step(sum, at, coefficients[N - k]);
        }
        sum
    }

    /// ln(1 + u), for a finite u ≥ 0.
    #[inline(always)]
    pub(super) fn ln_1p<T: Float>(self, u: T) -> T {
        let (significand, exponent) = (T::one() + u).split_exponent();
        // Below √2 − 1 the exponent is 0, and u still has the digits that the sum has lost.
        self.ln_of_parts(if u < T::from_f64(0.4) { u } else { significand - T::one() }, exponent)
    }

    /// ln x, for a positive normal x.
    #[inline(always)]
    pub(super) fn ln<T: Float>(self, x: T) -> T {
        let (significand, exponent) = x.split_exponent();
        self.ln_of_parts(significand - T::one(), exponent)
    }

    /// ln((1 + f)·2^`exponent`).
    #[inline(always)]
    fn ln_of_parts<T: Float>(self, f: T, exponent: T) -> T {
        // ln(1 + f) = 2·atanh s.
        let s = f / (T::from_f64(2.0) + f);
        let mut sum = T::from_f64(2.0 / (2 * T::LN_TERMS + 1) as f64);
        for k in (0..T::LN_TERMS).rev() {
            sum = self.step(sum, s * s, T::from_f64(2.0 / (2 * k + 1) as f64));
        }
        self.step(exponent, T::from_f64(LN_2), s * sum)
    }

    /// eʸ, for |y| ≤ 80. Its relative error grows with y about as much as rounding y causes.
    #[inline(always)]
    pub(super) fn exp<T: Float>(self, y: T) -> T {
        // Adding this and taking it away rounds to a whole number.
        let shift = T::from_f64(1.5) / T::epsilon();
        let n = self.step(y, T::from_f64(LOG2_E), shift) - shift;
        let rest = self.step(n, T::from_f64(-LN_2), y);
        self.step(self.leading_terms(rest, T::EXP_TERMS), rest, T::one()) * n.power_of_two()
    }

    /// E(t), for |t| ≤ 1.
    #[inline(always)]
    pub(super) fn value<T: Float>(self, t: T) -> T {
        self.leading_terms(t, if size_of::<T>() == 4 { 10 } else { 18 })
    }

    #[inline(always)]
    fn leading_terms<T: Float>(self, t: T, terms: usize) -> T {
        let mut sum = T::from_f64(COEFFICIENTS[terms - 1]);
        for k in 2..terms + 1 {
            sum = self.step(sum, t, T::from_f64(COEFFICIENTS[terms - k]));
        }
        sum
    }

    /// E(t), E′(t) and the second divided difference E\[t, t, m\], for |t| and |m| up to 2, by dividing the series
    /// three times.
    #[inline(always)]
    pub(super) fn differences<T: Float>(self, t: T, m: T) -> [T; 3] {
        let terms = if size_of::<T>() == 4 { 15 } else { COEFFICIENTS.len() };
        let [mut value, mut slope, mut second] = [T::from_f64(COEFFICIENTS[terms - 1]), T::zero(), T::zero()];
        for k in 2..terms + 1 {
            second = self.step(second, m, slope);
            slope = self.step(slope, t, value);
            value = self.step(value, t, T::from_f64(COEFFICIENTS[terms - k]));
        }
        [value, slope, second]
    }
}
