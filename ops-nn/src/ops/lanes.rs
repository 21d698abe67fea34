//! Reductions along a slice, for use inside `with_simd!`. The number of running totals is fixed, so that they
//! vectorise and give the same bits on every instruction set.

use tensor_core::{Float, with_simd};

const LANES: usize = 16;

/// The sum of `term` over slices of one length, added up in `f64`.
#[inline(always)]
pub(crate) fn sum<T: Float, const N: usize>(slices: [&[T]; N], term: impl Fn([T; N]) -> T) -> f64 {
    let (len, mut totals) = (slices[0].len(), [0.0; LANES]);
    let whole = len - len % LANES;
    for start in (0..whole).step_by(LANES) {
        let mut groups = [[T::zero(); LANES]; N];
        for input in 0..N {
            groups[input].copy_from_slice(&slices[input][start..start + LANES]);
        }
        for (lane, total) in totals.iter_mut().enumerate() {
            *total += term(std::array::from_fn(|input| groups[input][lane])).as_f64();
        }
    }
    for (total, index) in totals.iter_mut().zip(whole..len) {
        *total += term(std::array::from_fn(|input| slices[input][index])).as_f64();
    }
    totals.iter().sum()
}

/// The largest of `floor` and the values that are not NaN.
#[inline(always)]
pub(crate) fn largest<T: Float>(values: &[T], floor: T) -> T {
    let larger = |best: T, value: T| if value > best { value } else { best };
    let ((groups, rest), mut best) = (values.as_chunks::<LANES>(), [floor; LANES]);
    for group in groups {
        for lane in 0..LANES {
            best[lane] = larger(best[lane], group[lane]);
        }
    }
    best.into_iter().chain(rest.iter().copied()).fold(floor, larger)
}

/// Whether no value is NaN or infinite.
pub(crate) fn are_finite<T: Float>(values: &[T]) -> bool {
    // Without an early exit, the loop is vectorised.
    with_simd!(_ => values.iter().fold(true, |are_finite, value| are_finite & value.is_finite()))
}
