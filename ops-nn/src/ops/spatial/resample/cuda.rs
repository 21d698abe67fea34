//! Resampling on a GPU.

use tensor_core::cuda::{self, ByValue, Grid, Program, Strided};
use tensor_core::{DType, Result, Shape, Tensor};

use super::Part;
use crate::ops::spatial::rows::{Rows, is_channels_last};
use crate::ops::spatial::window::{self, AXES, WINDOW_TEXT, Window};

/// A rule as a GPU runs it: the program, and the arguments of its `blend`.
pub(in crate::ops::spatial) struct CudaRule {
    pub program: &'static Program,
    pub windows: [Window; AXES],
    pub mode: i32,
}

/// The texts of a program, from one that defines `Blend blend(const Window&, i32 mode, i32 output)`.
pub(in crate::ops::spatial) const fn texts(blend: &'static str) -> [&'static str; 4] {
    [WINDOW_TEXT, include_str!("blend.cu"), blend, include_str!("kernels.cu")]
}

pub(super) fn run(
    rule: CudaRule,
    [from, to]: [Part; 2],
    is_adjoint: bool,
    x: &Tensor,
    shape: &Shape,
) -> Result<Tensor> {
    let (CudaRule { program, mode, .. }, words) = (&rule, window::words(&rule.windows)?);
    let longest = from.sides.into_iter().chain(to.sides).max().unwrap_or(1);
    let parts: [[i32; 3]; AXES] =
        std::array::from_fn(|axis| [from.starts[axis], to.starts[axis], to.sides[axis]].map(|number| number as i32));
    // An entry is four `i32` and four weights.
    let mut table = cuda::dirty([AXES * longest, 16 + 4 * x.dtype().widened().size()], DType::U8, x.device())?;
    program.kernel("tabulate", x)?.launch(
        Grid::cover(AXES * longest),
        (&mut table, ByValue(&words[..]), ByValue(parts.as_flattened()), *mode, longest),
    )?;

    let [from, to] = [x.shape(), shape].map(|shape| Rows::new(shape, is_channels_last(x)));
    let (x, mut y, count) = (from.arrange(x)?, to.dirty_like(x)?, to.len());
    let ([depth, height, width], [planes, rows, columns], out) = (to.sides, from.sides, Strided(&mut y));
    let arguments =
        (out, &x, &table, longest, is_adjoint, count, depth, height, width, to.inner, planes, rows, columns);
    program.kernel("resample", &x)?.launch(Grid::cover(count), arguments)?;
    Ok(y)
}
