//! The one mechanism behind checkpoints and reversible layers.

use std::cell::RefCell;
use std::rc::Rc;

use tensor_core::call::Call;
use tensor_core::{RandomStream, Result, Tensor};

use crate::tape::{Modes, Read, Snapshot};
use crate::{Backward, Forward, Gradients, Saved, Tape};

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

    /// A tape with the call's modes, whose random numbers start where the call's did.
    fn tape(&self) -> Tape {
        let tape = Tape::with_stream(self.random.clone());
        tape.modes.set(self.modes);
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
        let replay = Replay { reads: Vec::new(), random: parent.random.borrow().clone(), modes: parent.modes.get() };
        let mut child = replay.tape().recording(false);
        child.state.log = Some(RefCell::default());
        child.state.snapshot.clone_from(&parent.state.snapshot);

        let result = work(&child)?;

        parent.random.swap(&child.random);
        let reads = child.state.log.take().unwrap_or_default().into_inner();
        if let Some(log) = &parent.state.log {
            log.borrow_mut().extend_from_slice(&reads);
        }
        if parent.is_recording() {
            reads.iter().for_each(|read| parent.state.note_param(&read.param));
        }
        self.captured.extend(reads.iter().filter(|read| read.wants_gradient).cloned());
        Ok((result, Replay { reads, ..replay }))
    }
}

impl Backward<'_> {
    /// Runs `work` on a fresh recording tape that repeats what a [capture](Forward::capture) saw, and updates no buffer.
    ///
    /// `work` recomputes its outputs from [watched](Tape::watch) inputs and ends with [`Tape::backward_from`]. The
    /// params' gradients then join this pass, and the inputs' are returned. For values alone, compute within
    /// [`Tape::unrecorded`] and return [`Gradients::new`].
    pub fn replay(&mut self, replay: &Replay, work: impl FnOnce(&Tape) -> Result<Gradients>) -> Result<Gradients> {
        let wanted =
            |read: &Read| Read { wants_gradient: read.wants_gradient && self.needs_param(&read.param), ..read.clone() };
        let snapshot: Snapshot = replay.reads.iter().map(wanted).collect();
        let (mut tape, _call) = (replay.tape(), Call::unpin());
        tape.state.snapshot = Some(Rc::new(RefCell::new(snapshot)));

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
