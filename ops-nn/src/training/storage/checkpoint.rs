//! All that a run needs to go on, in one safetensors file.
//!
//! | Kind | Name | Holds |
//! |---|---|---|
//! | metadata | `tapeworks.checkpoint` | The format's version |
//! | metadata | `optimizers` | Their number |
//! | metadata | `value.KEY` | A value, as JSON |
//! | tensor | `model.NAME` | A param or a buffer |
//! | tensor | `optimizer.INDEX.NAME` | An entry of an optimiser's state |
//!
//! Other metadata is skipped, so a release may add notes. Anything that a run needs takes a new version.

use std::collections::BTreeMap;
use std::path::Path;

use autograd::Module;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tensor_core::files::safetensors::{self, Contents};
use tensor_core::files::{Abridged, Quoted};
use tensor_core::{Context, Error, ErrorKind, Result, bail, ensure};

use super::Weights;
use crate::{OptimizerState, Resumable};

const VERSION_KEY: &str = "tapeworks.checkpoint";
const VERSION: &str = "1";

/// A model, its optimisers and plain values such as the step, a random stream or a [`Plateau`](crate::schedule::Plateau).
///
/// ```
/// use ops_nn::{Adam, Checkpoint, Linear};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// let model = Linear::new(4, 2, &mut tensor_core::RandomStream::new(0))?;
/// let mut optimizer = Adam::new(&model, 1e-3);
/// Checkpoint::of(&model).with_optimizer(&optimizer)?.with_value("step", &100)?.save(&path)?;
///
/// let checkpoint = Checkpoint::read(&path)?;
/// let step: usize = checkpoint.value("step")?;
/// checkpoint.restore(&model, &mut [&mut optimizer])?;
/// assert_eq!(step, 100);
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoint {
    pub(super) weights: Weights,
    optimizers: Vec<OptimizerState>,
    values: BTreeMap<String, String>,
}

impl Checkpoint {
    /// The params and buffers that `module`, which may be a tuple of modules, has now.
    pub fn of(module: impl Module) -> Self {
        let weights = Weights { origin: "checkpoint".to_owned(), ..Weights::of(module) };
        Self { weights, optimizers: Vec::new(), values: BTreeMap::new() }
    }

    /// Adds the state of an optimiser. There may be up to 255.
    pub fn with_optimizer(mut self, optimizer: &dyn Resumable) -> Result<Self> {
        ensure!(self.optimizers.len() < u8::MAX.into(), Limit, "checkpoint: it holds at most 255 optimisers");
        self.optimizers.push(optimizer.state()?);
        Ok(self)
    }

    /// Adds a value. One that could not be read back, such as an infinite float, is an error now and not at the restart.
    /// Within an `Option`, though, JSON turns such a float into `None`.
    pub fn with_value<T: Serialize + DeserializeOwned>(mut self, key: &str, value: &T) -> Result<Self> {
        let text = serde_json::to_string(value).and_then(|text| serde_json::from_str::<T>(&text).map(|_| text));
        let text = text.map_err(|error| {
            Error::new(ErrorKind::Argument, format!("checkpoint: JSON cannot hold the value `{key}`: {error}"))
        })?;
        self.values.insert(key.to_owned(), text);
        Ok(self)
    }

