//! A model's params and buffers under PyTorch's names.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use autograd::{Module, Param};
use tensor_core::files::safetensors::Contents;
use tensor_core::{Context, Error, ErrorKind, Result, Tensor, bail, ensure, located};

use super::divergence::write_unless_diverged;
use super::{checksum, unread};
use crate::training::listing::Listing;

/// Named params and buffers: PyTorch's `state_dict`. A saved file loads there with `strict=True`, and the reverse.
///
/// ```
/// use ops_nn::{Linear, Weights};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let random = &mut tensor_core::RandomStream::new(0);
/// Weights::of(Linear::new(4, 2, random)?).save(&path)?;
/// Weights::open(&path)?.load_into(&Linear::new(4, 2, random)?)?;
/// assert!(Weights::open(&path)?.load_into(&Linear::new(4, 3, random)?).is_err());
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Weights {
    pub(super) tensors: BTreeMap<String, Tensor>,
    /// Where they came from, for errors.
    pub(super) origin: String,
    /// A name that the module gave to two params, so that one of them is lost here.
    pub(super) clash: Option<String>,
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

/// New values that are known to fit their params. Those that are still in a file are yet to be converted.
pub(super) struct Assignments(BTreeMap<Param, Tensor>);

#[located]
impl Weights {
    pub(super) fn new(tensors: BTreeMap<String, Tensor>, origin: String) -> Self {
        Self { tensors, origin, clash: None }
    }

    /// The values that `module` has now. They share its storage until it is next updated.
    pub fn of(module: impl Module) -> Self {
        let params = module.named_params();
        Self { clash: find_clash(&params), ..params.into_iter().map(|(name, param)| (name, param.value())).collect() }
    }

    /// Opens a safetensors file, or the `.json` index of several, and leaves the tensors there. Of a
    /// [`Checkpoint`](crate::Checkpoint), it takes the model.
    ///
    /// Loading then copies the file into the params a mebibyte at a time, so the weights are never held twice. Until
    /// then, the [tensors](Weights::tensors) are placeholders with the stored dtypes. Views of them load too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::new(unread::weights(path.as_ref())?, path.as_ref().display().to_string()))
    }

    /// Like [`Weights::open`], but it reads all tensors into memory, with halves as `f32`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let mut weights = Self::open(path)?;
        weights
            .tensors
            .values_mut()
            .try_for_each(|tensor| unread::read(tensor)?.widened().map(|read| *tensor = read))?;
        Ok(weights)
    }

    /// Writes a safetensors file with a checksum, atomically.
    ///
    /// A diverged model does not replace a good one: it is an error if a tensor has more NaNs or infinities than in the
    /// earlier file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.ensure_distinct_names().context(path.display())?;
        // Hugging Face's loaders ask for this note that the layouts are PyTorch's.
        let metadata = [("format".to_owned(), "pt".to_owned())].into();
        let tensors = self.tensors.iter().map(|(name, tensor)| Ok((name.clone(), unread::read(tensor)?)));
        write_unless_diverged(
            path,
            &checksum::seal(Contents { tensors: tensors.collect::<Result<_>>()?, metadata }, |_| false)?,
        )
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
        Ok(Self { tensors, origin, clash: self.clash })
    }

    /// Sets every param and buffer of `module`. Floats are converted to each param's dtype, and a tied param needs only
    /// one of its names. As in PyTorch, a batch norm's `num_batches_tracked` may be absent.
    ///
    /// If any name is missing, unexpected or misshapen, or a value does not fit its dtype, nothing changes. The error lists
    /// the first few names, and its [`Mismatch`] has them all. Only a file or a memory that fails midway can leave a part loaded.
    pub fn load_into(&self, module: impl Module) -> Result<()> {
        self.assign_all(&module)?.apply()
    }

    /// Sets what fits, and tells what did not. If nothing fits, that is an error.
    pub fn load_partly_into(&self, module: impl Module) -> Result<Mismatch> {
        let (assignments, mismatch) = self.assign(&module).context(&self.origin)?;
        if assignments.0.is_empty() {
            let advice = "nothing was loaded; if the names differ by a prefix, `rename` them first";
            return Err(Error::new(ErrorKind::Format, mismatch).context(advice).context(&self.origin));
        }
        assignments.apply().map(|()| mismatch)
    }

    pub(super) fn ensure_distinct_names(&self) -> Result<()> {
        refuse_clash(self.clash.as_deref())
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
        refuse_clash(find_clash(&params).as_deref())?;
        self.ensure_distinct_names()?;
        for (name, param) in &params {
            let (Some(new), old) = (self.tensors.get(name), param.value()) else { continue };
            if new.shape() != old.shape() || new.dtype().is_float() != old.dtype().is_float() {
                let reason = format!("{} {} for {} {}", new.dtype(), new.shape(), old.dtype(), old.shape());
                mismatch.misshapen.push((name.clone(), reason));
                continue;
            }
            let new = prepare(new, &old).context(name)?;
            match values.entry(param.clone()) {
                Entry::Vacant(entry) => _ = entry.insert(new),
                Entry::Occupied(entry) if are_equal([entry.get(), &new], &old)? => {}
                Entry::Occupied(_) => {
                    mismatch.misshapen.push((name.clone(), "tied to a param that has other values".to_owned()));
                }
            }
        }
        let is_missing = |(name, param): &&(String, Param)| {
            let is_counter = param.is_buffer() && name.rsplit('.').next() == Some("num_batches_tracked");
            !self.tensors.contains_key(name) && !values.contains_key(param) && !is_counter
        };
        mismatch.missing = params.iter().filter(is_missing).map(|(name, _)| name.clone()).collect();
        let known: HashSet<&String> = params.iter().map(|(name, _)| name).collect();
        mismatch.unexpected = self.tensors.keys().filter(|name| !known.contains(name)).cloned().collect();
        Ok((Assignments(values), mismatch))
    }
}

