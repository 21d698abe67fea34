//! The tape: the one owner of a step's history, and the carrier of its context.

mod alarm;
mod graph;
mod modes;
mod report;
mod slots;
mod state;

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, slice};

use tensor_core::call::{self, Line};
use tensor_core::{DType, RandomStream, Result, Tensor, ensure, located};

use alarm::GrowthAlarm;
pub use graph::Leaf;
pub(crate) use graph::{Edge, Graph, Link, Node, NodeId, Role, Signature};
pub(crate) use modes::{Modes, with_setting};
pub use report::{Report, Retained};
pub(crate) use state::{Read, Snapshot, State};

use crate::budget::Membership;
use crate::tiles::Tracer;
use crate::{Param, Var};

/// The history of one step. Make it inside the training loop.
///
/// Every [`Var`] borrows its tape, so none outlives it. A branch that no `Var` leads to is freed at once, and
/// [`Var::backward`] or dropping the tape frees the rest. A tape stays on its thread: threads share the model, make
/// a tape each and add their [`Gradients`](crate::Gradients).
pub struct Tape {
    pub(crate) graph: Rc<RefCell<Graph>>,
    pub(crate) recording: Cell<bool>,
    pub(crate) modes: Cell<Modes>,
    pub(crate) random: RefCell<RandomStream>,
    pub(crate) state: State,
    pub(crate) alarm: GrowthAlarm,
    pub(crate) budget: Membership,
    pub(crate) tracer: Tracer,
    /// No other tape of this process has the same.
    pub(crate) id: u64,
    /// The line that made it.
    pub(crate) origin: Line,
}

impl Tape {
    /// A tape that records, is in training mode, and has random numbers that no other tape has.
    #[track_caller]
    pub fn new() -> Self {
        Self::with_stream(RandomStream::new(RandomState::new().hash_one(())))
    }

    /// Like [`Tape::new`], with random numbers that depend on `seed` and `step` alone, so that a run can be repeated
    /// and resumed.
    #[track_caller]
    pub fn seeded(seed: u64, step: usize) -> Self {
        Self::with_stream(RandomStream::new(seed).derive(step as u64))
    }

    /// A tape that records nothing and is in evaluation mode.
    #[track_caller]
    pub fn inference() -> Self {
        Self::new().recording(false).training(false)
    }

