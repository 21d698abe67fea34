//! The one mechanism behind checkpoints, reversible layers and budgeted blocks.

use std::cell::RefCell;
use std::rc::Rc;

use tensor_core::call::Call;
use tensor_core::{RandomStream, Result, Tensor};

use super::recipe::LEAST_BYTES_IN_REPLAY;
use crate::tape::{Modes, Read, Snapshot};
use crate::{Backward, Forward, Gradients, Param, Saved, Tape};

/// What a captured call saw: its params and buffers, its modes and its random numbers.
///
/// [`Forward::capture`] makes it, the op saves it, and [`Backward::replay`] uses it. State that does not go through the
/// tape is not in it; compare [`Fingerprint`](crate::Fingerprint)s to notice that.
#[derive(Clone, Debug)]
pub struct Replay {
    reads: Vec<Read>,
    random: RandomStream,
    modes: Modes,
}

impl Replay {
    /// Whether the call read a param that wants a gradient.
    pub fn has_trainable_params(&self) -> bool {
        self.reads.iter().any(|read| read.wants_gradient)
    }

    /// Runs `work`, which uses `tape`, and notes what it sees.
    pub(crate) fn observe<R>(tape: &Tape, work: impl FnOnce() -> Result<R>) -> Result<(R, Self)> {
        let (random, modes) = (tape.random.borrow().clone(), tape.modes.get());
        let (result, reads) = tape.state.log_during(work);
        Ok((result?, Self { reads, random, modes }))
    }

    /// A recording tape that sees what the call saw. Of the params that wanted gradients, the chosen ones do again.
    pub(crate) fn tape(&self, is_chosen: impl Fn(&Param) -> bool) -> Tape {
        let chosen =
            |read: &Read| Read { wants_gradient: read.wants_gradient && is_chosen(&read.param), ..read.clone() };
        let snapshot: Snapshot = self.reads.iter().map(chosen).collect();
        let mut tape = Tape::inner(self.random.clone(), self.modes);
        tape.state.snapshot = Some(Rc::new(RefCell::new(snapshot)));
        tape
    }
}

impl Saved for Replay {
    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.reads.iter().for_each(|read| visitor(&read.value));
    }
}

impl Forward<'_> {
    /// Runs `work` on a tape that records nothing, and notes what it would take to run it again.
    ///
    /// That tape has this one's modes and continues its random numbers, so capturing changes no result. If `work` reads
    /// a trainable param, the op is recorded even if none of its inputs wants a gradient.
    pub fn capture<R>(&mut self, work: impl FnOnce(&Tape) -> Result<R>) -> Result<(R, Replay)> {
        let (parent, _call) = (self.tape, Call::unpin());
        let mut child = Tape::inner(parent.random.borrow().clone(), parent.modes.get()).recording(false);
        child.state.snapshot.clone_from(&parent.state.snapshot);

        let (result, replay) = Replay::observe(&child, || work(&child))?;

        parent.random.swap(&child.random);
        let reads = &replay.reads;
        parent.state.log(reads);
        if parent.is_recording() {
            reads.iter().for_each(|read| parent.state.note_param(&read.param));
        }
        self.notes().captured.extend(reads.iter().filter(|read| read.wants_gradient).cloned());
        Ok((result, replay))
    }
}

impl Backward<'_> {
    /// Runs `work` on a fresh recording tape that repeats what a [capture](Forward::capture) saw, and updates no buffer.
    ///
    /// `work` recomputes its outputs from [watched](Tape::watch) inputs and ends with [`Tape::backward_from`]. The
    /// params' gradients then join this pass, and the inputs' are returned. For values alone, compute within
    /// [`Tape::unrecorded`] and return [`Gradients::new`].
    pub fn replay(&mut self, replay: &Replay, work: impl FnOnce(&Tape) -> Result<Gradients>) -> Result<Gradients> {
        let (tape, _call) = (replay.tape(|param| self.needs_param(param)), Call::unpin());
        tape.modes.update(|modes| Modes { least_for_recipe: LEAST_BYTES_IN_REPLAY, ..modes });
        let mut gradients = work(&tape)?;

        for (param, gradient) in gradients.drain_params() {
            self.deliver_to_param(&param, gradient)?;
        }
        Ok(gradients)
    }

    /// Whether this pass wants the gradient of any param that the captured call read.
    pub fn needs_params(&self, replay: &Replay) -> bool {
        replay.reads.iter().any(|read| read.wants_gradient && self.needs_param(&read.param))
    }
}
