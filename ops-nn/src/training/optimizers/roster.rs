//! The params that an optimiser was given, with the options and the state of each.

use std::collections::{BTreeMap, HashMap};

use autograd::{Forecast, Module, Param, ParamId, WeakParam};
use tensor_core::{Error, ErrorKind, Result, Tensor, ensure};

/// Options for some of an optimiser's params.
///
/// ```
/// use ops_nn::{AdamW, Linear, ParamGroup};
///
/// let random = &mut tensor_core::RandomStream::new(0);
/// let (trunk, head) = (Linear::new(8, 8, random)?, Linear::new(8, 2, random)?);
/// let optimizer = AdamW::new(&head, 1e-3)
///     .group(&trunk, ParamGroup::new().rate_factor(0.1))
///     .group(&head.bias, ParamGroup::new().weight_decay(0.0));
/// # Ok::<(), ops_nn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct ParamGroup {
    pub(super) rate_factor: f64,
    pub(super) weight_decay: Option<f64>,
}

impl Default for ParamGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl ParamGroup {
    /// The optimiser's own rate and weight decay.
    pub fn new() -> Self {
        Self { rate_factor: 1.0, weight_decay: None }
    }

    /// Multiplies the optimiser's rate by this, so that one schedule drives every group.
    pub fn rate_factor(self, rate_factor: f64) -> Self {
        Self { rate_factor, ..self }
    }

    /// Replaces the optimiser's weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }
}

/// A param, or a buffer, which is never updated and is only listed for checkpoints.
#[derive(Debug)]
pub(super) struct Member {
    pub param: WeakParam,
    /// Its name in a saved state, which no other member has.
    pub name: String,
    pub group: ParamGroup,
    /// The updates that it has had.
    pub steps: u64,
    /// Empty until its first update.
    pub moments: Vec<Tensor>,
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    pub members: BTreeMap<ParamId, Member>,
    pub forecast: Forecast,
    /// The members' names, each with the last number that a later namesake got.
    names: HashMap<String, usize>,
}

impl Roster {
    pub(super) fn add(&mut self, module: &dyn Module, group: ParamGroup) {
        for (name, param) in module.named_params() {
            // The prefix keeps buffers out of the numbering of params that share a name.
            let name = if param.is_buffer() { format!("buffer.{name}") } else { name };
            let enrol = || {
                let mut unique = name.clone();
                while self.names.contains_key(&unique) {
                    let repeats = self.names.entry(name.clone()).or_default();
                    *repeats += 1;
                    unique = format!("{name}#{repeats}");
                }
                self.names.insert(unique.clone(), 1);
                self.forecast.add_param(&param);
                Member { param: param.downgrade(), name: unique, group, steps: 0, moments: Vec::new() }
            };
            self.members.entry(param.id()).or_insert_with(enrol).group = group;
        }
    }

    pub(super) fn drop_dead(&mut self) {
        self.members.retain(|_, member| member.param.upgrade().is_some());
        if self.members.len() < self.names.len() {
            self.names = self.members.values().map(|member| (member.name.clone(), 1)).collect();
        }
    }

    pub(super) fn member(&mut self, param: &Param) -> Result<&mut Member> {
        self.members.get_mut(&param.id()).filter(|_| !param.is_buffer()).ok_or_else(|| unknown_param(param))
    }

    /// See [`Resumable::trained_params`](super::Resumable::trained_params).
    pub(super) fn trained(&self) -> Vec<(String, Param)> {
        let entry = |member: &Member| {
            let param = member.param.upgrade().filter(|param| member.steps > 0 || param.is_buffer())?;
            Some((member.name.clone(), param))
        };
        self.members.values().filter_map(entry).collect()
    }
}

/// The error for a gradient whose param the optimiser was not given.
pub(super) fn unknown_param(param: &Param) -> Error {
    let message = format!(
        "there is a gradient for the param of shape {} made at {}, which this optimiser was not given. Add its module to \
         the optimiser, as in `Adam::new((&model, &loss), rate)`; or freeze it with `set_frozen(true)`; or pass a subset \
         of the gradients, from `split_off(&model)` or `backward_for(&model)`",
        param.value().shape(),
        param.origin()
    );
    Error::new(ErrorKind::Gradient, message)
}

pub(super) fn ensure_wide(param: &Param) -> Result<()> {
    let dtype = param.value().dtype();
    ensure!(
        !dtype.is_half(),
        DType,
        "the param made at {} is {dtype}, which would round most of a step away. Keep trained params in f32, with \
         `Tape::mixed_precision` for smaller activations; `set_frozen_dtype` converts only the frozen ones",
        param.origin()
    );
    Ok(())
}
