//! What the CUDA kernels of several ops share. Each op's own kernels lie beside it.

use tensor_core::cuda::{self, Grid};
use tensor_core::{Device, Result, Tensor};

pub(crate) const WARP: usize = 32;
pub(crate) const BLOCK: usize = 256;

/// The text of `Team`, the threads that share one line of a tensor.
pub(crate) const TEAM: &str = include_str!("team.cu");

/// The threads that keep a device's memory busy.
pub(crate) fn full_threads(device: Device) -> Result<usize> {
    Ok(1024 * cuda::properties(device)?.multiprocessors)
}

/// Whole warps, up to a block, with a thread for each of `count` items.
pub(crate) fn threads_for(count: usize) -> usize {
    count.clamp(1, BLOCK).next_multiple_of(WARP)
}

/// The size of the team for a line of `length` elements. It is part of a warp, or a whole block.
pub(crate) fn team_size(length: usize) -> usize {
    if length > 8 * WARP { length.div_ceil(8).min(BLOCK) } else { length.div_ceil(2).min(WARP) }.next_power_of_two()
}

/// A grid with a team of `size` threads for each of `lines`.
pub(crate) fn teams(lines: usize, size: usize) -> Grid {
    if size > WARP { Grid::new(lines, size) } else { Grid::cover(lines * size) }
}

/// The output and the input of a kernel that may work in place, both contiguous. If nothing else holds `x`, it is the
/// output, and there is no input: the kernel then gets a null pointer, and reads its output.
pub(crate) fn in_place(mut x: Tensor) -> Result<(Tensor, Option<Tensor>)> {
    x = x.contiguous()?;
    if x.is_shared() { Ok((cuda::dirty(x.shape(), x.dtype(), x.device())?, Some(x))) } else { Ok((x, None)) }
}
