//! Softmax on a GPU, in one launch and in place.

use tensor_core::{Result, Tensor, cuda};

use super::formulas::dominance_bound;
use crate::ops::launch::{TEAM, WARP, in_place, team_size, teams};

cuda::program! {
    static SOFTMAX: cuda::FLOATS = [TEAM, include_str!("kernels.cu")];
}

pub(super) fn forward(x: Tensor, axis: usize, is_log: bool) -> Result<Tensor> {
    let place = place_in_memory(&x, axis)?;
    let lines = x.move_axis(axis, place)?;
    drop(x);
    let (kernel, [count, length, inner, size]) = (SOFTMAX.kernel("forward", &lines)?, sizes(&lines, place));
    let (mut y, x) = in_place(lines)?;
    kernel.launch(teams(count, size), (&mut y, x.as_ref(), count, length, inner, size, is_log))?;
    y.move_axis(place, axis)
}

pub(super) fn backward(y: &Tensor, mut dy: Tensor, axis: usize, is_log: bool) -> Result<Tensor> {
    let place = place_in_memory(y, axis)?;
    dy = dy.move_axis(axis, place)?;
    let (y, (mut dx, dy)) = (y.move_axis(axis, place)?.contiguous()?, in_place(dy)?);
    let (kernel, [count, length, inner, size]) = (SOFTMAX.kernel("backward", &y)?, sizes(&y, place));
    let arguments = (&mut dx, dy.as_ref(), &y, count, length, inner, size, is_log, dominance_bound(is_log));
    kernel.launch(teams(count, size), arguments)?;
    dx.move_axis(place, axis)
}

/// Where the axis goes so that nothing is copied: last if its elements are adjacent, as channels are after a convolution.
fn place_in_memory(x: &Tensor, axis: usize) -> Result<usize> {
    Ok(if x.move_axis(axis, -1)?.is_contiguous() { x.rank() - 1 } else { axis })
}

/// The number of lines, their length, the distance between their elements, and the size of a team.
fn sizes(x: &Tensor, axis: usize) -> [usize; 4] {
    let (length, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product());
    // Where neighbouring lines lie side by side, neighbouring threads take one each.
    [x.len() / length.max(1), length, inner, if inner >= WARP { 1 } else { team_size(length) }]
}
