//! Layer and RMS norm on a GPU.

use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Tensor};

use super::{MOMENTS, contiguous};
use crate::ops::launch::{TEAM, full_threads, in_place, team_size, teams};
use crate::ops::norms::saved::{NormalizeSaved, RawGradients};
use crate::ops::norms::scope::Scope;

cuda::program! {
    static ROWS: cuda::FLOATS_AND_HALVES = [TEAM, MOMENTS, include_str!("rows.cu")];
}

/// The fewest rows that a thread sums for the params, which keeps the partial sums small beside the input.
const RUN: usize = 16;

/// Gives y, and the mean and 1/σ of each row.
pub(in crate::ops::norms) fn forward(
    x: Tensor,
    scope: Scope,
    [weight, bias]: [Option<&Tensor>; 2],
    epsilon: f64,
) -> Result<(Tensor, Tensor)> {
    let ([rows, _, width, _], kernel) = (scope.grouped(x.shape()), ROWS.kernel("forward", &x)?);
    let (mut statistics, size) = (cuda::dirty([rows, 2], DType::F64, x.device())?, team_size(width));
    let ((mut y, x), weight, bias) = (in_place(x)?, contiguous(weight)?, contiguous(bias)?);
    let arguments = (
        &mut y,
        &mut statistics,
        x.as_ref(),
        weight.as_ref(),
        bias.as_ref(),
        rows,
        width,
        size,
        scope.is_centred(),
        epsilon,
    );
    kernel.launch(teams(rows, size), arguments)?;
    Ok((y, statistics))
}

/// dx is written over dy unless that is shared.
pub(in crate::ops::norms) fn backward(
    saved: NormalizeSaved,
    mut dy: Tensor,
    [needs_x, needs_params]: [bool; 2],
) -> Result<RawGradients> {
    let ([rows, _, width, _], statistics) = (saved.scope.grouped(dy.shape()), &saved.moments);
    let (x, weight) = (saved.x.as_ref().map(Tensor::contiguous).transpose()?, contiguous(saved.weight.as_ref())?);
    dy = dy.contiguous()?;
    let parts = if needs_params { (full_threads(dy.device())? / width).clamp(1, rows.div_ceil(RUN)) } else { 0 };
    let mut of_params = cuda::dirty([parts, width, 2], DType::F64, dy.device())?;
    if needs_params {
        let arguments = (&mut of_params, &dy, x.as_ref(), statistics, rows, width, parts);
        ROWS.kernel("param_gradients", &dy)?.launch(Grid::cover(parts * width), arguments)?;
        of_params = of_params.sum_over(0)?;
    }
    if !needs_x {
        return Ok((None, of_params));
    }
    let (kernel, (mut dx, dy), size) = (ROWS.kernel("backward", &dy)?, in_place(dy)?, team_size(width));
    kernel.launch(
        teams(rows, size),
        (&mut dx, dy.as_ref(), x.as_ref(), statistics, weight.as_ref(), rows, width, size, saved.scope.is_centred()),
    )?;
    Ok((Some(dx), of_params))
}
