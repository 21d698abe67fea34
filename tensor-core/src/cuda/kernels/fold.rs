//! Reductions, and the search for the largest or smallest element.

use super::{ALL, full_grid, wide};
use crate::cuda::launch::{BLOCK, WARP, Walk};
use crate::cuda::{self, ByValue, Grid, Strided};
use crate::{Axes, DType, Reduction, Result, Tensor};

cuda::program! {
    static FOLD: ALL = [include_str!("fold.cu")];
}

/// A thread takes at least this many inputs before the work is spread further.
const RUN: usize = 8;

/// How inputs combine. Sums and products of integers give `i64`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    SquareSum,
    Product,
    Max,
    Min,
}

/// What is applied to a total of floats once it has been divided.
#[derive(Clone, Copy)]
pub(crate) enum Finish {
    Plain,
    Root,
    Logarithm,
}

impl Finish {
    /// The same on the host.
    pub(crate) fn of(self, total: f64) -> f64 {
        match self {
            Self::Plain => total,
            Self::Root => total.sqrt(),
            Self::Logarithm => total.ln(),
        }
    }
}

/// A launch that leaves `parts` totals for each output.
struct Pass {
    x: Tensor,
    /// The words of a `Plan` of `fold.cu`.
    plan: Vec<u64>,
    outputs: usize,
    grid: Grid,
    parts: usize,
}

impl Pass {
    fn new(x: &Tensor, axes: &Reduction, most_parts: usize) -> Result<Self> {
        let (layout, order) = (x.layout(), x.layout().memory_order());
        let kept = || axes.other_axes().map(|axis| layout.axis(axis));
        let reduced = || order.iter().filter(|&&axis| axes.contains(axis)).map(|&axis| layout.axis(axis));
        let (outputs, count) = (kept().map(|axis| axis.0).product::<usize>(), axes.count());
        if !Walk::can_take(kept()) || !Walk::can_take(reduced()) {
            let sorted = x.permute(axes.other_axes().chain(axes.axes()))?.copy()?.reshape([outputs, count])?;
            return Self::new(&sorted, &1.reduction(sorted.shape())?, most_parts);
        }
        let (kept, reduced) = (Walk::new(kept(), 0)?, Walk::new(reduced(), 0)?);
        // Neighbouring threads read whichever elements lie closest together.
        let is_along = outputs == 1 || reduced.inner_stride().abs() <= kept.inner_stride().abs();
        let (wanted, slots) = (count.div_ceil(RUN).next_power_of_two(), outputs.next_power_of_two());
        let lanes = if is_along { wanted.max(count.next_power_of_two().min(WARP)) } else { wanted };
        let lanes = lanes.min(if is_along { BLOCK } else { BLOCK / slots.min(WARP) });
        let threads = lanes.saturating_mul(slots).clamp(WARP, BLOCK);
        let blocks = outputs.div_ceil(threads / lanes);
        let parts = (full_grid(x.device())? / blocks.max(1)).min(count / (lanes * RUN)).clamp(1, most_parts);
        let sizes = [outputs, count, lanes, is_along.into()].map(|number| number as u64);
        let plan = [&kept.words()[..], &reduced.words(), &sizes].concat();
        Ok(Self { x: x.clone(), plan, outputs, grid: Grid::new_3d([blocks, parts, 1], [threads, 1, 1]), parts })
    }

    fn first(x: &Tensor, axes: &Reduction) -> Result<Self> {
        Self::new(x, axes, 1024)
    }

    /// Combines what a first pass has left.
    fn second(parts: &Tensor) -> Result<Self> {
        Self::new(parts, &1.reduction(parts.shape())?, 1)
    }

    fn dirty_parts(&self, dtype: DType) -> Result<Tensor> {
        cuda::dirty([self.outputs, self.parts], dtype, self.x.device())
    }
}

pub(crate) fn fold(x: &Tensor, axes: &Reduction, fold: Fold, divisor: f64, finish: Finish) -> Result<Tensor> {
    let is_wide = !x.dtype().is_float() && !matches!(fold, Fold::Max | Fold::Min);
    let mut out = cuda::dirty(axes.output_shape(), if is_wide { DType::I64 } else { x.dtype().widened() }, x.device())?;
    let launch = |name, pass: &Pass, (out, is_wide): (&mut Tensor, bool), fold: Fold, divisor: f64, finish: Finish| {
        let (out, wide_out) = if is_wide { (None, Some(out)) } else { (Some(out), None) };
        let arguments = (out, wide_out, Strided(&pass.x), ByValue(&pass.plan[..]), fold as i32, divisor, finish as i32);
        FOLD.kernel(name, x)?.launch(pass.grid, arguments)
    };
    let pass = Pass::first(x, axes)?;
    if pass.parts == 1 {
        launch("fold_inputs", &pass, (&mut out, is_wide), fold, divisor, finish)?;
    } else {
        let mut parts = pass.dirty_parts(wide(x.dtype()))?;
        launch("fold_inputs", &pass, (&mut parts, true), fold, 1.0, Finish::Plain)?;
        let fold = if fold == Fold::SquareSum { Fold::Sum } else { fold };
        launch("fold_parts", &Pass::second(&parts)?, (&mut out, is_wide), fold, divisor, finish)?;
    }
    Ok(out)
}

/// The indices of the largest or smallest elements along `axis`, which is not empty, without that axis.
pub(crate) fn search(x: &Tensor, axis: usize, wants_largest: bool) -> Result<Tensor> {
    let (kernel, axes) = (FOLD.kernel("search", x)?, axis.reduction(x.shape())?);
    let launch = |pass: &Pass, out: &mut Tensor, values: Option<&mut Tensor>, indices: Option<&Tensor>| {
        kernel.launch(pass.grid, (out, values, Strided(&pass.x), indices, ByValue(&pass.plan[..]), wants_largest))
    };
    let (pass, mut out) = (Pass::first(x, &axes)?, cuda::dirty(axes.output_shape(), DType::I64, x.device())?);
    if pass.parts == 1 {
        launch(&pass, &mut out, None, None)?;
    } else {
        let (mut indices, mut values) = (pass.dirty_parts(DType::I64)?, pass.dirty_parts(x.dtype())?);
        launch(&pass, &mut indices, Some(&mut values), None)?;
        launch(&Pass::second(&values)?, &mut out, None, Some(&indices))?;
    }
    out.device_storage()?.set_largest_index(x.shape()[axis] as u64 - 1);
    Ok(out)
}