    /// Like [`Tape::new`], with the given random numbers.
    #[track_caller]
    pub fn with_stream(random: RandomStream) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            graph: Rc::default(),
            recording: true.into(),
            modes: Cell::default(),
            random: random.into(),
            state: State::default(),
            alarm: GrowthAlarm::default(),
            budget: Membership::default(),
            tracer: Tracer::default(),
            id: MADE.fetch_add(1, Ordering::Relaxed),
            origin: call::line(),
        }
    }

    /// A tape for work within one op of another tape, which has made the plans for a budget.
    pub(crate) fn inner(random: RandomStream, modes: Modes) -> Self {
        let mut tape = Self::with_stream(random);
        (tape.modes, tape.budget) = (modes.into(), Membership::Never);
        tape
    }

    /// Gives each thread or rank of one step random numbers of its own.
    #[must_use]
    pub fn shard(self, shard: usize) -> Self {
        self.random.replace_with(|random| random.derive(shard as u64));
        self
    }

    /// Sets whether ops are recorded. This is independent of the mode.
    #[must_use]
    pub fn recording(self, recording: bool) -> Self {
        self.recording.set(recording);
        self
    }

    /// Chooses training or evaluation mode, by which dropout and batch norm behave.
    #[must_use]
    pub fn training(mut self, training: bool) -> Self {
        self.modes.get_mut().is_training = training;
        self
    }

    /// Sets whether matrix products, convolutions and attention on `f32` give `bf16`, which halves what a step saves. It is
    /// off by default.
    ///
    /// Params, their gradients and the optimiser's state stay `f32`, and so do losses, sums and the norms' statistics.
    #[must_use]
    pub fn mixed_precision(mut self, is_mixed: bool) -> Self {
        self.modes.get_mut().is_mixed = is_mixed;
        self
    }

    /// Makes the first op that gives a NaN, forward or backward, fail with an error that names it. This reads every
    /// result once more, so it is for debugging.
    #[must_use]
    pub fn detect_nan(mut self) -> Self {
        self.modes.get_mut().detects_nan = true;
        self
    }

    /// Sets the size past which the tape warns, once. The default is 250,000 nodes or 4 GiB of saved tensors. The warning
    /// goes to the `tracing` subscriber, or to standard error if there is none.
    #[must_use]
    pub fn warn_above(self, nodes: usize, bytes: usize) -> Self {
        self.modes.update(|modes| Modes { most_nodes: nodes, most_bytes: bytes, ..modes });
        self
    }

    /// A leaf that wants a gradient. Only floats have one, so for other dtypes this is [`Tape::input`].
    #[located]
    pub fn watch(&self, value: Tensor) -> Var<'_> {
        let edge =
            self.leaf_edge(&value, |graph| graph.insert(Role::Watched(Leaf::fresh()), &[], slice::from_ref(&value)));
        Var::new(self, value, edge)
    }

    /// A leaf that wants no gradient.
    #[inline]
    #[located]
    pub fn input(&self, value: Tensor) -> Var<'_> {
        self.state.constants.add(&value);
        self.constant(value)
    }

    /// [`Tape::input`] for the engine, which has no caller to note.
    #[inline]
    pub(crate) fn constant(&self, value: Tensor) -> Var<'_> {
        Var::new(self, value, None)
    }

    /// Random numbers for one call of a layer. They are the same when that call is replayed.
    pub fn random(&self) -> RandomStream {
        self.random.borrow_mut().fork()
    }

    /// Whether an op would be recorded now.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.get() && !self.graph.borrow().has_ended
    }

    /// Whether this is training mode, and not evaluation mode.
    pub fn is_training(&self) -> bool {
        self.modes.get().is_training
    }

    /// Runs `work` without recording. What it computes is constant as far as gradients go.
    pub fn unrecorded<R>(&self, work: impl FnOnce() -> R) -> R {
        with_setting(&self.recording, false, work)
    }

    /// Runs `work` in training or in evaluation mode.
    pub fn with_training<R>(&self, training: bool, work: impl FnOnce() -> R) -> R {
        with_setting(&self.modes, Modes { is_training: training, ..self.modes.get() }, work)
    }

    /// Whether [mixed precision](Tape::mixed_precision) is on.
    pub fn is_mixed_precision(&self) -> bool {
        self.modes.get().is_mixed
    }

    /// Runs `work` with mixed precision on or off. Turn it off for products of coordinates, which need more than 8 bits.
    pub fn with_mixed_precision<R>(&self, is_mixed: bool, work: impl FnOnce() -> R) -> R {
        with_setting(&self.modes, Modes { is_mixed, ..self.modes.get() }, work)
    }

    /// The dtype of the result of an op that opts in to mixed precision: `bf16` if that is on and the inputs are not
    /// `f64`, and otherwise their [common dtype](Tensor::common_dtype).
    #[located]
    pub fn product_dtype<'a>(&self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Result<DType> {
        let common = Tensor::common_dtype(inputs)?;
        Ok(if self.is_mixed_precision() && common.widened() == DType::F32 { DType::BF16 } else { common })
    }

    /// An error unless `other`, the tape of some `Var`, is this one.
    #[inline]
    pub(crate) fn ensure_is(&self, other: &Tape) -> Result<()> {
        ensure!(
            std::ptr::eq(self, other),
            Tape,
            "the `Var`s belong to different tapes; carry a value over with `tape.input(var.detach()?)`"
        );
        Ok(())
    }

    /// An edge to the leaf of a param, if `value` can have a gradient now.
    pub(crate) fn param_edge(&self, param: &Param, value: &Tensor) -> Option<Edge> {
        self.leaf_edge(value, |graph| graph.param_leaf(param, value))
    }

    fn leaf_edge(&self, value: &Tensor, leaf: impl FnOnce(&mut Graph) -> NodeId) -> Option<Edge> {
        (self.is_recording() && value.dtype().is_float()).then(|| {
            self.budget.join(self, value.device());
            let node = leaf(&mut self.graph.borrow_mut());
            Edge::new(&self.graph, Link::new(node, 0))
        })
    }
}

impl Default for Tape {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Tape {
    /// A forgotten `Var` never lets go of its node, so the tape does not wait for the counts.
    fn drop(&mut self) {
        call::set_last_name(None);
        Graph::clear(&self.graph);
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tape")
            .field("nodes", &self.graph.borrow().len())
            .field("recording", &self.is_recording())
            .field("training", &self.is_training())
            .finish_non_exhaustive()
    }
}
