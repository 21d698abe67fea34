//! The norms' CPU kernels. They sum in `f64`, around a value near the mean, so a large offset costs no accuracy.

pub(super) mod channels;
mod grid;
pub(super) mod rows;

use tensor_core::{DType, Element, Float, Result, Tensor};

/// The elements of a job, which then stays in the second-level cache.
const JOB: usize = 1 << 15;

/// Independent accumulators of a sum.
const LANES: usize = 16;

/// Some of the elements of a contiguous tensor, in the dtype that they are computed in.
fn part(tensor: &Tensor, first: usize, len: usize) -> Result<Tensor> {
    tensor.reshape([tensor.len()])?.narrow(0, first..tensor.len().min(first + len))?.widened()
}

/// Like [`Tensor::contiguous`], but it lets go of the original, which may leave the result unshared.
fn into_contiguous(tensor: Tensor) -> Result<Tensor> {
    tensor.contiguous()
}

/// A param's elements as `T`, or `len` times `absent`.
fn values_or<T: Element>(param: Option<&Tensor>, len: usize, absent: f64) -> Result<Tensor> {
    match param {
        Some(param) => param.to_dtype(T::DTYPE)?.contiguous(),
        None => Tensor::full([len], absent, T::DTYPE),
    }
}

/// A matrix of zeros with two columns.
fn pairs(count: usize) -> Result<Tensor> {
    Tensor::zeros([count, 2], DType::F64)
}

/// The sums over `i` of both values of `terms(a[i], b[i], c[i])`.
#[inline(always)]
fn sum_pairs<T: Float>(inputs: [&[T]; 3], terms: impl Fn(f64, f64, f64) -> [f64; 2]) -> [f64; 2] {
    let [(a, a_rest), (b, b_rest), (c, c_rest)] = inputs.map(<[T]>::as_chunks::<LANES>);
    let (mut firsts, mut seconds) = ([0.0; LANES], [0.0; LANES]);
    for ((a, b), c) in a.iter().zip(b).zip(c) {
        for lane in 0..LANES {
            let [first, second] = terms(a[lane].as_f64(), b[lane].as_f64(), c[lane].as_f64());
            firsts[lane] += first;
            seconds[lane] += second;
        }
    }
    let mut totals = [sum_lanes(firsts), sum_lanes(seconds)];
    for ((a, b), c) in a_rest.iter().zip(b_rest).zip(c_rest) {
        add_pair(&mut totals, terms(a.as_f64(), b.as_f64(), c.as_f64()));
    }
    totals
}

/// Not inlined, or the compiler shapes the accumulators of the loop before it for this sum and splits their vectors.
#[inline(never)]
fn sum_lanes(lanes: [f64; LANES]) -> f64 {
    let quarters: [f64; 4] = std::array::from_fn(|k| (lanes[k] + lanes[k + 4]) + (lanes[k + 8] + lanes[k + 12]));
    (quarters[0] + quarters[2]) + (quarters[1] + quarters[3])
}

#[inline(always)]
fn add_pair(total: &mut [f64; 2], [first, second]: [f64; 2]) {
    total[0] += first;
    total[1] += second;
}

/// The mean and the biased variance from Σ(x − origin) and Σ(x − origin)².
#[inline(always)]
fn moments_from([sum, squares]: [f64; 2], origin: f64, count: usize) -> [f64; 2] {
    let offset = sum / count as f64;
    let variance = squares / count as f64 - offset * offset;
    // Unlike `max`, this keeps a NaN.
    [origin + offset, if variance < 0.0 { 0.0 } else { variance }]
}

/// `scale·(x − mean) + constant` as `[centre, scale, constant]` in `T`. What rounding takes from the mean goes to
/// the constant.
#[inline(always)]
fn centred_line<T: Float>(mean: f64, scale: f64, constant: f64) -> [T; 3] {
    let centre = T::from_f64(mean);
    [centre, T::from_f64(scale), T::from_f64(constant + scale * (centre.as_f64() - mean))]
}
