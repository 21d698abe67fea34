//! Batch, group and instance norm on a GPU: sums by cell, a line for each cell, and a formula that applies it.

use tensor_core::cuda::{self, ByValue, Grid};
use tensor_core::{DType, Result, Tensor};

use super::{MOMENTS, contiguous};
use crate::ops::launch::{WARP, full_threads, threads_for};
use crate::ops::norms::saved::{NormalizeSaved, RawGradients};
use crate::ops::norms::scope::Scope;

cuda::program! {
    static CHANNELS: cuda::FLOATS_AND_HALVES = [MOMENTS, include_str!("channels.cu")];
}

cuda::formula! {
    static LINE: cuda::FLOATS = |x, centre, slope, constant| "(x - centre) * slope + constant";
    static GRADIENT: cuda::FLOATS = |dy, x, centre, slope, constant, gain| "dy * gain + ((x - centre) * slope + constant)";
}

/// The fewest rows that a thread sums.
const RUN: usize = 16;

/// The host's side of `Cells`.
struct Plan {
    has_channels_last: bool,
    /// Blocks, rows and columns.
    grid: [usize; 3],
    channels: usize,
    sets: usize,
    across: usize,
    parts: usize,
    words: [i64; 6],
}

impl Plan {
    fn new(x: &Tensor, scope: Scope) -> Result<Self> {
        let (grid @ [blocks, rows, columns], has_channels_last) = scope.cells(x);
        let (channels, size) = (x.shape()[1], if let Scope::Group(size) = scope { size } else { 0 });
        let sets = (blocks * columns).checked_div(size).unwrap_or(channels);
        let across = columns.next_power_of_two().min(WARP);
        let warps = full_threads(x.device())? / WARP / (blocks * columns.div_ceil(across));
        let parts = warps.clamp(1, rows.div_ceil(RUN * WARP / across));
        let words = [blocks, rows, columns, channels, size, parts].map(|number| number as i64);
        Ok(Self { has_channels_last, grid, channels, sets, across, parts, words })
    }

    /// The tensor with the shape of the grid. It is copied only if its elements lie otherwise.
    fn arrange(&self, tensor: Tensor) -> Result<Tensor> {
        if self.has_channels_last { tensor.move_axis(1, -1)? } else { tensor }.contiguous()?.reshape(self.grid)
    }

    fn restore(&self, tensor: Tensor, mut shape: Vec<usize>) -> Result<Tensor> {
        if !self.has_channels_last {
            return tensor.reshape(shape);
        }
        shape[1..].rotate_left(1);
        tensor.reshape(shape)?.move_axis(-1, 1)
    }

    fn cells(&self) -> ByValue<'_, [i64]> {
        ByValue(&self.words[..])
    }

    /// A block for each of `owners`, which share the cells equally.
    fn blocks(&self, owners: usize) -> Grid {
        Grid::new(owners, threads_for(self.grid[0] * self.grid[2] / owners * self.parts))
    }

    fn sum_cells(&self, x: &Tensor, gradient: Option<[&Tensor; 2]>) -> Result<Tensor> {
        let ([blocks, _, columns], [dy, moments]) = (self.grid, gradient.map_or([None; 2], |both| both.map(Some)));
        let mut partials = cuda::dirty([blocks * columns, self.parts, 2], DType::F64, x.device())?;
        let grid = Grid::cover(WARP * blocks * self.parts * columns.div_ceil(self.across));
        CHANNELS.kernel("sum_cells", x)?.launch(grid, (&mut partials, x, dy, moments, self.cells(), self.across))?;
        Ok(partials)
    }

    /// Room for some coefficients of each cell, which broadcast over the rows.
    fn dirty_lines(&self, coefficients: usize, like: &Tensor) -> Result<Tensor> {
        cuda::dirty([coefficients, self.grid[0], 1, self.grid[2]], like.dtype().widened(), like.device())
    }
}

