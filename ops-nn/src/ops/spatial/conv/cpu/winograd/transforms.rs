//! The transforms of Winograd's F(4, 3), by evaluation at 0, ±A, ±B and ∞.
//!
//! Along one axis, y = Pᵀ((G·w) ⊙ (Q·x)) for six inputs x, three weights w and four outputs y. The weight's gradient
//! is its adjoint in w: Gᵀ((P·dy) ⊙ (Q·x)). Every value here is a vector of channels.

use tensor_core::cpu::simd::{Arithmetic, Vector};
use tensor_core::{Float, with_arithmetic};

use crate::ops::spatial::conv::cpu::product::load;

/// The side of a square of the result, and of the source that it reads.
pub(super) const SIDE: usize = 4;
pub(super) const SPAN: usize = 6;
pub(super) const POINTS: usize = SPAN * SPAN;

// Points near 1 and near each other's reciprocal round far less than the textbook's 1 and 2. All their powers and
// products below are exact in `f32`.
const A: f64 = 0.625;
const B: f64 = 1.5;

/// One over the product of the distances to the other finite points, for 0, ±A and ±B.
const SCALES: [f64; 3] = [1.0 / (A * A * B * B), 0.5 / (A * A * (A * A - B * B)), 0.5 / (B * B * (B * B - A * A))];

/// A matrix that takes `FROM` vectors to `TO`.
pub(super) trait Transform<const FROM: usize, const TO: usize> {
    fn apply<S: Arithmetic, T: Float>(values: [S::Vector<T>; FROM]) -> [S::Vector<T>; TO];
}

/// `factor`·`x` + `y`.
#[inline(always)]
fn scaled_sum<S: Arithmetic, T: Float>(factor: f64, x: S::Vector<T>, y: S::Vector<T>) -> S::Vector<T> {
    x.scale_add(T::from_f64(factor), y)
}

/// Q, whose rows are the polynomials that vanish at all points but one.
pub(super) struct Inputs;

impl Transform<6, 6> for Inputs {
    #[inline(always)]
    fn apply<S: Arithmetic, T: Float>([x0, x1, x2, x3, x4, x5]: [S::Vector<T>; 6]) -> [S::Vector<T>; 6] {
        let (sum, product) = (A * A + B * B, A * A * B * B);
        let (even_a, odd_a) = (scaled_sum::<S, T>(-B * B, x2, x4), scaled_sum::<S, T>(-B * B, x1, x3));
        let (even_b, odd_b) = (scaled_sum::<S, T>(-A * A, x2, x4), scaled_sum::<S, T>(-A * A, x1, x3));
        [
            scaled_sum::<S, T>(product, x0, scaled_sum::<S, T>(-sum, x2, x4)),
            scaled_sum::<S, T>(A, odd_a, even_a),
            scaled_sum::<S, T>(-A, odd_a, even_a),
            scaled_sum::<S, T>(B, odd_b, even_b),
            scaled_sum::<S, T>(-B, odd_b, even_b),
            scaled_sum::<S, T>(product, x1, scaled_sum::<S, T>(-sum, x3, x5)),
        ]
    }
}

/// P, which evaluates a cubic at the points.
pub(super) struct Cotangents;

impl Transform<4, 6> for Cotangents {
    #[inline(always)]
    fn apply<S: Arithmetic, T: Float>([y0, y1, y2, y3]: [S::Vector<T>; 4]) -> [S::Vector<T>; 6] {
        let (even_a, odd_a) = (scaled_sum::<S, T>(A * A, y2, y0), scaled_sum::<S, T>(A * A, y3, y1));
        let (even_b, odd_b) = (scaled_sum::<S, T>(B * B, y2, y0), scaled_sum::<S, T>(B * B, y3, y1));
        [
            y0,
            scaled_sum::<S, T>(A, odd_a, even_a),
            scaled_sum::<S, T>(-A, odd_a, even_a),
            scaled_sum::<S, T>(B, odd_b, even_b),
            scaled_sum::<S, T>(-B, odd_b, even_b),
            y3,
        ]
    }
}

/// Pᵀ.
pub(super) struct Outputs;

impl Transform<6, 4> for Outputs {
    #[inline(always)]
    fn apply<S: Arithmetic, T: Float>([m0, m1, m2, m3, m4, m5]: [S::Vector<T>; 6]) -> [S::Vector<T>; 4] {
        let (even_a, odd_a, even_b, odd_b) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
        [
            m0 + even_a + even_b,
            scaled_sum::<S, T>(A, odd_a, odd_b * T::from_f64(B)),
            scaled_sum::<S, T>(A * A, even_a, even_b * T::from_f64(B * B)),
            scaled_sum::<S, T>(A * A * A, odd_a, scaled_sum::<S, T>(B * B * B, odd_b, m5)),
        ]
    }
}

