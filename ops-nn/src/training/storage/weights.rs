//! A model's params and buffers under PyTorch's names.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

use autograd::{Module, Param};
use tensor_core::files::safetensors::{self, Contents};
use tensor_core::{Context, Error, ErrorKind, Result, Tensor, ensure};

use super::Checkpoint;

/// Named params and buffers: PyTorch's `state_dict`. A saved file loads there with `strict=True`, and the reverse.
///
/// ```
/// use ops_nn::{Linear, Weights};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let random = &mut tensor_core::RandomStream::new(0);
/// Weights::of(Linear::new(4, 2, random)?).save(&path)?;
/// Weights::read(&path)?.load_into(&Linear::new(4, 2, random)?)?;
/// assert!(Weights::read(&path)?.load_into(&Linear::new(4, 3, random)?).is_err());
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Weights {
    pub(super) tensors: BTreeMap<String, Tensor>,
    /// Where they came from, for errors.
    pub(super) origin: String,
}

/// The names in which [`Weights`] and a module differ. A strict load's error can be downcast to this.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The module has these, and the weights do not.
    pub missing: Vec<String>,
    /// The weights have these, and the module does not.
    pub unexpected: Vec<String>,
    /// Both have these, but they do not fit. Each comes with the reason.
    pub misshapen: Vec<(String, String)>,
}

/// New values that are known to fit their params.
pub(super) struct Assignments(BTreeMap<Param, Tensor>);

impl Weights {
    /// The values that `module` has now. They share its storage until it is next updated.
    pub fn of(module: impl Module) -> Self {
        Self::from_iter(module.named_params().into_iter().map(|(name, param)| (name, param.value())))
    }

    /// Reads a safetensors file. Of a [`Checkpoint`], it takes the model.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (contents, origin) = (safetensors::read(&path)?, path.as_ref().display().to_string());
        if Checkpoint::is_in(&contents) {
            return Ok(Checkpoint::from_contents(contents, origin)?.weights);
        }
        Ok(Self { tensors: contents.tensors, origin })
    }

    /// Writes a safetensors file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        // Hugging Face's loaders ask for this note that the layouts are PyTorch's.
        let metadata = [("format".to_owned(), "pt".to_owned())].into();
        safetensors::write(path, &Contents { tensors: self.tensors.clone(), metadata })
    }

    /// The tensors, by name.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// Gives each tensor a new name, or drops it for `None`. Two may not get the same.
    pub fn rename(self, mut new_name: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let (mut tensors, origin) = (BTreeMap::new(), self.origin);
        for (old, tensor) in self.tensors {
            let Some(new) = new_name(&old) else { continue };
            ensure!(!tensors.contains_key(&new), Argument, "{origin}: `{old}` is not the only one renamed to `{new}`");
            tensors.insert(new, tensor);
        }
        Ok(Self { tensors, origin })
    }

    /// Sets every param and buffer of `module`. Floats are converted to each param's dtype, and a tied param needs only
    /// one of its names.
    ///
    /// If any name is missing, unexpected or misshapen, the error lists them all and nothing changes.
    pub fn load_into(&self, module: impl Module) -> Result<()> {
        self.assign_all(&module)?.apply()
    }

    /// Sets what fits, and tells what did not.
    pub fn load_partly_into(&self, module: impl Module) -> Result<Mismatch> {
        let (assignments, mismatch) = self.assign(&module).context(&self.origin)?;
        assignments.apply().map(|()| mismatch)
    }

    pub(super) fn assign_all(&self, module: &dyn Module) -> Result<Assignments> {
        let (assignments, mismatch) = self.assign(module).context(&self.origin)?;
        if mismatch.is_empty() {
            return Ok(assignments);
        }
        Err(Error::new(ErrorKind::Format, mismatch).context(&self.origin))
    }

    fn assign(&self, module: &dyn Module) -> Result<(Assignments, Mismatch)> {
        let (params, mut values, mut mismatch) = (module.named_params(), BTreeMap::new(), Mismatch::default());
        let mut known = HashMap::new();
        for (name, param) in &params {
            // Both would get the one value that was saved.
            ensure!(*known.entry(name).or_insert(param) == param, Argument, "the module has two params named `{name}`");
            let (Some(new), old) = (self.tensors.get(name), param.value()) else { continue };
            if new.shape() != old.shape() || new.dtype().is_float() != old.dtype().is_float() {
                let reason = format!("{} {} for {} {}", new.dtype(), new.shape(), old.dtype(), old.shape());
                mismatch.misshapen.push((name.clone(), reason));
                continue;
            }
            let new = new.to_dtype(old.dtype()).context(name)?.to_device(old.device())?.compact()?;
            match values.entry(param.clone()) {
                Entry::Vacant(entry) => _ = entry.insert(new),
                Entry::Occupied(entry) if are_equal(entry.get(), &new)? => {}
                Entry::Occupied(_) => {
                    mismatch.misshapen.push((name.clone(), "tied to a param that has other values".to_owned()));
                }
            }
        }
        let is_missing =
            |(name, param): &&(String, Param)| !self.tensors.contains_key(name) && !values.contains_key(param);
        mismatch.missing = params.iter().filter(is_missing).map(|(name, _)| name.clone()).collect();
        mismatch.unexpected = self.tensors.keys().filter(|name| !known.contains_key(name)).cloned().collect();
        Ok((Assignments(values), mismatch))
    }
}

/// Weights from anywhere else, such as an `.npz` archive or tensors that you have reshaped.
impl FromIterator<(String, Tensor)> for Weights {
    fn from_iter<I: IntoIterator<Item = (String, Tensor)>>(tensors: I) -> Self {
        Self { tensors: tensors.into_iter().collect(), origin: "weights".to_owned() }
    }
}

impl Assignments {
    pub(super) fn apply(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(param, value)| param.set(value))
    }
}

/// Equality under which a NaN matches a NaN.
fn are_equal(a: &Tensor, b: &Tensor) -> Result<bool> {
    (a.equal(b)? | (a.not_equal(a)? & b.not_equal(b)?)?)?.all()?.item()
}

impl Mismatch {
    /// Whether everything fitted.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_empty() { "the weights fit the model" } else { "the weights do not fit the model" })?;
        let misshapen = self.misshapen.iter().map(|(name, reason)| format!("{name} ({reason})")).collect();
        let lists = [("missing", &self.missing), ("unexpected", &self.unexpected), ("misshapen", &misshapen)];
        let mut lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
        lists.try_for_each(|(label, names)| write!(f, "; {label}: {}", names.join(", ").replace(char::is_control, " ")))
    }
}

impl std::error::Error for Mismatch {}