/// Gives y, in the order of x's elements, and the moments.
pub(in crate::ops::norms) fn forward(
    x: Tensor,
    scope: Scope,
    affine: [Option<&Tensor>; 2],
    given: Option<Tensor>,
    epsilon: f64,
) -> Result<(Tensor, Tensor)> {
    let (plan, shape, given) = (Plan::new(&x, scope)?, x.shape().to_vec(), contiguous(given.as_ref())?);
    let (x, weight, bias) = (plan.arrange(x)?, contiguous(affine[0])?, contiguous(affine[1])?);
    let partials = given.is_none().then(|| plan.sum_cells(&x, None)).transpose()?;
    let mut measured = cuda::dirty([if given.is_none() { plan.sets } else { 0 }, 2], DType::F64, x.device())?;
    let (mut lines, weight, bias) = (plan.dirty_lines(3, &x)?, weight.as_ref(), bias.as_ref());
    let arguments =
        (&mut lines, &mut measured, given.as_ref(), partials.as_ref(), &x, weight, bias, plan.cells(), epsilon);
    CHANNELS.kernel("forward_lines", &x)?.launch(plan.blocks(plan.sets), arguments)?;
    let dtype = x.dtype();
    let y = LINE.apply_to(dtype, [x, lines.select(0, 0)?, lines.select(0, 1)?, lines.select(0, 2)?], [])?;
    Ok((plan.restore(y, shape)?, given.unwrap_or(measured)))
}

/// dx is written over dy unless that is shared.
pub(in crate::ops::norms) fn backward(
    saved: NormalizeSaved,
    dy: Tensor,
    [needs_x, needs_params]: [bool; 2],
) -> Result<RawGradients> {
    let NormalizeSaved { scope, epsilon, x, weight, moments, are_moments_given, .. } = saved;
    let (plan, shape) = (Plan::new(x.as_ref().unwrap_or(&dy), scope)?, dy.shape().to_vec());
    let (x, dy) = (x.map(|x| plan.arrange(x)).transpose()?, plan.arrange(dy)?);
    // Without x, only Σ dy is wanted.
    let sum = || plan.sum_cells(x.as_ref().unwrap_or(&dy), Some([&dy, &moments]));
    let partials = (needs_params || !are_moments_given).then(sum).transpose()?;
    let mut of_params = cuda::dirty([if needs_params { plan.channels } else { 0 }, 2], DType::F64, dy.device())?;
    if needs_params {
        let arguments = (&mut of_params, &moments, partials.as_ref(), plan.cells(), epsilon);
        CHANNELS.kernel("param_gradients", &dy)?.launch(plan.blocks(plan.channels), arguments)?;
    }
    if !needs_x {
        return Ok((None, of_params));
    }
    let (mut lines, weight) = (plan.dirty_lines(4, &dy)?, contiguous(weight.as_ref())?);
    let partials = partials.filter(|_| !are_moments_given);
    let arguments = (&mut lines, &moments, partials.as_ref(), weight.as_ref(), plan.cells(), epsilon);
    CHANNELS.kernel("backward_lines", &dy)?.launch(plan.blocks(plan.sets), arguments)?;
    let line = |coefficient: usize| lines.select(0, coefficient);
    let dx = match x.filter(|_| !are_moments_given) {
        Some(x) => GRADIENT.apply_to(dy.dtype(), [dy, x, line(0)?, line(1)?, line(2)?, line(3)?], [])?,
        None => (dy * line(3)?)?,
    };
    Ok((Some(plan.restore(dx, shape)?), of_params))
}

/// The next running mean and variance, with the dtype of `like`: `kept` of the old, and `shares` of what was seen.
/// If any is not finite, they are the old ones. The third tensor is the number of batches that were taken, 1 or 0.
pub(in crate::ops::norms) fn track(
    like: &Tensor,
    [old, seen]: [&Tensor; 2],
    kept: f64,
    [mean_share, variance_share]: [f64; 2],
) -> Result<[Tensor; 3]> {
    let (channels, dirty) = (like.len(), || cuda::dirty(like.shape(), like.dtype(), like.device()));
    let (mut means, mut variances, old, samples) = (dirty()?, dirty()?, old.contiguous()?, seen.len() / old.len());
    let mut taken = cuda::dirty([], DType::I64, like.device())?;
    let arguments =
        (&mut means, &mut variances, &mut taken, &old, seen, samples, channels, kept, mean_share, variance_share);
    CHANNELS.kernel("track", like)?.launch(Grid::new(1, threads_for(channels)), arguments)?;
    Ok([means, variances, taken])
}
