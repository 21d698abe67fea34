//! The grid of places that an affine map gives.

use autograd::Var;
use tensor_core::{Context, Result, Tensor, ensure, located};

/// PyTorch's `affine_grid`: the places θ·(x, y, z, 1) for [`grid_sample`](crate::grid_sample), where x runs from −1 to 1 along the
/// last of `sides`.
///
/// `theta` is `[N, 3, 4]` for three sides or `[N, 2, 3]` for two. PyTorch's `size` also has the samples and the channels before
/// them. Give `align_corners` as the [`Sampler`](crate::Sampler) has it.
#[located]
pub fn affine_grid<'t>(theta: Var<'t>, sides: &[usize], align_corners: bool) -> Result<Var<'t>> {
    let theta = theta.widened()?;
    let run = || {
        let (rank, shape) = (sides.len(), theta.shape());
        ensure!(
            matches!(rank, 2 | 3) && shape.get(1..) == Some(&[rank, rank + 1]),
            Shape,
            "theta must be [N, 2, 3] for two sides or [N, 3, 4] for three, got the shape {shape} for the sides {sides:?}"
        );
        ensure!(theta.dtype().is_float(), DType, "theta must be bf16, f16, f32 or f64, got {}", theta.dtype());
        let column =
            |index: usize| theta.clone().select(2, index)?.reshape([&shape[..1], &[1; 3][..rank], &[rank]].concat());
        // Only the last sum has the grid's size.
        sides.iter().enumerate().try_fold(column(rank)?, |grid, (axis, &side)| {
            let span = if align_corners { side.max(2) - 1 } else { side } as f64;
            let mut along = vec![1; rank + 2];
            along[axis + 1] = side;
            let places = Tensor::from_fn(along, |index| ((2 * index + 1) as f64 - side as f64) / span)?;
            grid + (column(rank - 1 - axis)? * places.to_dtype(theta.dtype())?.to_device(theta.device())?)?
        })
    };
    run().context("affine_grid")
}
