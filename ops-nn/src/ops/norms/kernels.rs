//! The choice of a forward kernel, by device and scope.

use tensor_core::{DType, Result, Tensor, with_float};

use super::cpu::{channels, rows};
use super::cuda;
use super::scope::Scope;

/// Gives y and the moments. A layer norm measures each row anew, even if moments are given.
pub(super) fn normalize(
    x: Tensor,
    scope: Scope,
    affine: [Option<&Tensor>; 2],
    given: Option<Tensor>,
    epsilon: f64,
) -> Result<(Tensor, Tensor)> {
    let device = x.device();
    let none = || Tensor::zeros_on([0, 2], DType::F64, device);
    match scope {
        _ if x.is_empty() => Ok((x, none()?)),
        Scope::Trailing(..) if x.is_cuda() => cuda::rows::forward(x, scope, affine, epsilon),
        _ if x.is_cuda() => cuda::channels::forward(x, scope, affine, given, epsilon),
        Scope::Trailing(..) => {
            Ok((with_float!(x.dtype().widened(), T => rows::forward::<T>(x, scope, affine, epsilon))?, none()?))
        }
        _ => with_float!(x.dtype().widened(), T => channels::forward::<T>(x, scope, affine, given, epsilon)),
    }
}

/// The moments alone, of an input with channels that is not empty.
pub(super) fn measure(x: Tensor, scope: Scope) -> Result<Tensor> {
    if x.is_cuda() {
        return Ok(cuda::channels::forward(x, scope, [None; 2], None, 1.0)?.1);
    }
    with_float!(x.dtype().widened(), T => channels::measure::<T>(x, scope))
}
