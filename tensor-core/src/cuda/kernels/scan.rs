//! Running sums.

use super::wide;
use crate::cuda::launch::{BLOCK, WARP};
use crate::cuda::{self, Grid};
use crate::{DType, Result, Tensor};

cuda::program! {
    static SCAN: cuda::ELEMENTS = [include_str!("scan.cu")];
}

/// Longer lines are cut up, so that many warps share them.
const SEGMENT: usize = 2048;

pub(crate) fn running_sums(x: &Tensor, axis: usize) -> Result<Tensor> {
    let (length, is_float) = (x.shape()[axis], x.dtype().is_float());
    let lines = x.len().checked_div(length).unwrap_or(0);
    let is_across = lines >= BLOCK && (x.strides()[axis].abs() > 1 || length < WARP / 4);
    let place = if is_across { 0 } else { x.rank() - 1 };
    let x = x.move_axis(axis, place)?;
    let mut sums = cuda::dirty(x.shape(), if is_float { x.dtype() } else { DType::I64 }, x.device())?;
    let (out, wide_out) = if is_float { (Some(&mut sums), None) } else { (None, Some(&mut sums)) };
    if is_across {
        SCAN.kernel("scan_across", &x)?.launch(Grid::cover(lines), (out, wide_out, &x, lines, length))?;
    } else {
        let (kernel, segments) = (SCAN.kernel("scan_along", &x)?, length.div_ceil(SEGMENT));
        let launch = |[out, wide_out, totals]: [Option<&mut Tensor>; 3], earlier: Option<&Tensor>| {
            let arguments = (out, wide_out, totals, earlier, &x, lines, length, segments, SEGMENT);
            kernel.launch(Grid::cover(lines * segments * WARP), arguments)
        };
        let mut earlier = None;
        if segments > 1 {
            let mut totals = cuda::dirty([lines, segments], wide(x.dtype()), x.device())?;
            launch([None, None, Some(&mut totals)], None)?;
            earlier = Some(running_sums(&totals, 1)?.contiguous()?);
        }
        launch([out, wide_out, None], earlier.as_ref())?;
    }
    sums.move_axis(place, axis)
}
