//! The basic ops. Each has one rule for all orders, and uses only the public API.

mod arithmetic;
mod choose;
mod convert;
mod einsum;
mod extremes;
mod functions;
mod index;
mod join;
#[cfg(feature = "linalg")]
mod linalg;
mod matmul;
mod operators;
mod order;
mod power;
mod rearrange;
mod recurrence;
mod reduce;
mod regroup;
mod scatter;
mod slice;
mod vectors;
mod view;
mod winners;
mod within_tiles;

use tensor_core::{Result, Tensor};

pub use einsum::einsum;
pub use operators::Operand;
pub use scatter::Combine;

use crate::{Backward, Forward, Var};

/// A clone of `tensor` if the gradient of `input` is needed.
#[inline]
fn saved_for(cx: &Forward, input: usize, tensor: &Tensor) -> Option<Tensor> {
    cx.needs(input).then(|| tensor.clone())
}

/// The gradient of an input that was broadcast, if it is needed: `rule`, summed back to the input's shape.
#[inline(always)]
fn unbroadcast<'t>(cx: &Backward<'t>, input: usize, rule: impl FnOnce() -> Result<Var<'t>>) -> Result<Option<Var<'t>>> {
    cx.needs(input).then(|| cx.unbroadcast(input, rule()?)).transpose()
}
