//! A table of learnt vectors.

use autograd::{Layer, Module, Param, Var};
use tensor_core::{Context, DType, INFER, RandomStream, Result, Tensor, bail, ensure, located};

use crate::Init;

/// Looks up a row of its weight for each integer of the input, along a new last axis.
///
/// The rows of a table in half precision come out in `f32`, except those of `bf16` under mixed precision.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Embedding {
    /// Entries × width.
    pub weight: Param,
    #[module(skip)]
    padding_index: Option<usize>,
}

#[located]
impl Embedding {
    /// A table drawn from the standard normal distribution.
    pub fn new(entries: usize, width: usize, random: &mut RandomStream) -> Result<Self> {
        let init = Init::Normal { mean: 0.0, deviation: 1.0 };
        Ok(Self {
            weight: Param::new(init.tensor([entries, width], random).context("embedding")?),
            padding_index: None,
        })
    }

    /// Sets one row to zeros and keeps every gradient from it: PyTorch's `padding_idx`.
    pub fn padding_index(self, index: usize) -> Result<Self> {
        let table = self.weight.value();
        let (entries, row) = (table.length(0)?, table.len() / table.length(0)?.max(1));
        ensure!(index < entries, Index, "embedding: the padding index must be below {entries}, got {index}");
        if !table.is_placeholder() {
            let zeros = Tensor::zeros_on([row], table.dtype(), table.device())?;
            drop(table);
            self.weight.write()?.assign_flat(index * row, &zeros)?;
        }
        Ok(Self { padding_index: Some(index), ..self })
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
            let mut rows = table.index_select(0, &indices.value().reshape([INFER])?)?.reshape(shape)?;
            if let Some(index) = self.padding_index {
                let is_learnt =
                    indices.value().to_dtype(DType::I64)?.not_equal(index as f64)?.to_device(rows.device())?;
                rows = rows.clone().keep_where(&is_learnt.unsqueeze(-1)?, rows.value())?;
            }
            if rows.dtype() == DType::BF16 && rows.tape().is_mixed_precision() { Ok(rows) } else { rows.widened() }
        };
        look_up().context("embedding")
    }
}
