//! Layer and RMS norm. A row is measured and rewritten while it is in cache, so each pass reads memory once.

use tensor_core::cpu::rewrite;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_simd};

use super::{JOB, add_pair, centred_line, into_contiguous, moments_from, pairs, part, sum_pairs, values_or};
use crate::ops::norms::saved::{NormalizeSaved, RawGradients};
use crate::ops::norms::scope::Scope;

/// Each job of the backward pass has sums for the params, which this many rows keep small beside the input.
const FEWEST_BACKWARD_ROWS: usize = 16;

pub(in crate::ops::norms) fn forward<T: Float>(
    x: Tensor,
    scope: Scope,
    [weight, bias]: [Option<&Tensor>; 2],
    epsilon: f64,
) -> Result<Tensor> {
    let [_, _, width, _] = scope.grouped(x.shape());
    let (weight, bias) = (values_or::<T>(weight, width, 1.0)?, values_or::<T>(bias, width, 0.0)?);
    let (weight, bias) = (weight.as_slice::<T>()?, bias.as_slice::<T>()?);
    let work = |_, rows: &mut [T]| {
        with_simd!(_ => for row in rows.chunks_mut(width) {
            let [mean, scale] = mean_and_scale(row, epsilon, scope.is_centred());
            let [centre, scale, constant] = centred_line::<T>(mean, scale, 0.0);
            for ((x, &weight), &bias) in row.iter_mut().zip(weight).zip(bias) {
                *x = ((*x - centre) * scale + constant) * weight + bias;
            }
        });
        Ok(())
    };
    Ok(rewrite(into_contiguous(x)?, JOB.div_ceil(width) * width, &work)?.0)
}

/// dx is written over dy unless that is shared.
pub(in crate::ops::norms) fn backward<T: Float>(
    saved: NormalizeSaved,
    dy: Tensor,
    [needs_x, needs_params]: [bool; 2],
) -> Result<RawGradients> {
    let [rows, _, width, _] = saved.scope.grouped(dy.shape());
    let mut of_params = pairs(width)?;
    let Some(x) = saved.x.map(into_contiguous).transpose()? else {
        let of_bias = dy.reshape([rows, width])?.sum_over(0)?.to_dtype(of_params.dtype())?;
        return Ok((None, of_bias.unsqueeze(1)?.expand([width, 2])?));
    };
    let weight = values_or::<T>(saved.weight.as_ref(), width, 1.0)?;
    let (weight, is_centred) = (weight.as_slice::<T>()?, saved.scope.is_centred());
    let job_len = JOB.div_ceil(width).max(FEWEST_BACKWARD_ROWS) * width;
    let work = |job: usize, rows: &mut [T]| {
        let mut sums = Buffer::<f64>::zeroed(if needs_params { 2 * width } else { 0 })?;
        let (of_weight, of_bias) = sums.split_at_mut(if needs_params { width } else { 0 });
        let x = part(&x, job * job_len, job_len)?;
        let x = x.as_slice::<T>()?;
        with_simd!(_ => for (dy, x) in rows.chunks_mut(width).zip(x.chunks(width)) {
            let [mean, scale] = mean_and_scale(x, saved.epsilon, is_centred);
            for (((of_weight, of_bias), dy), x) in of_weight.iter_mut().zip(&mut *of_bias).zip(&*dy).zip(x) {
                *of_weight += dy.as_f64() * (x.as_f64() - mean) * scale;
                *of_bias += dy.as_f64();
            }
            if needs_x {
                write_input_gradient(dy, x, weight, [mean, scale], is_centred);
            }
        });
        Ok(sums)
    };
    let (dx, parts) = rewrite(into_contiguous(dy)?, job_len, &work)?;
    let totals = of_params.as_slice_mut::<f64>()?.as_chunks_mut().0;
    for (of_weight, of_bias) in parts.iter().map(|sums| sums.split_at(sums.len() / 2)) {
        for ((total, &of_weight), &of_bias) in totals.iter_mut().zip(of_weight).zip(of_bias) {
            add_pair(total, [of_weight, of_bias]);
        }
    }
    Ok((needs_x.then_some(dx), of_params))
}

/// The mean and 1/σ of a row.
#[inline(always)]
fn mean_and_scale<T: Float>(row: &[T], epsilon: f64, is_centred: bool) -> [f64; 2] {
    let origin = if is_centred { row[0].as_f64() } else { 0.0 };
    let [sum, squares] = sum_pairs(
        [row; 3],
        #[inline(always)]
        |x, _, _| [x - origin, (x - origin) * (x - origin)],
    );
    let [mean, variance] = moments_from([if is_centred { sum } else { 0.0 }, squares], origin, row.len());
    [mean, (variance + epsilon).sqrt().recip()]
}

#[inline(always)]
fn write_input_gradient<T: Float>(dy: &mut [T], x: &[T], weight: &[T], [mean, scale]: [f64; 2], is_centred: bool) {
    let [along_centred, total] = sum_pairs(
        [dy, x, weight],
        #[inline(always)]
        |dy, x, weight| [dy * weight * (x - mean), dy * weight],
    );
    let (share, gain) = (scale / x.len() as f64, T::from_f64(scale));
    let [centre, slope, constant] = centred_line::<T>(mean, -share * scale * scale * along_centred, 0.0);
    // The mean goes before the gain, which is large for a flat row and would magnify the rounding of both terms.
    let mean_gradient = T::from_f64(if is_centred { total / x.len() as f64 } else { 0.0 });
    for ((dy, &x), &weight) in dy.iter_mut().zip(x).zip(weight) {
        *dy = (*dy * weight - mean_gradient) * gain + ((x - centre) * slope + constant);
    }
}