/// Weights from anywhere else, such as an `.npz` archive or tensors that you have reshaped.
impl FromIterator<(String, Tensor)> for Weights {
    fn from_iter<I: IntoIterator<Item = (String, Tensor)>>(tensors: I) -> Self {
        Self::new(tensors.into_iter().collect(), "weights".to_owned())
    }
}

impl Assignments {
    pub(super) fn apply(self) -> Result<()> {
        self.0.into_iter().try_for_each(|(param, value)| {
            if !unread::is_unread(&value) {
                return param.set(value);
            }
            let mut writer = param.write()?;
            unread::for_each_part(&value, |first, part| writer.assign_flat(first, &convert(&part, &writer)?))
        })
    }
}

fn convert(new: &Tensor, old: &Tensor) -> Result<Tensor> {
    new.to_dtype_in_range(old.dtype())?.to_device(old.device())
}

/// Does all that can fail in making `new` the value of a param, short of keeping what is in a file.
fn prepare(new: &Tensor, old: &Tensor) -> Result<Tensor> {
    if !unread::is_unread(new) {
        return convert(new, old)?.compact();
    }
    if new.dtype() != old.dtype() && new.dtype().size() >= old.dtype().size() {
        unread::for_each_part(new, |_, part| part.to_dtype_in_range(old.dtype()).map(drop))?;
    }
    Ok(new.clone())
}

/// The first name that two different params have.
fn find_clash(params: &[(String, Param)]) -> Option<String> {
    let mut owners = HashMap::new();
    params.iter().find(|(name, param)| *owners.entry(name).or_insert(param) != param).map(|(name, _)| name.clone())
}

fn refuse_clash(clash: Option<&str>) -> Result<()> {
    let Some(name) = clash else { return Ok(()) };
    bail!(
        Argument,
        "the module has two params named `{name}`, and a file holds one value for a name; rename one of them"
    )
}

/// Whether both would give the param that is `like` the same values, where a NaN matches a NaN.
fn are_equal([first, second]: [&Tensor; 2], like: &Tensor) -> Result<bool> {
    let (whole, mut are_equal) = (unread::read(first)?.reshape([first.len()])?, true);
    unread::for_each_part(second, |start, part| {
        let (a, b) = (convert(&whole.narrow(0, start..start + part.len())?, like)?, convert(&part, like)?);
        are_equal &= (a.equal(&b)? | (a.is_nan()? & b.is_nan()?)?)?.all()?.item::<bool>()?;
        Ok(())
    })?;
    Ok(are_equal)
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
        lists.try_for_each(|(label, names)| write!(f, "\n  {label}:{}", Listing(names)))
    }
}

impl std::error::Error for Mismatch {}