    /// Writes the file atomically: a run that is killed meanwhile leaves the earlier checkpoint whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        safetensors::write(path, &self.contents())
    }

    pub(crate) fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        let optimizers = self.optimizers.iter().enumerate().map(|(index, state)| (format!("optimizer.{index}"), state));
        for (prefix, tensors) in optimizers.chain([("model".to_owned(), &self.weights.tensors)]) {
            contents.tensors.extend(tensors.iter().map(|(name, tensor)| (format!("{prefix}.{name}"), tensor.clone())));
        }
        contents.metadata.extend(self.values.iter().map(|(key, text)| (format!("value.{key}"), text.clone())));
        contents.metadata.insert(VERSION_KEY.to_owned(), VERSION.to_owned());
        contents.metadata.insert("optimizers".to_owned(), self.optimizers.len().to_string());
        contents
    }

    /// Reads a file that [`Checkpoint::save`] wrote.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_contents(safetensors::read(&path)?, path.as_ref().display().to_string())
    }

    /// A saved value.
    pub fn value<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let origin = &self.weights.origin;
        let Some(text) = self.values.get(key) else {
            bail!(
                Argument,
                "{origin}: there is no value `{key}`, only {}",
                Abridged(format_args!("{:?}", self.values.keys()))
            )
        };
        serde_json::from_str(text).or_else(|error| bail!(Format, "{origin}: the value `{key}`: {}", Abridged(error)))
    }

    /// Whether a value was saved under `key`, which a checkpoint from an earlier form of your program may lack.
    pub fn has_value(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// The model alone, for a partial or a renamed load.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// Sets the model, strictly, and the optimisers, in the order in which they were added. An error changes nothing.
    ///
    /// It consumes the checkpoint, so that its tensors become the model's without a second copy staying alive.
    pub fn restore(self, module: impl Module, optimizers: &mut [&mut dyn Resumable]) -> Result<()> {
        let (origin, saved, given) = (&self.weights.origin, self.optimizers.len(), optimizers.len());
        ensure!(
            saved == given,
            Argument,
            "{origin}: it holds {saved} optimisers, got {given}; `weights` gives the model alone"
        );
        let assignments = self.weights.assign_all(&module)?;
        let before = optimizers.iter().map(|optimizer| optimizer.state()).collect::<Result<Vec<_>>>()?;
        for (index, state) in self.optimizers.iter().enumerate() {
            if let Err(error) = optimizers[index].set_state(state) {
                optimizers[..index].iter_mut().zip(&before).try_for_each(|(earlier, old)| earlier.set_state(old))?;
                return Err(error.context(origin));
            }
        }
        assignments.apply()
    }

    pub(super) fn is_in(contents: &Contents) -> bool {
        contents.metadata.contains_key(VERSION_KEY)
    }

    pub(crate) fn from_contents(contents: Contents, origin: String) -> Result<Self> {
        let weights = Weights { tensors: BTreeMap::new(), origin: origin.clone() };
        Self { weights, optimizers: Vec::new(), values: BTreeMap::new() }.filled(contents).context(origin)
    }

    fn filled(mut self, Contents { tensors, metadata }: Contents) -> Result<Self> {
        let Some(version) = metadata.get(VERSION_KEY) else {
            bail!(Format, "this is not a Tapeworks checkpoint; if it holds a model's weights, `Weights::read` reads it")
        };
        ensure!(
            version == VERSION,
            Format,
            "the checkpoint has format version {}, and this release of Tapeworks reads {VERSION}",
            Abridged(version)
        );
        let count = metadata.get("optimizers").and_then(|count| count.parse::<u8>().ok());
        let Some(count) = count else { bail!(Format, "the checkpoint does not say how many optimisers it holds") };
        self.optimizers.resize(count.into(), OptimizerState::new());
        for (name, tensor) in tensors {
            let place = match name.split_once('.') {
                Some(("model", inner)) => Some((&mut self.weights.tensors, inner)),
                Some(("optimizer", rest)) => rest.split_once('.').and_then(|(digits, inner)| {
                    // With `0` and `00`, two tensors could claim one place.
                    let index = digits.parse().ok().filter(|index: &usize| index.to_string() == digits)?;
                    Some((self.optimizers.get_mut(index)?, inner))
                }),
                _ => None,
            };
            let Some((owner, inner)) = place else {
                bail!(Format, "the tensor {} belongs neither to the model nor to an optimiser", Quoted(&name))
            };
            owner.insert(inner.to_owned(), tensor);
        }
        let values =
            metadata.into_iter().filter_map(|(key, text)| Some((key.strip_prefix("value.")?.to_owned(), text)));
        Ok(Self { values: values.collect(), ..self })
    }
}
