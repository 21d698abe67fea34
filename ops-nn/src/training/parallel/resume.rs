//! One rank's checkpoint, for all ranks.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use tensor_core::files::safetensors::Contents;
use tensor_core::{Context, DType, Result, Tensor, located};

use super::Rank;
use super::buckets::{self, Exchange};
use super::rank::Call;
use crate::Checkpoint;

/// A file's metadata, and the name, shape and dtype of each tensor.
type Outline = (BTreeMap<String, String>, Vec<(String, Vec<usize>, DType)>);

#[located]
impl Rank {
    /// The checkpoint that rank 0 has at `path`, or `None` if it has no such file.
    ///
    /// Only rank 0 reads, so the ranks agree even without a common file system. Any number of ranks may have made it.
    pub fn read_checkpoint(&self, path: impl AsRef<Path>) -> Result<Option<Checkpoint>> {
        let path = path.as_ref();
        self.together(Call::ReadCheckpoint, (), |collective, _| {
            let exists = self.is_first() && path.try_exists().context(path.display())?;
            let own = exists.then(|| Checkpoint::read(path)?.contents()).transpose()?;
            let text = serde_json::to_string(&own.as_ref().map(outline)).map_err(io::Error::from)?;
            let text = buckets::text_of(collective, 0, &text)?;
            let Some((metadata, entries)): Option<Outline> = serde_json::from_str(&text).map_err(io::Error::from)?
            else {
                return Ok(None);
            };
            let tensors = match own {
                Some(contents) => contents.tensors.into_values().collect(),
                None => {
                    entries.iter().map(|(_, shape, dtype)| Tensor::zeros(&shape[..], *dtype)).collect::<Result<_>>()?
                }
            };
            let tensors = buckets::exchange(collective, Exchange::FromFirstRank, tensors)?;
            let tensors = entries.into_iter().map(|(name, ..)| name).zip(tensors).collect();
            Checkpoint::from_contents(Contents { tensors, metadata }, path.display().to_string()).map(Some)
        })
    }
}

fn outline(contents: &Contents) -> Outline {
    let entries = contents.tensors.iter().map(|(name, tensor)| (name.clone(), tensor.shape().to_vec(), tensor.dtype()));
    (contents.metadata.clone(), entries.collect())
}
