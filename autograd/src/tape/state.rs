//! How layers reach params and buffers: through the tape, so that a recomputation can see what the first run saw.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use tensor_core::{Result, StorageId, Tensor, bail, call, ensure, located};

use super::{Signature, Tape};
use crate::recompute::Constants;
use crate::{Param, ParamId, Var, WeakParam};

/// A param as one call saw it.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub param: Param,
    pub value: Tensor,
    pub wants_gradient: bool,
}

/// The values that the first run read, for its replay. A buffer may be updated between reads, so each has a queue, whose last
/// value is repeated.
pub(crate) struct Snapshot(HashMap<ParamId, VecDeque<Read>>);

impl FromIterator<Read> for Snapshot {
    fn from_iter<I: IntoIterator<Item = Read>>(reads: I) -> Self {
        let mut queues = HashMap::<_, VecDeque<_>>::new();
        for read in reads {
            queues.entry(read.param.id()).or_default().push_back(read);
        }
        Self(queues)
    }
}

impl Snapshot {
    fn next(&mut self, param: &Param) -> Option<Read> {
        let queue = self.0.get_mut(&param.id())?;
        if queue.len() > 1 { queue.pop_front() } else { queue.front().cloned() }
    }
}

#[derive(Default)]
pub(crate) struct State {
    /// Present while a call that may be replayed runs. It keeps every read.
    log: RefCell<Option<Vec<Read>>>,
    /// Present during a replay, and shared with the captures within it.
    pub snapshot: Option<Rc<RefCell<Snapshot>>>,
    pub constants: Constants,
    /// The params that a recording tape has read, whose memory is not the tape's.
    params: RefCell<HashMap<ParamId, WeakParam>>,
}

impl State {
    /// Runs `work`, and gives its reads. A log that was being kept is given up, since its call will not be replayed.
    pub(crate) fn log_during<R>(&self, work: impl FnOnce() -> R) -> (R, Vec<Read>) {
        self.log.replace(Some(Vec::new()));
        (work(), self.log.take().unwrap_or_default())
    }

    pub(crate) fn log(&self, reads: &[Read]) {
        if let Some(log) = &mut *self.log.borrow_mut() {
            log.extend_from_slice(reads);
        }
    }

    /// The bytes of the gradients of the params that have been read so far.
    pub(crate) fn gradient_bytes(&self) -> usize {
        let params = self.params.borrow();
        let trainable = params.values().filter_map(WeakParam::upgrade).filter(Param::is_trainable);
        trainable.filter_map(|param| Some(Signature::of(&param.try_value().ok()?).bytes())).sum()
    }

    pub(crate) fn note_param(&self, param: &Param) {
        let mut params = self.params.borrow_mut();
        // A tape may outlive any number of params.
        if params.len() == params.capacity() && !params.contains_key(&param.id()) {
            params.retain(|_, param| param.upgrade().is_some());
            let alive = params.len();
            params.reserve(alive);
        }
        params.entry(param.id()).or_insert_with(|| param.downgrade());
    }

    /// The storages of the params' current values. An old value that only the tape keeps alive counts as the tape's.
    pub(super) fn storages_of_params(&self) -> HashSet<StorageId> {
        let params = self.params.borrow();
        params.values().filter_map(|param| Some(param.upgrade()?.try_value().ok()?.storage_id())).collect()
    }
}

#[located]
impl Tape {
    /// A param's value as a `Var`, which wants a gradient unless the param is frozen or a buffer. All uses of one param
    /// on a tape are the same leaf, so a gradient by this `Var` includes the layers that read the param themselves.
    pub fn param(&self, param: &Param) -> Result<Var<'_>> {
        let Read { param, value, wants_gradient } = self.read_entry(param)?;
        let edge = if wants_gradient { self.param_edge(&param, &value) } else { None };
        Ok(Var::new(self, value, edge))
    }

    /// The value of a buffer or a param, as a constant. Unlike [`Param::value`], this is replayed.
    pub fn read(&self, param: &Param) -> Result<Tensor> {
        Ok(self.read_entry(param)?.value)
    }

    /// Sets a buffer, such as a running mean. Unlike [`Param::set`], this is skipped in a replay, so it happens once.
    pub fn update(&self, buffer: &Param, value: Tensor) -> Result<()> {
        let is_skipped = self.state.snapshot.is_some() || (self.tracer.is_rehearsing() && !value.is_placeholder());
        if is_skipped { Ok(()) } else { buffer.replace(value) }
    }

    fn read_entry(&self, param: &Param) -> Result<Read> {
        let read = match self.state.snapshot.as_ref().map(|snapshot| snapshot.borrow_mut().next(param)) {
            None => Read { param: param.clone(), value: param.try_value()?, wants_gradient: param.is_trainable() },
            Some(Some(read)) => read,
            Some(None) => bail!(
                Tape,
                "the recomputation read the param made at {}, which the first run did not; it must do the same work \
                 each time, and reach all state through the tape",
                param.origin()
            ),
        };
        call::set_last_name(param.name());
        ensure!(
            !read.value.is_placeholder(),
            Argument,
            "the param made at {} has no values yet; load weights into it, or initialise it",
            param.origin()
        );
        if self.is_recording() {
            self.state.note_param(param);
        }
        self.state.log(std::slice::from_ref(&read));
        Ok(read)
    }
}
