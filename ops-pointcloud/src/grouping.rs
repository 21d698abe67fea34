//! What point networks do with whole neighbourhoods and whole clouds.

use autograd::Var;
use tensor_core::{Context, DType, Keep, Result, Tensor, ensure, located};

use crate::{Batch, gather};

/// What [`group`] puts in a slot without a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EmptySlots {
    /// Zeros.
    Zero,
    /// The centre's first neighbour, which leaves a maximum over the group as it is. Without any, zeros.
    RepeatFirst,
}

/// Each centre's neighbours as seen from it, in the shape `[B, N, k, D]`.
///
/// The `indices`, `[B, N, k]`, are those that a search from the `centres`, `[B, N, D]`, found in `points`, `[B, M, D]`.
/// Channels of `points` past the centres' D are features, which are gathered with nothing subtracted.
#[located]
pub fn group<'t>(centres: Var<'t>, points: Var<'t>, indices: &Tensor, empty: EmptySlots) -> Result<Var<'t>> {
    let run = || {
        let (shape, points_shape, slots) = (centres.shape().clone(), points.shape().clone(), indices.shape());
        let last = shape.len().saturating_sub(1);
        ensure!(
            last > 0
                && [slots.len(), points_shape.len()] == [shape.len(); 2]
                && slots[..last] == shape[..last]
                && points_shape[last] >= shape[last],
            Shape,
            "the centres, points and indices must have the shapes [B, N, D], [B, M, D + C] and [B, N, k], \
             got {shape}, {points_shape} and {slots}"
        );
        let indices = match empty {
            EmptySlots::RepeatFirst if slots[last] > 0 => {
                indices.keep_where(&indices.not_equal(-1)?, indices.narrow(-1, ..1)?)?
            }
            _ => indices.clone(),
        };
        let features = shape.replace_axis(last, &[points_shape[last] - shape[last]]);
        let features = centres.tape().input(Tensor::zeros_on(features, centres.dtype(), centres.value().device())?);
        let offsets = (gather(points, &indices)? - Var::cat([centres, features], -1)?.unsqueeze(-2))?;
        offsets.keep_where(&indices.greater_equal(0)?.unsqueeze(-1)?, 0.0)
    };
    run().context("group")
}

/// The largest value of each channel over each cloud: `[B, N, C]` becomes `[B, C]`. On a tie one point gets the gradient.
///
/// An empty cloud is an error.
#[located]
pub fn max_pool<'t>(features: impl Into<Batch<Var<'t>>>) -> Result<Var<'t>> {
    let run = |features: Batch<Var<'t>>| {
        let (mut features, clouds) = features.check()?;
        clouds.ensure_none_empty("the features")?;
        if clouds.is_padded() {
            features = features.keep_where(&clouds.mask()?, f64::NEG_INFINITY)?;
        }
        features.max_with_indices(-2).map(|(largest, _)| largest)
    };
    run(features.into()).context("max_pool")
}

/// What [`to_unit_ball`] gives. The clouds were `points * radii + centres`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnitBall {
    /// The moved and scaled clouds, with 0 for padding.
    pub points: Tensor,
    /// The mean of each cloud, `[B, 1, D]`.
    pub centres: Tensor,
    /// The distance of its farthest point from there, or 1 if all points coincide, `[B, 1, 1]`.
    pub radii: Tensor,
}

/// Moves each cloud's mean to the origin and its farthest point to the distance 1.
///
/// Do this before narrowing survey coordinates to f32. An empty cloud or a coordinate that is not finite is an error.
#[located]
pub fn to_unit_ball(clouds: impl Into<Batch<Tensor>>) -> Result<UnitBall> {
    let run = |clouds: Batch<Tensor>| {
        let clouds = clouds.check()?;
        clouds.ensure_none_empty("the input")?;
        clouds.ensure_finite("the input")?;
        let (mask, dtype, values) = (clouds.mask()?, clouds.values.dtype(), clouds.values.to_dtype(DType::F64)?);
        // Measured from the first point, a collapsed cloud is exactly 0.
        let first = values.narrow(-2, ..clouds.size.min(1))?;
        let offsets = (values - &first)?.keep_where(&mask, 0.0)?;
        let lengths = Tensor::from_fn(clouds.shape_of(&[1, 1]), |cloud| clouds.lengths[cloud] as f64)?;
        let means = (offsets.sum_over(Keep(-2))? / lengths.to_device(mask.device()))?;
        let offsets = (offsets - &means)?.keep_where(&mask, 0.0)?;
        let radii = offsets.norm_over(Keep(-1))?.max_over(Keep(-2))?;
        let radii = radii.masked_fill(&radii.equal(0)?, 1.0)?;
        Result::<_>::Ok(UnitBall {
            points: (offsets / &radii)?.to_dtype(dtype)?,
            centres: (first + means)?.to_dtype(dtype)?,
            radii: radii.to_dtype(dtype)?,
        })
    };
    run(clouds.into()).context("to_unit_ball")
}