/// G, which evaluates a quadratic at the points and applies [`SCALES`].
pub(super) struct Weights;

impl Transform<3, 6> for Weights {
    #[inline(always)]
    fn apply<S: Arithmetic, T: Float>([w0, w1, w2]: [S::Vector<T>; 3]) -> [S::Vector<T>; 6] {
        let [at_zero, at_a, at_b] = SCALES.map(T::from_f64);
        let (even_a, even_b) = (scaled_sum::<S, T>(A * A, w2, w0), scaled_sum::<S, T>(B * B, w2, w0));
        [
            w0 * at_zero,
            scaled_sum::<S, T>(A, w1, even_a) * at_a,
            scaled_sum::<S, T>(-A, w1, even_a) * at_a,
            scaled_sum::<S, T>(B, w1, even_b) * at_b,
            scaled_sum::<S, T>(-B, w1, even_b) * at_b,
            w2,
        ]
    }
}

/// Gᵀ.
pub(super) struct WeightGradients;

impl Transform<6, 3> for WeightGradients {
    #[inline(always)]
    fn apply<S: Arithmetic, T: Float>([m0, m1, m2, m3, m4, m5]: [S::Vector<T>; 6]) -> [S::Vector<T>; 3] {
        let [_, at_a, at_b] = SCALES.map(T::from_f64);
        let (even_a, odd_a, even_b, odd_b) = ((m1 + m2) * at_a, (m1 - m2) * at_a, (m3 + m4) * at_b, (m3 - m4) * at_b);
        [
            scaled_sum::<S, T>(SCALES[0], m0, even_a + even_b),
            scaled_sum::<S, T>(A, odd_a, odd_b * T::from_f64(B)),
            scaled_sum::<S, T>(A * A, even_a, scaled_sum::<S, T>(B * B, even_b, m5)),
        ]
    }
}

/// Where squares of values lie in a slice: the distances between squares, between their rows and their columns.
pub(super) type Strides = [usize; 3];

/// Transforms both axes of `count` squares, for `channels` channels that are padded to whole vectors.
pub(super) fn transform<M: Transform<FROM, TO>, T: Float, const FROM: usize, const TO: usize>(
    (from, [from_square, from_row, from_column]): (&[T], Strides),
    (to, [to_square, to_row, to_column]): (&mut [T], Strides),
    count: usize,
    channels: usize,
) {
    with_arithmetic!(simd => {
        let mut half = Half::<_, T, FROM, TO>::new(simd);
        for square in 0..count {
            for channel in (0..channels).step_by(half.lanes()) {
                half.load::<M>(&from[square * from_square + channel..], [from_row, from_column]);
                let to = &mut to[square * to_square + channel..];
                for row in 0..TO {
                    let vectors = half.row::<M>(row);
                    for column in 0..TO {
                        vectors[column].store_slice(&mut to[row * to_row + column * to_column..][..half.lanes()]);
                    }
                }
            }
        }
    });
}

/// One vector of channels of a square, with only its columns transformed. It is made once for many squares, since
/// clearing it takes a third as long as a transform.
pub(super) struct Half<S: Arithmetic, T: Float, const FROM: usize, const TO: usize> {
    simd: S,
    rows: [[S::Vector<T>; FROM]; TO],
}

impl<S: Arithmetic, T: Float, const FROM: usize, const TO: usize> Half<S, T, FROM, TO> {
    #[inline(always)]
    pub(super) fn new(simd: S) -> Self {
        Self { simd, rows: [[S::Vector::<T>::splat(simd, T::zero()); FROM]; TO] }
    }

    #[inline(always)]
    fn lanes(&self) -> usize {
        S::Vector::<T>::LEN
    }

    /// Reads a square, and transforms its columns.
    #[inline(always)]
    pub(super) fn load<M: Transform<FROM, TO>>(&mut self, square: &[T], [row_stride, column_stride]: [usize; 2]) {
        for column in 0..FROM {
            let mut values = [S::Vector::<T>::splat(self.simd, T::zero()); FROM];
            for (row, value) in values.iter_mut().enumerate() {
                [*value] = load(self.simd, &square[row * row_stride + column * column_stride..]);
            }
            for (row, &value) in self.rows.iter_mut().zip(&M::apply::<S, T>(values)) {
                row[column] = value;
            }
        }
    }

    /// A row of the square, transformed along both axes.
    #[inline(always)]
    pub(super) fn row<M: Transform<FROM, TO>>(&self, row: usize) -> [S::Vector<T>; TO] {
        M::apply::<S, T>(self.rows[row])
    }
}
