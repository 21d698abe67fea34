//! The general loss in `f64`, one value at a time, accurate for every α and every residual.
//!
//! With r = x/c, b = |α − 2|, L = ln(1 + r²/b), t = αL/2, m = t − L and E(t) = (eᵗ − 1)/t:
//!
//! - ρ = (b/2)·L·E(t), which needs no special case at α = 0,
//! - ∂ρ/∂x = r·eᵐ/c and ∂ρ/∂c = −r·∂ρ/∂x,
//! - ∂ρ/∂α = (b/4)·L³·E\[t, t, m\]. A divided difference of E is positive, so the sign cannot come out wrong.

use libm::{exp, expm1, log, log1p};

use super::series::Horner;

/// The least distance from 2. At α = 2 the derivative by α is infinite, so it is taken this far below.
pub(super) const LEAST_GAP: f64 = f64::EPSILON;

/// Past this exponent, a power is near the end of the range, and its factors go into the exponent.
const HUGE_EXPONENT: f64 = 700.0;

/// A value of α, with α − 2 kept apart because it is needed to more digits than α has.
#[derive(Clone, Copy)]
pub(crate) struct Alpha {
    pub value: f64,
    pub gap: f64,
}

/// The derivatives of ρ.
pub(super) struct Slopes {
    pub by_x: f64,
    pub by_shape: f64,
    pub by_scale: f64,
}

impl Alpha {
    pub(crate) fn new(value: f64) -> Self {
        Self { value, gap: if value == 2.0 { -LEAST_GAP } else { value - 2.0 } }
    }

    pub(super) fn from_gap(gap: f64) -> Self {
        Self { value: 2.0 + gap, gap }
    }

    /// ρ(x, α, c).
    pub(crate) fn loss(self, x: f64, scale: f64) -> f64 {
        let (r, b, side) = (x / scale, self.gap.abs(), self.gap.signum());
        if b <= LEAST_GAP {
            return 0.5 * r * r;
        } else if b == f64::INFINITY {
            return side * expm1(side * 0.5 * r * r);
        }
        let log = log_ratio(x, scale, b);
        let t = if self.value == 0.0 { 0.0 } else { 0.5 * self.value * log };
        if t.abs() < 1.0 { 0.5 * b * log * Horner::PLAIN.value(t) } else { (times_exp(b, t) - b) / self.value }
    }

    pub(super) fn slopes(self, x: f64, scale: f64, needs_shape: bool) -> Slopes {
        let (r, b) = (x / scale, self.gap.abs());
        let (m, by_shape) = if b == f64::INFINITY {
            (self.gap.signum() * 0.5 * r * r, if x.is_nan() { x } else { 0.0 })
        } else {
            let log = log_ratio(x, scale, b);
            (0.5 * self.gap * log, if needs_shape { self.slope_by_alpha(log) } else { 0.0 })
        };
        let by_x = times_exp(r.abs(), m).copysign(r) / scale;
        Slopes { by_x, by_shape, by_scale: -r * by_x }
    }

    /// Of the three ways to a divided difference, this takes one that does not cancel.
    fn slope_by_alpha(self, log: f64) -> f64 {
        let (b, t, m) = (self.gap.abs(), 0.5 * self.value * log, 0.5 * self.gap * log);
        let [value, slope, second] = Horner::PLAIN.differences(t, m);
        if m.abs() < 1.0 && log < 1.0 {
            return 0.25 * b * log.powi(3) * second;
        }
        let growth = times_exp(b, t);
        if growth == f64::INFINITY {
            return growth;
        }
        // b·E(t) and b·E′(t).
        let value = if t.abs() < 1.0 { b * value } else { (growth - b) / t };
        let slope = if t.abs() < 1.0 { b * slope } else { (growth - value) / t };
        if m.abs() < 1.0 {
            return 0.25 * log * (log * slope - value + b * Horner::PLAIN.value(m));
        }
        // (L − 1 + e⁻ᴸ)/L², which is E[0, −L].
        let remainder = if log < 1.0 {
            0.5 - log * Horner::PLAIN.differences(0.0, -log)[2]
        } else {
            (log + expm1(-log)) / (log * log)
        };
        0.5 * log * log / self.gap * (growth * remainder - slope)
    }
}

/// ln(1 + (x/scale)²/spread), also where the ratio overflows.
pub(super) fn log_ratio(x: f64, scale: f64, spread: f64) -> f64 {
    let ratio = (x / scale).powi(2) / spread;
    if ratio.is_finite() { log1p(ratio) } else { 2.0 * (log(x.abs()) - log(scale)) - log(spread) }
}

/// factor·eᵗ, also where eᵗ alone is out of range.
fn times_exp(factor: f64, t: f64) -> f64 {
    if t.abs() < HUGE_EXPONENT { factor * exp(t) } else { exp(t + log(factor)) }
}
