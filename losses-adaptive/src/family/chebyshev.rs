//! Polynomial interpolation on \[−1, 1\].

use std::array;
use std::f64::consts::PI;

/// A sum of the first `N` Chebyshev polynomials.
pub(super) struct Chebyshev<const N: usize>(pub [f64; N]);

impl<const N: usize> Chebyshev<N> {
    /// Where [`Chebyshev::through`] wants the function's values.
    pub(super) fn nodes() -> [f64; N] {
        array::from_fn(|node| Self::polynomial_at_node(1, node))
    }

    pub(super) fn through(values: [f64; N]) -> Self {
        Self(array::from_fn(|degree| {
            let sum: f64 = (0..N).map(|node| values[node] * Self::polynomial_at_node(degree, node)).sum();
            sum * if degree == 0 { 1.0 } else { 2.0 } / N as f64
        }))
    }

    /// The value, by Clenshaw's recurrence.
    #[inline(always)]
    pub(super) fn at(&self, x: f64) -> f64 {
        let (mut current, mut previous) = (self.0[N - 1], 0.0);
        for &coefficient in self.0[1..N - 1].iter().rev() {
            (current, previous) = ((x + x) * current + (coefficient - previous), current);
        }
        x * current + (self.0[0] - previous)
    }

    /// The sum of the first `M` terms, as coefficients of 1, x, x², ….
    pub(super) fn leading_powers<const M: usize>(&self) -> [f32; M] {
        let unit = |power: usize| array::from_fn(|k| f64::from(k == power));
        // T₋₁ is T₁.
        let (mut sums, mut previous, mut current): ([f64; M], [f64; M], [f64; M]) = ([0.0; M], unit(1), unit(0));
        for coefficient in &self.0[..M] {
            sums = array::from_fn(|k| sums[k] + coefficient * current[k]);
            (previous, current) =
                (current, array::from_fn(|k| if k > 0 { 2.0 * current[k - 1] } else { 0.0 } - previous[k]));
        }
        sums.map(|sum| sum as f32)
    }

    fn polynomial_at_node(degree: usize, node: usize) -> f64 {
        libm::cos(PI * degree as f64 * (node as f64 + 0.5) / N as f64)
    }
}
