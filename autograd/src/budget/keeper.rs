//! What the threads under one budget share, and what happens when an allocation would pass it.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tensor_core::memory::{Account, Keeper, MIB};
use tensor_core::{Device, Result, call, ensure};

use super::Block;
use super::forecast::Expected;
use super::shortfall::{Overdraft, Site};

/// A step that cannot fit goes on to learn what it needs, up to this many times its budget, or [`LEAST_CEILING`].
const CEILING: usize = 8;
const LEAST_CEILING: usize = 2048 * MIB;

static STATED: Mutex<Vec<Arc<Allotment>>> = Mutex::new(Vec::new());
/// The length of [`STATED`], so that a program without a budget takes no lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Allotment {
    pub account: Account,
    pub bytes: usize,
    pub portion: Option<Portion>,
    state: Mutex<State>,
}

/// How a thread's share came from the budget that the user stated.
#[derive(Clone, Copy, Debug)]
pub(super) struct Portion {
    pub taken: usize,
    pub among: usize,
}

#[derive(Default)]
pub(super) struct State {
    has_ended: bool,
    /// The blocks that hold saved state, the oldest first, which is the one that backward needs last.
    blocks: VecDeque<Weak<Block>>,
    /// The steps that will end in a backward pass, which can report an overdraft.
    open_steps: usize,
    /// The optimiser state that does not exist yet. It is set aside, so that the first step is as tight as the next.
    set_aside: usize,
    pub running: Option<Arc<Site>>,
    overdraft: Option<Overdraft>,
    unreported: Option<Overdraft>,
}

fn stated() -> MutexGuard<'static, Vec<Arc<Allotment>>> {
    STATED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Allotment {
    pub(super) fn state(account: Account, bytes: usize, portion: Option<Portion>) -> Result<Arc<Self>> {
        let budget = Arc::new(Self { account: account.clone(), bytes, portion, state: Mutex::default() });
        let mut stated = stated();
        let is_taken = stated.iter().any(|other| other.account.includes(&account) && account.includes(&other.account));
        ensure!(!is_taken, Argument, "budget: {} has one already; drop that first", account.device());
        stated.push(Arc::clone(&budget));
        COUNT.store(stated.len(), Relaxed);
        drop(stated);
        account.set_keeper(Some(budget.clone()));
        account.set_budget(Some(bytes));
        Ok(budget)
    }

    pub(super) fn end(&self) {
        self.lock().has_ended = true;
        self.account.set_budget(None);
        self.account.set_keeper(None);
        let mut stated = stated();
        stated.retain(|other| !std::ptr::eq(self, &**other));
        COUNT.store(stated.len(), Relaxed);
    }

    #[inline]
    pub(super) fn any_is_stated() -> bool {
        COUNT.load(Relaxed) > 0
    }

    /// The innermost budget over this thread's allocations on `device`.
    pub(super) fn in_force(device: Device) -> Option<Arc<Self>> {
        let (running, stated) = (Account::running(device), stated());
        let over = stated.iter().filter(|budget| budget.account.includes(&running));
        over.reduce(|outer, other| if outer.account.includes(&other.account) { other } else { outer }).cloned()
    }

    pub(super) fn all_in_force() -> Vec<Arc<Self>> {
        let mut all = stated().clone();
        all.retain(|budget| Self::in_force(budget.account.device()).is_some_and(|found| Arc::ptr_eq(&found, budget)));
        all
    }

    /// What is held now, with loaders at their fullest and with optimiser state that is yet to be made.
    pub(super) fn held_for_long(&self) -> usize {
        let expected = Expected::within(&self.account);
        self.account.usage().foreground + expected.loaded + expected.optimizer_state
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn open_step(&self) {
        let set_aside = Expected::within(&self.account).optimizer_state;
        let mut state = self.lock();
        state.open_steps += 1;
        self.set_aside(&mut state, set_aside);
    }

    /// Gives the overdraft, if there has been one. A step without a backward pass cannot report it, and leaves it for
    /// another open step, or else for the next request that passes the budget.
    pub(super) fn close_step(&self, can_report: bool) -> Option<Overdraft> {
        let mut state = self.lock();
        state.open_steps -= 1;
        if state.open_steps > 0 {
            return state.overdraft.take_if(|_| can_report);
        }
        self.set_aside(&mut state, 0);
        state.running = None;
        let overdraft = state.overdraft.take();
        state.unreported = overdraft.clone().filter(|_| !can_report);
        overdraft
    }

    fn set_aside(&self, state: &mut State, bytes: usize) {
        state.set_aside = bytes;
        if !state.has_ended {
            self.account.set_budget(Some(self.bytes.saturating_sub(bytes)));
        }
    }

    /// Lets the block's saved state be dropped when the room is needed.
    pub(super) fn offer(&self, block: &Arc<Block>) {
        let blocks = &mut self.lock().blocks;
        if blocks.len() == blocks.capacity() {
            blocks.retain(|block| block.strong_count() > 0);
            blocks.reserve(blocks.len());
        }
        blocks.push_back(Arc::downgrade(block));
    }
}

impl Keeper for Allotment {
    fn release(&self) -> bool {
        let oldest = self.lock().blocks.pop_front();
        oldest.map(|block| block.upgrade().map(|block| block.drop_saved_state())).is_some()
    }

    fn overdraw(&self, needed: usize) -> Result<()> {
        // A share has already decided for the budget that it is a part of.
        let innermost = Self::in_force(self.account.device());
        if innermost.is_some_and(|inner| inner.portion.is_some() && !std::ptr::eq(&*inner, self)) {
            return Ok(());
        }
        let mut state = self.lock();
        if let Some(earlier) = state.unreported.take() {
            return Err(earlier.reminder(self));
        }
        let needed = needed.saturating_add(state.set_aside);
        let line = state.running.as_ref().map_or_else(call::line, |block| block.line);
        let overdraft = Overdraft { needed, line, block: state.running.clone() };
        if state.open_steps == 0 || needed > self.bytes.saturating_mul(CEILING).max(LEAST_CEILING) {
            return Err(overdraft.refusal(self));
        }
        if state.overdraft.as_ref().is_none_or(|earlier| earlier.needed < needed) {
            state.overdraft = Some(overdraft);
        }
        Ok(())
    }
}
