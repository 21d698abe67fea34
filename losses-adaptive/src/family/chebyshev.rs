//! Polynomial interpolation on \[−1, 1\].

use std::array;
use std::f64::consts::PI;

use tensor_core::Float;

/// A sum of the first `N` Chebyshev polynomials.
pub(super) struct Chebyshev<T, const N: usize>(pub [T; N]);

impl<T: Float, const N: usize> Chebyshev<T, N> {
    /// Where [`Chebyshev::through`] wants the function's values.
    pub(super) fn nodes() -> [f64; N] {
        array::from_fn(|node| Self::polynomial_at_node(1, node))
    }

    pub(super) fn through(values: [f64; N]) -> Self {
        Self(array::from_fn(|degree| {
            let sum: f64 = (0..N).map(|node| values[node] * Self::polynomial_at_node(degree, node)).sum();
            T::from_f64(sum * if degree == 0 { 1.0 } else { 2.0 } / N as f64)
        }))
    }

    /// The value, by Clenshaw's recurrence.
    #[inline(always)]
    pub(super) fn at(&self, x: T) -> T {
        let (mut current, mut previous) = (self.0[N - 1], T::zero());
        for &coefficient in self.0[1..N - 1].iter().rev() {
            (current, previous) = ((x + x) * current + (coefficient - previous), current);
        }
        x * current + (self.0[0] - previous)
    }

    fn polynomial_at_node(degree: usize, node: usize) -> f64 {
        libm::cos(PI * degree as f64 * (node as f64 + 0.5) / N as f64)
    }
}
