//! Divided differences of E(t) = (eᵗ − 1)/t near 0, where their closed forms cancel.

use tensor_core::Float;
use tensor_core::cpu::simd::prelude::*;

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
    pub(super) fn on<S: Simd>(_: S) -> Self {
        Self { is_fused: S::f32s::LEN > 4 || cfg!(target_arch = "aarch64") }
    }

    #[inline(always)]
    fn step<T: Float>(self, sum: T, at: T, coefficient: T) -> T {
        if self.is_fused { sum.mul_add(at, coefficient) } else { sum * at + coefficient }
    }

    /// E(t), for |t| ≤ 1.
    #[inline(always)]
    pub(super) fn value<T: Float>(self, t: T) -> T {
        let terms = if size_of::<T>() == 4 { 10 } else { 18 };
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
