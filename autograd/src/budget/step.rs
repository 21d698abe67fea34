//! A tape's part in a budget: how much room a block has, and the verdict at the end of backward.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::{Arc, Weak};

use tensor_core::call::{Call, Line};
use tensor_core::memory::MIB;
use tensor_core::{Device, Result};

use super::Block;
use super::forecast::Expected;
use super::keeper::Allotment;
use super::shortfall::Holdings;
use crate::{Report, Tape, Var, warn};

/// What one thread's kernel may take beside its operands.
const SCRATCH: usize = 4 * MIB;

/// Whether a tape follows a budget.
pub(crate) enum Membership {
    /// It joins the one in force at its first param, watched value or block.
    Optional(OnceCell<Box<Step>>),
    Never,
}

pub(crate) struct Step {
    pub(super) budget: Arc<Allotment>,
    /// Whether a backward pass is to come.
    is_open: Cell<bool>,
    before_the_step: usize,
    /// What is held beside the tape. It can be read off the ledger until there is saved state that may come and go.
    beside_the_tape: Cell<usize>,
    pub(super) has_stashes: Cell<bool>,
    gradients: usize,
    pub(super) blocks_begun: Cell<usize>,
    /// The block whose backward pass is running.
    pub(super) in_use: RefCell<Weak<Block>>,
    /// What could not be dropped at the start of backward.
    saved: RefCell<Report>,
    origin: Line,
}

impl Default for Membership {
    fn default() -> Self {
        Self::Optional(OnceCell::new())
    }
}

impl Membership {
    /// The tape's step, if it has a budget on `device`.
    #[inline]
    pub(crate) fn join(&self, tape: &Tape, device: Device) -> Option<&Step> {
        if Allotment::any_is_stated() { self.join_stated(tape, device) } else { None }
    }

    #[inline(never)]
    fn join_stated(&self, tape: &Tape, device: Device) -> Option<&Step> {
        let Self::Optional(place) = self else { return None };
        if place.get().is_none() {
            _ = place.set(Box::new(Step::new(Allotment::in_force(device)?, tape.origin)));
        }
        let step = self.step().filter(|step| step.budget.account.device() == device)?;
        if tape.is_recording() {
            step.open();
        }
        Some(step)
    }

    pub(super) fn step(&self) -> Option<&Step> {
        if let Self::Optional(step) = self { step.get().map(|step| &**step) } else { None }
    }

    pub(crate) fn begin_backward(&self, tape: &Tape) {
        if let Some(step) = self.step() {
            step.open();
            step.saved.replace(tape.report_of_fixed(&[]));
        }
    }

    /// An error if the step has passed its budget.
    pub(crate) fn end_backward(&self) -> Result<()> {
        self.step().map_or(Ok(()), Step::close)
    }
}

impl Step {
    fn new(budget: Arc<Allotment>, origin: Line) -> Self {
        let (before_the_step, gradients) = (budget.held_for_long(), Expected::within(&budget.account).gradients);
        Self {
            budget,
            is_open: false.into(),
            before_the_step,
            beside_the_tape: before_the_step.into(),
            has_stashes: false.into(),
            gradients,
            blocks_begun: 0.into(),
            in_use: RefCell::default(),
            saved: RefCell::default(),
            origin,
        }
    }

    fn open(&self) {
        if !self.is_open.replace(true) {
            self.budget.open_step();
        }
    }

    fn close(&self) -> Result<()> {
        let Some(overdraft) = self.is_open.replace(false).then(|| self.budget.close_step(true)).flatten() else {
            return Ok(());
        };
        let (&Self { before_the_step, gradients, .. }, saved) = (self, &*self.saved.borrow());
        let holdings = Holdings { before_the_step, gradients, saved, has_blocks: self.blocks_begun.get() > 0 };
        Err(overdraft.verdict(&self.budget, &holdings))
    }

    /// Whether a block that takes this much is too small to be worth tiling, whatever else is held.
    pub(super) fn is_negligible(&self, bytes: usize) -> bool {
        bytes <= self.budget.bytes / 128
    }

    /// What a block with these inputs may take, in either pass, once the saved state of all other blocks is dropped.
    ///
    /// Every term follows from shapes and from the program, and none from timing or from earlier steps. So a resumed run
    /// picks the same tiles.
    pub(super) fn room(&self, tape: &Tape, inputs: &[Var]) -> usize {
        let saved = tape.report_of_fixed(inputs).bytes;
        if !self.has_stashes.get() {
            self.beside_the_tape.set(self.budget.held_for_long().saturating_sub(saved));
        }
        let mut held = self.beside_the_tape.get() + saved;
        if tape.is_recording() {
            // A value that is used after this block has a cotangent that waits during its backward pass. So have the
            // params that have not been read yet.
            held = held.saturating_add(tape.graph.borrow().bytes_in_use(inputs.iter().filter_map(Var::link)));
            held = held.saturating_add(self.gradients.saturating_sub(tape.state.gradient_bytes()));
        }
        let for_scratch = SCRATCH + self.budget.bytes / 32;
        self.budget.bytes.saturating_sub(held.saturating_add(for_scratch))
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if self.is_open.get() && self.budget.close_step(false).is_some() {
            let _call = Call::pin(self.origin);
            warn("this tape passed its budget, and ended without a backward pass that could have said by how much");
        }
    }
}
