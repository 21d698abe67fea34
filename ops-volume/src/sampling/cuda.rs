//! Sampling on a GPU.

use tensor_core::cuda::{self, ByValue, Grid};
use tensor_core::{Result, Tensor};

use super::op::{Field, Plan};
use super::options::Outside;

cuda::program! {
    static SAMPLING: cuda::FLOATS = [include_str!("kernels.cu")];
}

/// The fields of `Plan` in `kernels.cu`.
fn numbers(plan: &Plan) -> [i64; 13] {
    let ([[depth, height, width], [planes, rows, columns]], sampler) = (plan.sides(), plan.sampler);
    let flags = [
        sampler.outside != Outside::Zeros,
        sampler.outside == Outside::Reflection,
        sampler.aligns_corners,
        plan.field == Field::Grid,
    ];
    let [clips, reflects, aligns_corners, is_grid] = flags.map(usize::from);
    let (channels, rank, taps) = (plan.input[1], 3 - plan.first_axis(), sampler.interpolation.taps());
    [depth, height, width, planes, rows, columns, channels, rank, taps, clips, reflects, aligns_corners, is_grid]
        .map(|number| number as i64)
}

pub(super) fn forward(plan: &Plan, x: &Tensor, field: &Tensor) -> Result<Tensor> {
    let (mut y, count) = (cuda::dirty(&plan.output, x.dtype(), x.device())?, plan.output.element_count()?);
    SAMPLING
        .kernel("forward", x)?
        .launch(Grid::cover(count), (&mut y, &x.contiguous()?, field, ByValue(&numbers(plan)), count))?;
    Ok(y)
}

/// The gradient of the input if it is needed, and that of the field if there is an `x`.
pub(super) fn backward(
    plan: &Plan,
    x: Option<&Tensor>,
    field: &Tensor,
    dy: &Tensor,
    needs_x: bool,
) -> Result<[Option<Tensor>; 2]> {
    let mut by_x = needs_x.then(|| Tensor::zeros_on(&plan.input, dy.dtype(), dy.device())).transpose()?;
    let mut by_field = x.map(|_| cuda::dirty(field.shape(), dy.dtype(), dy.device())).transpose()?;
    let (x, count, numbers) = (x.map(Tensor::contiguous).transpose()?, dy.len() / plan.input[1], numbers(plan));
    let arguments = (by_x.as_mut(), by_field.as_mut(), x.as_ref(), field, dy, ByValue(&numbers), count);
    SAMPLING.kernel("backward", dy)?.launch(Grid::cover(count), arguments)?;
    Ok([by_x, by_field])
}
