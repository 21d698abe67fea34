//! Max pooling on a GPU.

use tensor_core::cuda::{self, ByValue, Grid, Strided};
use tensor_core::{DType, Result, Tensor};

use super::plan::{Plan, Route};
use crate::ops::spatial::window::{self, WINDOW_TEXT};

cuda::program! {
    static MAX_POOL: cuda::FLOATS = [WINDOW_TEXT, include_str!("kernels.cu")];
}

pub(super) fn run(route: &mut Route, x: &Tensor, keeps_winners: bool) -> Result<Tensor> {
    let Plan { windows, input, output, winner_dtype } = &route.plan;
    let (from, to) = if route.spreads { (output, input) } else { (input, output) };
    let (x, mut y, windows) = (from.arrange(x)?, to.dirty_like(x)?, window::words(windows)?);
    let ([depth, height, width], count, are_bytes) = (to.sides, to.len(), *winner_dtype == DType::U8);
    let (out, windows) = (Strided(&mut y), ByValue(&windows[..]));
    if let Some(winners) = &route.winners {
        let arguments = (out, &x, winners, are_bytes, windows, count, depth, height, width, to.inner, route.spreads);
        MAX_POOL.kernel("route", &x)?.launch(Grid::cover(count), arguments)?;
    } else {
        let mut winners = cuda::dirty([if keeps_winners { count } else { 0 }], *winner_dtype, x.device())?;
        let arguments = (out, &x, &mut winners, are_bytes, windows, count, depth, height, width, to.inner);
        MAX_POOL.kernel("search", &x)?.launch(Grid::cover(count), arguments)?;
        route.winners = Some(winners);
    }
    Ok(y)
}
