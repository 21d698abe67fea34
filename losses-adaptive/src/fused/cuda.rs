//! The CUDA kernel of the fused loss, and the smaller ones that share its mathematics.

use tensor_core::cuda::{self, ByValue, Grid};
use tensor_core::{DType, Element, RandomStream, Result, Tensor, with_float};

use crate::family::{Formula, partition};

cuda::program! {
    static LOSSES: cuda::FLOATS = [
        include_str!("../family/series.cu"),
        include_str!("../family/exact.cu"),
        include_str!("../family/partition.cu"),
        include_str!("../family/column.cu"),
        include_str!("kernels.cu"),
    ], generated = partition::cuda_table;
}

/// Rows of a thread: enough to repay preparing its column, and few enough to add in `f32`.
const FEWEST_ROWS: usize = 8;
const MOST_ROWS: usize = 128;
/// Threads that fill the largest devices.
const ENOUGH_THREADS: usize = 1 << 18;

pub(super) struct Kernel<'a> {
    pub formula: Formula,
    /// The shape and scale inputs of each column, or one for all.
    pub columns: &'a [Tensor; 2],
    pub weights: Option<&'a Tensor>,
    /// Multiplies every weight.
    pub factor: f64,
}

/// What a launch is asked for.
#[derive(Clone, Copy, Default)]
struct Wanted {
    /// The losses or, with `slopes`, the gradient of the residuals. Then the partial sums of the latents' gradients.
    outputs: [bool; 3],
    slopes: bool,
    sum: bool,
}

impl Kernel<'_> {
    /// The loss of each element or, with `is_summed`, their weighted sum.
    pub(super) fn values(&self, x: Tensor, is_summed: bool) -> Result<Tensor> {
        let ([losses, ..], sum) =
            self.run(x, Wanted { outputs: [!is_summed, false, false], slopes: false, sum: is_summed })?;
        Ok(losses.or(sum).expect("one of the two was asked for"))
    }

    /// As on the CPU.
    pub(super) fn gradients(
        &self,
        x: Tensor,
        needs: [bool; 3],
        with_sum: bool,
    ) -> Result<([Option<Tensor>; 3], Option<Tensor>)> {
        self.run(x, Wanted { outputs: needs, slopes: true, sum: with_sum })
    }

    fn run(&self, x: Tensor, wanted: Wanted) -> Result<([Option<Tensor>; 3], Option<Tensor>)> {
        let ([shapes, scales], count, dtype, device) = (self.columns, x.len(), x.dtype(), x.device());
        let columns = shapes.len().max(scales.len()).max(1);
        let rows = count / columns;
        let threads =
            columns * ENOUGH_THREADS.div_ceil(columns).clamp(rows.div_ceil(MOST_ROWS), rows.div_ceil(FEWEST_ROWS));
        let block = threads.clamp(1, 128).next_multiple_of(32);
        let scratch =
            |is_wanted: bool, len: usize, dtype| is_wanted.then(|| cuda::dirty([len], dtype, device)).transpose();

        let kernel = LOSSES.kernel("robust_loss", &x)?;
        let (mut out, x) = match wanted.outputs[0] {
            true if x.is_shared() => (Some(cuda::dirty(x.shape(), dtype, device)?), Some(x)),
            true => (Some(x), None),
            false => (None, Some(x)),
        };
        let (mut by_shape, mut by_scale) =
            (scratch(wanted.outputs[1], threads, dtype)?, scratch(wanted.outputs[2], threads, dtype)?);
        let mut totals = scratch(wanted.sum, threads.div_ceil(block), DType::F64)?;
        with_float!(dtype, T => kernel.launch(
            Grid::new(threads.div_ceil(block), block),
            (
                out.as_mut(), by_shape.as_mut(), by_scale.as_mut(), totals.as_mut(),
                x.as_ref(), shapes, shapes.len(), scales, scales.len(), self.weights, self.factor,
                count, threads, wanted.slopes, ByValue(&self.formula.numbers().map(T::from_f64)),
            ),
        ))?;
        Ok(([out, by_shape, by_scale], totals.map(|totals| totals.sum()?.to_dtype(dtype)).transpose()?))
    }
}

/// The shape or the scale that each latent stands for.
pub(crate) fn read_back(formula: Formula, latents: &Tensor, is_scale: bool) -> Result<Tensor> {
    let (mut out, count) = (cuda::dirty(latents.shape(), latents.dtype(), latents.device())?, latents.len());
    with_float!(latents.dtype(), T => {
        let numbers = formula.numbers().map(T::from_f64);
        LOSSES.kernel("read_back", latents)?.launch(Grid::cover(count), (&mut out, latents, count, is_scale, ByValue(&numbers)))
    })?;
    Ok(out)
}

/// ln Z for `order` 0, and its derivative for 1.
pub(crate) fn log_partitions(alphas: &Tensor, order: usize) -> Result<Tensor> {
    let (mut out, count) = (cuda::dirty(alphas.shape(), alphas.dtype(), alphas.device())?, alphas.len());
    LOSSES.kernel("log_partitions", alphas)?.launch(Grid::cover(count), (&mut out, alphas, count, order))?;
    Ok(out)
}

/// One draw at a scale of 1 for each α.
pub(crate) fn draw_samples(alphas: &Tensor, random: &RandomStream) -> Result<Tensor> {
    let (mut out, count) = (cuda::dirty(alphas.shape(), alphas.dtype(), alphas.device())?, alphas.len());
    LOSSES.kernel("draw_samples", alphas)?.launch(Grid::cover(count), (&mut out, alphas, count, random))?;
    Ok(out)
}
