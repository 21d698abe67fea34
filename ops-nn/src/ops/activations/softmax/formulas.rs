//! The formulas for one element, which both ways of walking a tensor on the CPU share.
//!
//! With the probabilities p, the gradient is p·(dy − Σ p·dy), and for the logarithm dy − p·Σ dy. Where p is near 1
//! these differences cancel. But a line's gradients add up to 0, so that of such a *dominant* element is taken as minus
//! the sum of the others. A line whose cotangent is all zero gets zeros, even if it holds NaN.

use tensor_core::Float;
use tensor_core::cpu::math;

/// An output above this is dominant. It stands for a probability of ¾, so a line has one at most.
pub(super) const fn dominance_bound(is_log: bool) -> f64 {
    if is_log { -0.287_682_072_451_780_9 } else { 0.75 }
}

/// e^(x − largest), or 0 for a largest element. Added to its 1, small terms would be rounded away.
#[inline(always)]
pub(super) fn lesser_weight<T: Float>(x: T, largest: T) -> T {
    let shifted = x - largest;
    if shifted == T::zero() { T::zero() } else { math::exp(shifted) }
}

/// ln Σ e^(x − largest), from the sum of the [lesser weights](lesser_weight) and the number of largest elements.
#[inline(always)]
pub(super) fn log_total<T: Float>(lesser: T, ties: T) -> T {
    math::ln_1p(lesser + (ties - T::one()))
}

/// A term of the sum in the gradient.
#[inline(always)]
pub(super) fn term<T: Float>(dy: T, y: T, is_log: bool) -> T {
    if is_log || dy == T::zero() { dy } else { dy * y }
}

/// The gradient, or 0 for a dominant element.
#[inline(always)]
pub(super) fn lesser_gradient<T: Float>(dy: T, y: T, total: T, is_log: bool) -> T {
    let gradient = if is_log { dy - math::exp(y) * total } else { y * (dy - total) };
    let is_unused = (dy == T::zero()) & (total == T::zero());
    if is_unused | (y > T::from_f64(dominance_bound(is_log))) { T::zero() } else { gradient }
}

/// The gradient, from its [`lesser_gradient`] and the line's sum of those.
#[inline(always)]
pub(super) fn gradient<T: Float>(lesser: T, y: T, others: T, is_log: bool) -> T {
    if y > T::from_f64(dominance_bound(is_log)) { T::zero() - others } else { lesser }
}
