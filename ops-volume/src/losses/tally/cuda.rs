//! The sums and their gradient on a GPU.

use tensor_core::cuda::{self, ByValue, Grid};
use tensor_core::{Context, DType, Result, Tensor};

use super::formula::Formula;
use crate::layout::Layout;

/// The threads of a block, each of which takes one voxel.
const THREADS: usize = 256;

cuda::program! {
    static TALLY: cuda::FLOATS = [include_str!("kernels.cu")];
}

/// The labels, the regions' members, and the fields of `Plan` in `kernels.cu`.
fn operands(formula: &Formula, logits: &Tensor, labels: &Tensor) -> Result<(Tensor, Option<Tensor>, [i64; 8])> {
    let (layout, device) = (Layout::of(logits), logits.device());
    let labels = if labels.dtype() == DType::Bool { labels.to_dtype(DType::U8)? } else { labels.clone() };
    let labels =
        labels.checked_indices(formula.label_count(layout.channels)).context("the labels")?.to_device(device)?;
    let members = formula.members()?.map(|members| members.to_device(device)).transpose()?;
    let [is_sigmoid, is_squared, is_smoothed] =
        [formula.is_sigmoid, formula.is_squared, formula.is_smoothed].map(usize::from);
    let (width, channel_step) = (
        members.as_ref().map_or(0, |members| members.shape()[1]),
        if layout.has_channels_last { 1 } else { layout.voxels },
    );
    let plan =
        [layout.channels, layout.voxels, channel_step, layout.step(), width, is_sigmoid, is_squared, is_smoothed];
    Ok((labels, members, plan.map(|number| number as i64)))
}

fn grid(layout: Layout) -> Grid {
    Grid::new(layout.samples * layout.voxels.div_ceil(THREADS), THREADS)
}

pub(super) fn sums(formula: &Formula, logits: &Tensor, labels: &Tensor, mut totals: Tensor) -> Result<Tensor> {
    let ((labels, members, plan), layout) = (operands(formula, logits, labels)?, Layout::of(logits));
    let arguments = (&mut totals, &layout.arrange(logits)?, &labels, members.as_ref(), ByValue(&plan), formula.gamma);
    TALLY.kernel("sums", logits)?.launch(grid(layout), arguments)?;
    Ok(totals)
}

/// The gradient is written over the logits, unless they are shared.
pub(super) fn slopes(formula: &Formula, logits: Tensor, labels: &Tensor, cotangent: &Tensor) -> Result<Tensor> {
    let ((labels, members, plan), layout) = (operands(formula, &logits, labels)?, Layout::of(&logits));
    let (mut gradient, shape) = (layout.arrange(&logits)?, logits.shape().clone());
    drop(logits);
    let arguments = (&mut gradient, cotangent, &labels, members.as_ref(), ByValue(&plan), formula.gamma);
    TALLY.kernel("slopes", cotangent)?.launch(grid(layout), arguments)?;
    layout.restore(&gradient, &shape)
}
