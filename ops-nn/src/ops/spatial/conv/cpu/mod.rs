//! Convolution on the CPU.
//!
//! The result is cut into [tiles](tiles), one job each. A job copies the part of the source that its tile reads into a
//! [patch](patch), with the channels last and the padding filled in, so any strides cost one small copy and the
//! [inner loops](product) know no borders. Vectors run along the result's channels, which therefore come out last.
//!
//! That is the [direct] method. [Winograd's](winograd) and [widening](wide) are faster for some shapes.
//!
//! There is no column buffer. Beyond its result, a call takes a rearranged copy of the weight, and scratch for each thread
//! that depends on the channels and the kernel but not on the size of the image.
//!
//! No cut and no choice of method depends on the number of threads, so neither does any bit of a result.

mod depthwise;
mod direct;
mod filter;
mod partials;
mod pass;
mod patch;
mod product;
mod tiles;
mod wide;
mod winograd;

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Tensor, with_float};

use super::geometry::{Geometry, Role};
use crate::ops::spatial::images::{Images, from_channels_last, view};
use filter::Filter;
use pass::Pass;
use wide::Widened;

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
