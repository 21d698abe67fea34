//! The pointwise losses on a GPU.

use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Tensor};

use super::terms::Term;
use crate::ops::launch::{BLOCK, full_threads, threads_for};
use crate::ops::losses::reduction::Reduction;

/// `kind` is a `Term`. The first two take the residual as x, and the second β as t.
const TERM: &str = "__device__ inline T bce(T x, T t, T p) {
    T miss = x > 0 ? 1 - t : -p * t;
    return (miss == 0 ? T(0) : x * miss) + (1 + (p - 1) * t) * log1p(exp(-fabs(x)));
}
__device__ inline T term(i32 kind, T x, T t) {
    return kind == 0 ? x * x : kind == 2 ? bce(x, t, 1) : fabs(x) < t ? x / (2 * t) * x : fabs(x) - t / 2;
}";

cuda::program! {
    static SUM: cuda::FLOATS = [TERM, include_str!("kernels.cu")];
}

cuda::formula! {
    static TERMS: cuda::FLOATS = |x, t; kind| "term(i32(kind), x, t)", using [TERM];
    pub(super) static BCE: cuda::FLOATS = |x, t, p| "bce(x, t, p)", using [TERM];
    pub(super) static BCE_SLOPE: cuda::FLOATS = |x, t, p|
        "x > 0 ? (1 - t) - (1 + (p - 1) * t) * sigmoid(-x) : (1 + (p - 1) * t) * sigmoid(x) - p * t";
}

/// The fewest terms that a thread sums.
const RUN: usize = 8;

pub(super) fn combine(kind: Term, x: Tensor, target: Option<Tensor>, reduction: Reduction) -> Result<Tensor> {
    if reduction == Reduction::None {
        let target = target.map_or_else(|| x.scalar_like(0.0), Ok)?;
        return TERMS.apply([x, target], [f64::from(kind as u8)]);
    }
    let order = x.memory_order();
    let (x, target) = (x.permute(order.clone())?, target.map(|target| target.permute(order)).transpose()?);
    let (count, device) = (x.len(), x.device());
    let (blocks, threads) = (count.div_ceil(RUN * BLOCK).min(full_threads(device)? / BLOCK), threads_for(count));
    let (mut partials, mut loss) = (cuda::dirty([blocks], DType::F64, device)?, cuda::dirty([], x.dtype(), device)?);
    let arguments = (&mut partials, &x, target.as_ref(), count, kind as i32);
    SUM.kernel("sum_terms", &x)?.launch(Grid::new(blocks, threads), arguments)?;
    let divisor = if reduction == Reduction::Mean { count } else { 1 };
    SUM.kernel("finish", &x)?.launch(Grid::new(1, threads_for(blocks)), (&mut loss, &partials, blocks, divisor))?;
    Ok(loss)
}
