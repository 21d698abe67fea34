//! How a checkpoint lies in a safetensors file.
//!
//! | Kind | Name | Holds | Since version |
//! |---|---|---|---|
//! | metadata | `tapeworks.checkpoint` | The format's version | 1 |
//! | metadata | `tapeworks.checksum` | A CRC-32 of all else in this table | 2 |
//! | metadata | `optimizers` | Their number | 1 |
//! | metadata | `value.KEY` | A value, as JSON | 1 |
//! | tensor | `model.NAME` | A param or a buffer | 1 |
//! | tensor | `optimizer.INDEX.NAME` | An entry of an optimiser's state | 1, and its options 2 |
//! | tensor | `trained.INDEX.NAME` | A param or a buffer of that optimiser that the model lacks | 2 |
//!
//! Other metadata is skipped, so a release may add notes. Anything that a run needs takes a new version.

use std::collections::BTreeMap;

use tensor_core::files::safetensors::Contents;
use tensor_core::files::{Abridged, Quoted};
use tensor_core::{Result, Tensor, bail, ensure};

use super::checksum;
use crate::training::optimizers::OptimizerState;

const VERSION_KEY: &str = "tapeworks.checkpoint";
const VERSION: &str = "2";
const COUNT_KEY: &str = "optimizers";
const VALUE_PREFIX: &str = "value.";

/// What a checkpoint holds beside its model.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    pub optimizers: Vec<SavedOptimizer>,
    /// As JSON.
    pub values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SavedOptimizer {
    pub state: OptimizerState,
    /// Its params and buffers that the model lacks, under the optimiser's names for them.
    pub trained: BTreeMap<String, Tensor>,
}

pub(super) fn is_checkpoint(contents: &Contents) -> bool {
    contents.metadata.contains_key(VERSION_KEY)
}

pub(super) fn encode(model: &BTreeMap<String, Tensor>, Progress { optimizers, values }: &Progress) -> Result<Contents> {
    let mut contents = Contents::default();
    let mut add = |prefix: &str, tensors: &BTreeMap<String, Tensor>| {
        contents.tensors.extend(tensors.iter().map(|(name, tensor)| (format!("{prefix}.{name}"), tensor.clone())));
    };
    add("model", model);
    for (index, SavedOptimizer { state, trained }) in optimizers.iter().enumerate() {
        add(&format!("optimizer.{index}"), state);
        add(&format!("trained.{index}"), trained);
    }
    contents.metadata.extend(values.iter().map(|(key, text)| (format!("{VALUE_PREFIX}{key}"), text.clone())));
    contents.metadata.insert(VERSION_KEY.to_owned(), VERSION.to_owned());
    contents.metadata.insert(COUNT_KEY.to_owned(), optimizers.len().to_string());
    checksum::seal(contents, is_known)
}

/// The reverse of [`encode`], for any version so far.
pub(super) fn decode(contents: Contents) -> Result<(BTreeMap<String, Tensor>, Progress)> {
    match contents.metadata.get(VERSION_KEY).map(String::as_str) {
        None => {
            bail!(Format, "this is not a Tapeworks checkpoint; if it holds a model's weights, `Weights::read` reads it")
        }
        Some("1") => {}
        Some(VERSION) => {
            ensure!(contents.metadata.contains_key(checksum::KEY), Format, "the checkpoint has lost its checksum");
        }
        Some(other) => bail!(
            Format,
            "the checkpoint has format version {}, and this release of Tapeworks reads 1 to {VERSION}",
            Abridged(other)
        ),
    }
    checksum::verify(&contents, is_known)?;
    let count = contents.metadata.get(COUNT_KEY).and_then(|count| count.parse::<u8>().ok());
    let Some(count) = count else { bail!(Format, "the checkpoint does not say how many optimisers it holds") };
    let (mut model, mut optimizers) = (BTreeMap::new(), vec![SavedOptimizer::default(); count.into()]);
    for (name, tensor) in contents.tensors {
        let place = match name.split_once('.') {
            Some(("model", inner)) => Some((&mut model, inner)),
            Some(("optimizer", rest)) => owner(&mut optimizers, rest).map(|(saved, inner)| (&mut saved.state, inner)),
            Some(("trained", rest)) => owner(&mut optimizers, rest).map(|(saved, inner)| (&mut saved.trained, inner)),
            _ => None,
        };
        let Some((tensors, inner)) = place else {
            bail!(Format, "the tensor {} belongs neither to the model nor to an optimiser", Quoted(&name))
        };
        tensors.insert(inner.to_owned(), tensor);
    }
    let value = |(key, text): (String, String)| Some((key.strip_prefix(VALUE_PREFIX)?.to_owned(), text));
    Ok((model, Progress { optimizers, values: contents.metadata.into_iter().filter_map(value).collect() }))
}

/// Splits `INDEX.NAME` into that optimiser and the name.
fn owner<'a, 'n>(optimizers: &'a mut [SavedOptimizer], name: &'n str) -> Option<(&'a mut SavedOptimizer, &'n str)> {
    let (digits, inner) = name.split_once('.')?;
    // With `0` and `00`, two tensors could claim one place.
    let index = digits.parse().ok().filter(|index: &usize| index.to_string() == digits)?;
    Some((optimizers.get_mut(index)?, inner))
}

fn is_known(key: &str) -> bool {
    key == VERSION_KEY || key == COUNT_KEY || key.starts_with(VALUE_PREFIX)
}
