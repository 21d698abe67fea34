//! Softmax in any layout, in a few passes over the whole tensor.

use tensor_core::cpu::math;
use tensor_core::{Float, Keep, Result, Tensor};

use super::formulas;

pub(super) fn forward<T: Float>(x: Tensor, axis: usize, is_log: bool) -> Result<Tensor> {
    let largest = x.max_over(Keep(axis))?;
    if !is_log {
        let weights = Tensor::elementwise(
            [x, largest],
            #[inline(always)]
            |[x, largest]: [T; 2]| math::exp(x - largest),
        )?;
        let total = weights.sum_over(Keep(axis))?;
        return weights / total;
    }
    let lesser = Tensor::elementwise(
        [x.clone(), largest.clone()],
        #[inline(always)]
        |[x, largest]: [T; 2]| formulas::lesser_weight(x, largest),
    )?
    .sum_over(Keep(axis))?;
    let ties = x.equal(&largest)?.sum_over(Keep(axis))?.to_dtype(T::DTYPE)?;
    let log_total = Tensor::elementwise(
        [lesser, ties],
        #[inline(always)]
        |[lesser, ties]: [T; 2]| formulas::log_total(lesser, ties),
    )?;
    // The largest goes first: added to the logarithm, it would round that away.
    Tensor::elementwise([x, largest, log_total], |[x, largest, log_total]: [T; 3]| x - largest - log_total)
}

pub(super) fn backward<T: Float, const IS_LOG: bool>(y: Tensor, dy: Tensor, axis: usize) -> Result<Tensor> {
    let total = if IS_LOG {
        dy.sum_over(Keep(axis))?
    } else {
        Tensor::elementwise([dy.clone(), y.clone()], |[dy, y]: [T; 2]| formulas::term(dy, y, IS_LOG))?
            .sum_over(Keep(axis))?
    };
    let lesser = Tensor::elementwise(
        [dy, y.clone(), total],
        #[inline(always)]
        |[dy, y, total]: [T; 3]| formulas::lesser_gradient(dy, y, total, IS_LOG),
    )?;
    let others = lesser.sum_over(Keep(axis))?;
    Tensor::elementwise([lesser, y, others], |[lesser, y, others]: [T; 3]| {
        formulas::gradient(lesser, y, others, IS_LOG)
    })
}
