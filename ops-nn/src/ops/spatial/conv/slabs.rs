//! Convolution in half precision: a slab of the operands is widened, convolved in `f32`, and rounded into the result.

use autograd::Region;
use tensor_core::memory::MIB;
use tensor_core::{DType, Result, Tensor};

use super::geometry::{Geometry, Role};
use crate::ops::spatial::window::AXES;

/// What a widened slab of the input and of the output may take together, or an eighth of both if that is more.
pub(super) const SLAB_BYTES: usize = 4 * MIB;

/// `kernel` computes `result` in `f32` from a slab's geometry and operands. A weight among those is `f32`.
pub(super) fn convolve(
    geometry: &Geometry,
    result: Role,
    dtype: DType,
    [first, second]: [&Tensor; 2],
    kernel: impl Fn(&Geometry, [&Tensor; 2]) -> Result<Tensor>,
) -> Result<Tensor> {
    if result == Role::Weight {
        let mut total: Option<Tensor> = None;
        for region in slabs(geometry, Role::Output)? {
            let (part, source) = geometry.part(Role::Output, &region);
            let term = kernel(&part, [&source.of(first)?.widened()?, &region.of(second)?.widened()?])?;
            total = Some(if let Some(total) = total { (total + term)? } else { term });
        }
        return total.expect("no operand is empty").to_dtype(dtype);
    }
    let (shape, mut whole) = (geometry.shape(result)?, None);
    for region in slabs(geometry, result)? {
        let (part, source) = geometry.part(result, &region);
        let values = kernel(&part, [&source.of(first)?.widened()?, second])?;
        if *values.shape() == shape {
            return values.to_dtype(dtype);
        }
        let mut target = whole.take().map_or_else(|| values.zeros_in_order(&shape, dtype), Ok)?;
        target.slice_assign(region.items(), values)?;
        whole = Some(target);
    }
    Ok(whole.expect("the result is not empty"))
}

/// Regions of the input or the output: some samples each, or some planes of one.
fn slabs(geometry: &Geometry, of: Role) -> Result<Vec<Region>> {
    let elements = geometry.shape(Role::Input)?.element_count()? + geometry.shape(Role::Output)?.element_count()?;
    let (shape, count) = (geometry.shape(of)?, (elements * size_of::<f32>()).div_ceil(SLAB_BYTES).min(8));
    let can_cut = geometry.can_cut(of, AXES + 2 - shape.len());
    let (samples, planes) =
        (shape[0].div_ceil(count), shape[2].div_ceil(if can_cut { count.div_ceil(shape[0]) } else { 1 }));
    let runs = |axis: usize, step: usize| {
        let length = shape[axis];
        (0..length).step_by(step).map(move |start| start..length.min(start + step))
    };
    let of_samples = runs(0, samples).map(|samples| Region::whole(&shape).with(0, samples));
    Ok(of_samples.flat_map(|region| runs(2, planes).map(move |planes| region.with(2, planes))).collect())
}
