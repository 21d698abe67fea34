//! A table of learnt vectors.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, INFER, RandomStream, Result, bail, located};

/// Looks up a row of its weight for each integer of the input, along a new last axis.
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
        Ok(Self { weight: Param::new(random.normal([entries, width], DType::F32).context("embedding")?) })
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
            table.index_select(0, &indices.value().reshape([INFER])?)?.reshape(shape)
        };
        look_up().context("embedding")
    }
}
