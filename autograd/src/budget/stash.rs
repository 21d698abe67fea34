//! Saved state that a budget may drop.
//!
//! A block is recorded on the tape like any other code. Afterwards each of its nodes gives its record to a stash, and keeps
//! a ticket. If the stashes have been emptied by the time that a ticket is used, the block runs again on a tape of its own,
//! whose records fill them. The graph is never rebuilt, so the gradients are the same to the bit.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tensor_core::call::{Call, Line};
use tensor_core::{Result, Tensor, bail, ensure};

use super::effects::watching_writes;
use super::shortfall::Site;
use super::step::Step;
use crate::op::Record;
use crate::recompute::recipe::withdraw_recipe;
use crate::recompute::repeat::{self, CURE, Function};
use crate::tape::NodeId;
use crate::{Backward, Fingerprint, Rearrangement, Replay, Saved, Tape, Var};

type Stash = Mutex<Option<Box<dyn Record>>>;

/// One call of a block, with all that it takes to repeat it.
pub(crate) struct Block {
    site: Arc<Site>,
    function: Arc<Function>,
    /// Each with whether it wanted a gradient.
    inputs: Vec<(Tensor, bool)>,
    replay: Replay,
    fingerprints: Vec<Fingerprint>,
    /// The name and the stash of each op, in the order of recording.
    stashes: Vec<(&'static str, Weak<Stash>)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_dropped: bool,
    is_in_use: bool,
    /// The outputs that the block's ops have saved. While these are held, no later op can write over them, whether or not
    /// the stashes are full. So dropping never changes a layout, and with it the rounding.
    shared_outputs: Vec<Tensor>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a block on a recording tape, and lets the budget drop what it has saved.
pub(super) fn record<'t>(
    step: &Step,
    site: Arc<Site>,
    inputs: Vec<Var<'t>>,
    function: Arc<Function>,
) -> Result<Vec<Var<'t>>> {
    let (tape, blocks_begun) = (inputs[0].tape, step.blocks_begun.get());
    let kept = inputs.iter().map(|input| (input.value.clone(), input.wants_gradient())).collect();
    let first = tape.graph.borrow().next_sequence();
    let (outcome, has_written) = watching_writes(|| Replay::observe(tape, || repeat::run(&*function, tape, inputs)));
    let ((outputs, values), replay) = outcome?;
    // A block that holds other blocks leaves the saving to them.
    if step.blocks_begun.get() != blocks_begun || has_written || !tape.is_recording() {
        return Ok(outputs);
    }
    let nodes = op_nodes(tape, &outputs, first);
    let fingerprints = if nodes.is_empty() { return Ok(outputs) } else { repeat::fingerprints(&values)? };
    values.iter().for_each(withdraw_recipe);

    let (mut tickets, mut shared_outputs) = (Vec::new(), Vec::new());
    for record in take_records(tape, &nodes) {
        record.visit(&mut |saved| {
            shared_outputs.extend(values.iter().find(|value| value.storage_id() == saved.storage_id()).cloned());
        });
        tickets.push((record.name(), record.rearrangement(), Arc::new(Mutex::new(Some(record)))));
    }
    let stashes = tickets.iter().map(|(name, _, stash)| (*name, Arc::downgrade(stash))).collect();
    let state = State { shared_outputs, ..State::default() }.into();
    let block = Arc::new(Block { site, function, inputs: kept, replay, fingerprints, stashes, state });
    for (index, (&node, (_, rearrangement, stash))) in nodes.iter().zip(tickets).enumerate() {
        if let Some(place) = tape.graph.borrow_mut()[node].record() {
            *place = Some(Box::new(Ticket { block: Arc::clone(&block), index, rearrangement, stash }));
        }
    }
    step.has_stashes.set(true);
    step.budget.offer(&block);
    Ok(outputs)
}

/// The ops from the sequence number `first` on that lead to `outputs`.
fn op_nodes(tape: &Tape, outputs: &[Var], first: u64) -> Vec<NodeId> {
    let mut graph = tape.graph.borrow_mut();
    let mut nodes = graph.ancestors(outputs.iter().filter_map(Var::link), first);
    nodes.retain(|&node| graph[node].record().is_some_and(|record| record.is_some()));
    nodes
}

