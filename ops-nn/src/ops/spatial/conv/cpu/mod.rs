//! Convolution on the CPU.
//!
//! The result is cut into [tiles](tiles), one job each. A job copies the part of the source that its tile reads into a
//! [patch](patch), with the channels last and the padding filled in, so any strides cost one small copy and the
//! [inner loops](product) know no borders. Vectors run along the result's channels, which therefore come out last.
//!
//! That is the [direct] method. [Winograd's](winograd) and [widening](wide) are faster for some shapes.
//!
//! No cut depends on the number of threads, so neither does any bit of a result.

mod depthwise;
mod direct;
mod filter;
mod partials;
mod patch;
mod product;
mod tiles;
mod wide;
mod winograd;

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_float, with_simd};

use super::geometry::{Geometry, Role};
use crate::ops::spatial::images::{Images, from_channels_last, view};
use crate::ops::spatial::window::Window;
use filter::Filter;
use wide::Widened;

/// The samples count as a first axis, whose windows have one tap.
const AXES: usize = 4;

/// Computes `result` from its operands, none of which is empty.
pub(super) fn convolve(
    geometry: &Geometry,
    result: Role,
    operands: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let (pass, shape) = (Pass::new(geometry, result == Role::Input), geometry.shape(result)?);
    with_float!(operands[0].dtype(), T => {
        let (source, mut values) = (view::<T>(operands[0])?, Buffer::dirty(shape.element_count()?)?);
        if result == Role::Weight {
            weight_gradient(&pass, source, view(operands[1])?, &mut values)?;
            Tensor::from_buffer(values, shape)
        } else {
            let (weight, bias) = (operands[1].contiguous()?, bias.map(Tensor::contiguous).transpose()?);
            let bias = bias.as_ref().map(Tensor::as_slice).transpose()?;
            apply_weight(&pass, source, weight.as_slice()?, bias, &mut values)?;
            from_channels_last(values, &shape)
        }
    })
}

fn apply_weight<T: Float>(
    pass: &Pass,
    source: Images<T>,
    weight: &[T],
    bias: Option<&[T]>,
    result: &mut [T],
) -> Result<()> {
    let filter = || Filter::new(pass, weight, bias);
    let is_done = match Widened::new::<T>(pass) {
        _ if winograd::pays::<T>(pass) => winograd::convolve(pass, source, &filter()?, result)?,
        Some(widened) => widened.convolve(source, weight, bias, result)?,
        None => false,
    };
    if is_done { Ok(()) } else { direct::convolve(pass, source, &filter()?, result) }
}

fn weight_gradient<'a, T: Float>(
    pass: &Pass,
    source: Images<'a, T>,
    cotangent: Images<'a, T>,
    gradient: &mut [T],
) -> Result<()> {
    let is_done = match Widened::new::<T>(pass) {
        _ if winograd::pays::<T>(pass) => winograd::weight_gradient(pass, source, cotangent, gradient)?,
        Some(widened) => widened.weight_gradient(source, cotangent, gradient)?,
        None => false,
    };
    if is_done { Ok(()) } else { direct::weight_gradient(pass, source, cotangent, gradient) }
}

fn are_finite<T: Float>(values: &[T]) -> bool {
    // Without an early exit, the loop is vectorised.
    with_simd!(_ => values.iter().fold(true, |are_finite, value| are_finite & value.is_finite()))
}

/// A convolution in the direction in which it is computed, from a source to a result.
#[derive(Clone, Copy, Debug)]
struct Pass {
    windows: [Window; AXES],
    /// Whether the source is the windows' output and the result their input.
    is_transposed: bool,
    /// Whether each channel is convolved alone. They then count as the outputs of one group with one input.
    is_depthwise: bool,
    groups: usize,
    /// The source's channels in each group.
    inputs: usize,
    /// The result's channels in each group.
    outputs: usize,
}

impl Pass {
    fn new(geometry: &Geometry, is_transposed: bool) -> Self {
        let Geometry { samples, groups, inputs, outputs, windows: [depth, height, width], .. } = *geometry;
        let is_depthwise = groups > 1 && inputs == 1 && outputs == 1;
        let (groups, inputs, outputs) = match (is_depthwise, is_transposed) {
            (true, _) => (1, 1, groups),
            (false, true) => (groups, outputs, inputs),
            (false, false) => (groups, inputs, outputs),
        };
        let windows = [Window::identity(samples), depth, height, width];
        Self { windows, is_transposed, is_depthwise, groups, inputs, outputs }
    }

    fn taps(&self) -> usize {
        self.windows.iter().map(|window| window.kernel).product()
    }

    fn result_lengths(&self) -> [usize; AXES] {
        self.windows.map(|window| if self.is_transposed { window.input } else { window.output })
    }

    /// How many outputs make a panel: all of a group's, or four of the widest vectors. Depthwise panels hold next to
    /// nothing, so they are wider, and their pixels can mostly be copied whole.
    fn panel_width<T: Float>(&self) -> usize {
        self.outputs.min(if self.is_depthwise { 16 } else { 4 } * line::<T>())
    }
}

/// The elements in a cache line, which is also the widest vector.
const fn line<T>() -> usize {
    64 / size_of::<T>()
}

/// The room that `channels` take, if any instruction set is to read them as whole vectors.
const fn padded<T>(channels: usize) -> usize {
    channels.next_multiple_of(line::<T>())
}

/// The length of the parts, when `length` is cut evenly into as few as are at most `most` long.
fn even_part(length: usize, most: usize) -> usize {
    length.div_ceil(length.div_ceil(most.max(1)))
}
