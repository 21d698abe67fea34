//! The pointwise losses on the CPU.

use tensor_core::cpu::parallel;
use tensor_core::{Float, Result, Tensor, with_simd};

use crate::ops::lanes;
use crate::ops::losses::reduction::Reduction;

/// Reduces the terms of inputs of one shape. Sums are in `f64` and in a fixed order.
pub(super) fn combine<T: Float, const N: usize>(
    mut inputs: [Tensor; N],
    reduction: Reduction,
    term: impl Fn([T; N]) -> T + Copy + Sync,
) -> Result<Tensor> {
    if reduction == Reduction::None {
        return Tensor::elementwise(inputs, term);
    }
    let (len, mut slices) = (inputs[0].len(), [&[][..]; N]);
    // Summing in the order of memory spares a copy if the channels are last.
    let order = (!inputs[0].is_contiguous()).then(|| inputs[0].memory_order());
    for (slice, input) in slices.iter_mut().zip(&mut inputs) {
        if let Some(order) = &order {
            *input = input.permute(order.iter().copied())?;
        }
        *input = input.contiguous()?;
        *slice = input.as_slice::<T>()?;
    }
    let sums = parallel::try_map((0..len).step_by(parallel::GRAIN), |start| {
        let parts = slices.map(|slice| &slice[start..len.min(start + parallel::GRAIN)]);
        Ok(with_simd!(_ => lanes::sum(parts, term)))
    })?;
    let count = if reduction == Reduction::Mean { len as f64 } else { 1.0 };
    Tensor::scalar(T::from_f64(sums.iter().fold(0.0, |total, sum| total + sum) / count))
}