fn take_records(tape: &Tape, nodes: &[NodeId]) -> Vec<Box<dyn Record>> {
    let mut graph = tape.graph.borrow_mut();
    nodes.iter().filter_map(|&node| graph[node].record()?.take()).collect()
}

impl Block {
    pub(crate) fn line(&self) -> Line {
        self.site.line
    }

    /// Shows what the block holds even when its saved state is dropped.
    pub(crate) fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.inputs.visit(visitor);
        self.replay.visit(visitor);
        lock(&self.state).shared_outputs.visit(visitor);
    }

    pub(super) fn drop_saved_state(&self) {
        let mut state = lock(&self.state);
        if !state.is_in_use {
            state.is_dropped = true;
            self.stashes.iter().filter_map(|(_, stash)| stash.upgrade()).for_each(|stash| *lock(&stash) = None);
        }
    }

    /// Fills the stashes if they are empty, and keeps them so until another block is used or this one is done.
    fn begin_use(self: &Arc<Self>, step: &Step) -> Result<()> {
        if !std::ptr::eq(step.in_use.borrow().as_ptr(), Arc::as_ptr(self)) {
            Self::end_use(step);
            step.in_use.replace(Arc::downgrade(self));
            step.budget.lock().running = Some(Arc::clone(&self.site));
        }
        let mut state = lock(&self.state);
        state.is_in_use = true;
        state.shared_outputs.clear();
        if state.is_dropped {
            drop(state);
            self.run_again()?;
            lock(&self.state).is_dropped = false;
        }
        Ok(())
    }

    fn end_use(step: &Step) {
        step.budget.lock().running = None;
        if let Some(block) = step.in_use.take().upgrade() {
            lock(&block.state).is_in_use = false;
            step.budget.offer(&block);
        }
    }

    fn run_again(&self) -> Result<()> {
        let (tape, _call) = (self.replay.tape(|_| true), Call::resume(self.site.line));
        let enter = |(input, is_watched): &(Tensor, bool)| match is_watched {
            true => tape.watch(input.clone()),
            false => tape.constant(input.clone()),
        };
        let (outputs, values) = repeat::run(&*self.function, &tape, self.inputs.iter().map(enter).collect())?;
        repeat::ensure_repeated(&self.fingerprints, &values)?;
        let records = take_records(&tape, &op_nodes(&tape, &outputs, 0));
        let is_same = records.iter().map(|record| record.name()).eq(self.stashes.iter().map(|&(name, _)| name));
        ensure!(is_same, Tape, "the recomputation ran other ops than the first run; {CURE}");
        for (record, (_, stash)) in records.into_iter().zip(&self.stashes) {
            if let Some(stash) = stash.upgrade() {
                *lock(&stash) = Some(record);
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Ticket {
    block: Arc<Block>,
    index: usize,
    rearrangement: Option<Rearrangement>,
    stash: Arc<Stash>,
}

impl Record for Ticket {
    fn name(&self) -> &'static str {
        self.block.stashes[self.index].0
    }

    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.block.visit(visitor);
        lock(&self.stash).iter().for_each(|record| record.visit(visitor));
    }

    fn rearrangement(&self) -> Option<Rearrangement> {
        self.rearrangement.clone()
    }

    fn block(&self) -> Option<&Block> {
        Some(&self.block)
    }

    fn duplicate(&self) -> Box<dyn Record> {
        Box::new(self.clone())
    }

    fn run<'t>(self: Box<Self>, cotangents: &mut [Option<Var<'t>>], cx: &mut Backward<'t>) -> Result<()> {
        let (Self { block, index, stash, .. }, tape) = (*self, cx.tape);
        let step = tape.budget.step().expect("only a tape with a budget has tickets");
        block.begin_use(step)?;
        let record = if cx.is_consuming() {
            lock(&stash).take()
        } else {
            lock(&stash).as_ref().map(|record| record.duplicate())
        };
        let Some(record) = record else { bail!(Tape, "the saved state of a block is gone") };
        drop((stash, block));
        record.run(cotangents, cx)?;
        if index == 0 {
            Block::end_use(step);
            cx.compact_cotangents()?;
        }
        Ok(())
    }
}
