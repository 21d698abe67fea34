//! Ops that only move their input's elements about.

use tensor_core::{Reduction, Result, Shape};

use crate::Var;

/// How an op rearranges its one input, for [`Op::rearrangement`](super::Op::rearrangement).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Rearrangement {
    /// The elements keep their row-major order.
    Reshape,
    /// Axis `i` of the output is axis `order[i]` of the input.
    Permute(Vec<usize>),
    /// The order along these axes is reversed.
    Flip(Reduction),
}

impl Rearrangement {
    /// Rearranges `x`, which then has the shape `result`.
    pub(crate) fn apply<'t>(&self, x: Var<'t>, result: &Shape) -> Result<Var<'t>> {
        match self {
            Self::Reshape => x.reshape(result),
            Self::Permute(order) => x.permute(order.iter().copied()),
            Self::Flip(axes) => x.flip(axes),
        }
    }

    /// The reverse of [`Rearrangement::apply`].
    pub(crate) fn undo<'t>(&self, y: Var<'t>, result: &Shape) -> Result<Var<'t>> {
        let Self::Permute(order) = self else { return self.apply(y, result) };
        y.permute((0..order.len()).filter_map(|axis| order.iter().position(|&moved| moved == axis)))
    }
}
