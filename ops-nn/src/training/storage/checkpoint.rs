//! All that a run needs to go on, in one safetensors file.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use autograd::{Module, Param, ParamId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tensor_core::files::Abridged;
use tensor_core::files::safetensors::Contents;
use tensor_core::{Context, Error, ErrorKind, Result, bail, ensure, located};

use super::divergence::write_unless_diverged;
use super::format::{self, Progress, SavedOptimizer};
use super::json::to_json;
use super::unread;
use super::weights::{Assignments, Weights};
use crate::training::listing::Listing;
use crate::training::optimizers::{OptimizerState, Resumable};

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
    weights: Weights,
    /// The params behind `weights`, unless those were read from a file.
    model_params: HashSet<ParamId>,
    progress: Progress,
}

#[located]
impl Checkpoint {
    /// The params and buffers that `module`, which may be a tuple of modules, has now.
    pub fn of(module: impl Module) -> Self {
        let weights = Weights { origin: "checkpoint".to_owned(), ..Weights::of(&module) };
        Self { weights, model_params: identities(&module), progress: Progress::default() }
    }

    /// Adds the state of an optimiser. There may be up to 255.
    ///
    /// What the optimiser has trained outside the checkpoint's module, such as an adaptive loss, is saved with it.
    pub fn with_optimizer(mut self, optimizer: &dyn Resumable) -> Result<Self> {
        ensure!(self.progress.optimizers.len() < u8::MAX.into(), Limit, "checkpoint: it holds at most 255 optimisers");
        let trained = Weights::of(trained_outside(optimizer, &self.model_params)).tensors;
        self.progress.optimizers.push(SavedOptimizer { state: optimizer.state()?, trained });
        Ok(self)
    }

    /// Adds a value. One that could not be read back, such as an infinite float, is an error now and not at the restart.
    pub fn with_value<T: Serialize + DeserializeOwned>(mut self, key: &str, value: &T) -> Result<Self> {
        let text = to_json(value).map_err(|error| {
            Error::new(ErrorKind::Argument, format!("checkpoint: JSON cannot hold the value `{key}`: {error}"))
        })?;
        self.progress.values.insert(key.to_owned(), text);
        Ok(self)
    }

    /// Writes the file atomically: a run that is killed meanwhile leaves the earlier checkpoint whole.
    ///
    /// So does one that has diverged. It is an error if a tensor has more NaNs or infinities than in the earlier file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_unless_diverged(path, &self.contents().context(path.display())?)
    }

    pub(crate) fn contents(&self) -> Result<Contents> {
        self.weights.ensure_distinct_names()?;
        format::encode(&self.weights.tensors, &self.progress)
    }

    /// Reads a file that [`Checkpoint::save`] wrote, and checks its checksum.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let mut contents = unread::contents(path.as_ref())?;
        contents.tensors.values_mut().try_for_each(|tensor| unread::read(tensor).map(|read| *tensor = read))?;
        Self::from_contents(contents, path.as_ref().display().to_string())
    }

    pub(crate) fn from_contents(contents: Contents, origin: String) -> Result<Self> {
        let (tensors, progress) = format::decode(contents).context(&origin)?;
        Ok(Self { weights: Weights::new(tensors, origin), model_params: HashSet::new(), progress })
    }

    /// A saved value.
    pub fn value<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        let (origin, values) = (&self.weights.origin, &self.progress.values);
        let Some(text) = values.get(key) else {
            let keys: Vec<String> = values.keys().cloned().collect();
            bail!(Argument, "{origin}: there is no value `{key}` among the {} saved{}", keys.len(), Listing(&keys))
        };
        serde_json::from_str(text).or_else(|error| bail!(Format, "{origin}: the value `{key}`: {}", Abridged(error)))
    }

    /// Whether a value was saved under `key`, which a checkpoint from an earlier form of your program may lack.
    pub fn has_value(&self, key: &str) -> bool {
        self.progress.values.contains_key(key)
    }

    /// The model alone, for a partial or a renamed load.
    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// The state alone of the optimiser that was added at `index`, for [`Resumable::set_state`].
    pub fn optimizer_state(&self, index: usize) -> Result<&OptimizerState> {
        let (origin, saved) = (&self.weights.origin, &self.progress.optimizers);
        ensure!(index < saved.len(), Index, "{origin}: it holds {} optimisers, got the index {index}", saved.len());
        Ok(&saved[index].state)
    }

    /// Sets the model, strictly, and the optimisers, in the order in which they were added, with all that they have
    /// trained. Each must be of the saved kind and have the saved options. An error changes nothing.
    ///
    /// It consumes the checkpoint, so that its tensors become the model's without a second copy staying alive.
    pub fn restore(self, module: impl Module, optimizers: &mut [&mut dyn Resumable]) -> Result<()> {
        let (origin, saved, given) = (&self.weights.origin, self.progress.optimizers.len(), optimizers.len());
        ensure!(
            saved == given,
            Argument,
            "{origin}: it holds {saved} optimisers, got {given}; `weights` gives the model alone"
        );
        let (mut assignments, model_params) = (vec![self.weights.assign_all(&module)?], identities(&module));
        let before = optimizers.iter().map(|optimizer| optimizer.state()).collect::<Result<Vec<_>>>()?;
        for (index, saved) in self.progress.optimizers.iter().enumerate() {
            // Only with its state does an optimiser know which params it has trained.
            let outcome = optimizers[index]
                .set_state(&saved.state)
                .context(origin)
                .and_then(|()| assign_trained(saved, trained_outside(optimizers[index], &model_params), origin));
            match outcome {
                Ok(trained) => assignments.push(trained),
                Err(error) => {
                    optimizers[..=index]
                        .iter_mut()
                        .zip(&before)
                        .try_for_each(|(changed, old)| changed.set_state(old))?;
                    return Err(error);
                }
            }
        }
        assignments.into_iter().try_for_each(Assignments::apply)
    }
}

fn identities(module: &dyn Module) -> HashSet<ParamId> {
    module.named_params().iter().map(|(_, param)| param.id()).collect()
}

fn trained_outside(optimizer: &dyn Resumable, model_params: &HashSet<ParamId>) -> BTreeMap<String, Param> {
    optimizer.trained_params().into_iter().filter(|(_, param)| !model_params.contains(&param.id())).collect()
}

/// The saved values of an optimiser's `params` outside the model. Only a buffer may be without one.
fn assign_trained(saved: &SavedOptimizer, mut params: BTreeMap<String, Param>, origin: &str) -> Result<Assignments> {
    let lost =
        params.extract_if(.., |name, _| !saved.trained.contains_key(name)).filter(|(_, param)| !param.is_buffer());
    let lost: Vec<String> = lost.map(|(name, param)| format!("{name} (made at {})", param.origin())).collect();
    ensure!(
        lost.is_empty(),
        Format,
        "{origin}: an optimiser has trained params that are neither in the given module nor saved beside it. To go on \
         without their values, load `weights()` and `optimizer_state(index)` yourself. They are:{}",
        Listing(&lost)
    );
    let mut tensors = saved.trained.clone();
    tensors.retain(|name, _| params.contains_key(name));
    Weights::new(tensors, origin.to_owned()).assign_all(&params)
}
