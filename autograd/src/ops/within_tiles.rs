//! The tiling of a reduction in which each tile has all of the reduced axes.

use tensor_core::{DType, Reduction, Result};

use crate::{Region, Tiling, Var};

/// A reduction of fewer elements is no fold, since its result is not much smaller than its input.
pub(super) const FEWEST_TO_FOLD: usize = 64;

pub(super) fn reducing_within_tiles(
    axes: &Reduction,
    dtype: DType,
    reduce: for<'t> fn(Var<'t>, &Reduction) -> Result<Var<'t>>,
) -> Tiling {
    let (shape, axes, again) = (axes.output_shape(), axes.clone(), axes.clone());
    let reach = move |region: &mut Region| {
        let (mut source, keeps_axes) = (Region::whole(axes.input_shape()), region.len() == axes.input_shape().len());
        for (place, axis) in axes.other_axes().enumerate() {
            source[axis] = region[if keeps_axes { axis } else { place }].clone();
        }
        vec![source]
    };
    Tiling::local(shape, reach, move |mut inputs, _| reduce(inputs.remove(0), &again)).giving(dtype)
}
