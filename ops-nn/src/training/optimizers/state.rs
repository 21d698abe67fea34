//! What an optimiser has learnt, as named tensors.

use std::collections::BTreeMap;

use autograd::Param;
use tensor_core::{Result, Tensor, bail, ensure};

use crate::training::listing::Listing;

/// What an optimiser has learnt, as named tensors. Each name starts with the kind of optimiser, as in `adam.rate` and `adam.fc.weight.mean`.
pub type OptimizerState = BTreeMap<String, Tensor>;

/// Something whose progress a checkpoint can save.
pub trait Resumable {
    /// The state now. It shares its storage, so keeping it makes the next step copy.
    fn state(&self) -> Result<OptimizerState>;

    /// Takes over a state that one of the same kind, params and options gave. An error changes nothing.
    fn set_state(&mut self, state: &OptimizerState) -> Result<()>;

    /// The params that it has updated, and the buffers of the modules that it was given, under distinct names.
    ///
    /// A checkpoint saves and restores those that its module lacks. The default lists none.
    fn trained_params(&self) -> Vec<(String, Param)> {
        Vec::new()
    }
}

/// Takes the entries of an [`OptimizerState`] one by one, so that any that nobody asked for show at the end.
pub(super) struct Reader(OptimizerState);

impl Reader {
    /// Checks that the state is of this kind.
    pub(super) fn new(kind: &str, state: &OptimizerState) -> Result<Self> {
        let mut kinds = state.keys().filter_map(|name| name.split('.').next());
        if let Some(other) = kinds.find(|&other| other != kind) {
            bail!(Format, "the state is that of `{other}`; restore it into an optimiser of that kind")
        }
        Ok(Self(state.clone()))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn take(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let Some(tensor) = self.0.remove(name) else { bail!(Format, "the state lacks `{name}`") };
        let got = tensor.shape();
        ensure!(got[..] == *shape, Shape, "`{name}` must have the shape {shape:?}, got {got}");
        Ok(tensor)
    }

    /// Checks that the option `name` was saved as `own`. Without an entry it counts as `default`.
    pub(super) fn ensure_option(&mut self, name: &str, own: f64, default: f64) -> Result<()> {
        let saved = if self.has(name) { self.take(name, &[])?.item()? } else { default };
        ensure!(
            saved == own || (saved.is_nan() && own.is_nan()),
            Argument,
            "the state was saved with `{name}` at {saved:?}, and this optimiser has {own:?}. Build it with the saved \
             options; to change one on purpose, set it after the restore"
        );
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        let names: Vec<_> = self.0.into_keys().collect();
        ensure!(names.is_empty(), Format, "the state has entries that were not expected:{}", Listing(&names));
        Ok(())
    }
}
