//! A table of learnt vectors.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, INFER, RandomStream, Result, bail, located};

use crate::Init;

/// Looks up a row of its weight for each integer of the input, along a new last axis.
///
/// The rows of a table in half precision come out in `f32`, except those of `bf16` under mixed precision.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Embedding {
    /// Entries × width.
    pub weight: Param,
}

#[located]
impl Embedding {
    /// A table drawn from the standard normal distribution.
    pub fn new(entries: usize, width: usize, random: &mut RandomStream) -> Result<Self> {
        let init = Init::Normal { mean: 0.0, deviation: 1.0 };
        Ok(Self { weight: Param::new(init.tensor([entries, width], random).context("embedding")?) })
    }
}

#[located]
impl Layer for Embedding {
    fn forward<'t>(&self, indices: Var<'t>) -> Result<Var<'t>> {
        let look_up = || {
            let table = indices.tape().param(&self.weight)?;
            let [_, width] = table.shape()[..] else {
                bail!(Shape, "the weight must be entries × width, got the shape {}", table.shape())
            };
            let shape = [&indices.shape()[..], &[width]].concat();
            let rows = table.index_select(0, &indices.value().reshape([INFER])?)?.reshape(shape)?;
            if rows.dtype() == DType::BF16 && rows.tape().is_mixed_precision() { Ok(rows) } else { rows.widened() }
        };
        look_up().context("embedding")
    }
}
