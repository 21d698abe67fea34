//! Moving channels into space and back.

use autograd::Var;
use tensor_core::{Context, Result, Shape, ensure, located};

use super::images::spatial_rank;
use super::rows::is_channels_last;
use super::window::{AXES, Sides};

/// Spreads each run of channels over a block of pixels, `factor` long on each of one to three spatial axes.
///
/// In 2-D, N × C·r² × H × W becomes N × C × H·r × W·r, in the order of PyTorch's `pixel_shuffle`.
#[located]
pub fn pixel_shuffle(x: Var<'_>, factor: impl Into<Sides>) -> Result<Var<'_>> {
    shuffle(x, factor.into()).context("pixel_shuffle")
}

/// The inverse of [`pixel_shuffle`].
#[located]
pub fn pixel_unshuffle(x: Var<'_>, factor: impl Into<Sides>) -> Result<Var<'_>> {
    unshuffle(x, factor.into()).context("pixel_unshuffle")
}

fn shuffle(x: Var<'_>, factor: Sides) -> Result<Var<'_>> {
    let (shape, rank) = (x.shape().clone(), spatial_rank(x.shape())?);
    let factors = &factor.resolve("factor", rank, 1)?[AXES - rank..];
    let block: usize = factors.iter().product();
    ensure!(shape[1].is_multiple_of(block), Shape, "the channels must be a multiple of {block}, got the shape {shape}");
    let leading = [shape[0], shape[1] / block];
    let split: Shape = leading.iter().chain(factors).chain(&shape[2..]).copied().collect();
    let order = (0..rank).flat_map(|axis| [2 + rank + axis, 2 + axis]);
    let sides = shape[2..].iter().zip(factors).map(|(side, factor)| side.saturating_mul(*factor));
    regroup(x, split, &[1], order, leading.into_iter().chain(sides).collect())
}

fn unshuffle(x: Var<'_>, factor: Sides) -> Result<Var<'_>> {
    let (shape, rank) = (x.shape().clone(), spatial_rank(x.shape())?);
    let factors = &factor.resolve("factor", rank, 1)?[AXES - rank..];
    let axes = || shape[2..].iter().copied().zip(factors.iter().copied());
    ensure!(
        axes().all(|(side, factor)| side.is_multiple_of(factor)),
        Shape,
        "the sides must be multiples of {factor:?}, got the shape {shape}"
    );
    let split = shape[..2].iter().copied().chain(axes().flat_map(|(side, factor)| [side / factor, factor])).collect();
    let channel_axes: Vec<usize> = (0..=rank).map(|axis| 1 + 2 * axis).collect();
    let leading = [shape[0], shape[1].saturating_mul(factors.iter().product())];
    let result = leading.into_iter().chain(axes().map(|(side, factor)| side / factor)).collect();
    regroup(x, split, &channel_axes, (0..rank).map(|axis| 2 + 2 * axis), result)
}

/// Gives `x` the shape `split`, and joins those axes into the channels and the sides of `result`. The one copy that
/// this takes keeps the channels last if they were.
fn regroup<'t>(
    x: Var<'t>,
    split: Shape,
    channels: &[usize],
    sides: impl Iterator<Item = usize>,
    mut result: Shape,
) -> Result<Var<'t>> {
    let (samples, channels) = (std::iter::once(0), channels.iter().copied());
    if is_channels_last(x.value()) {
        result[1..].rotate_left(1);
        x.reshape(split)?.permute(samples.chain(sides).chain(channels))?.reshape(result)?.move_axis(-1, 1)
    } else {
        x.reshape(split)?.permute(samples.chain(channels).chain(sides))?.reshape(result)
    }
}
