//! Accounts: what they count, and when they refuse.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};

use super::keeper::{Keeper, Post};
use super::lines::Lines;
use super::{cache, optional};
use crate::call::Line;
use crate::cuda::{Gpu, MOST_DEVICES};
use crate::{Device, Result, bail, ensure};

/// The live and the cached bytes together may pass the peak by this much.
const CACHE_BEYOND_PEAK: usize = 64 * super::MIB;

pub(super) static PROCESS: LazyLock<Account> = LazyLock::new(|| Account(Counters::new(Device::CPU).into()));

thread_local! {
    static CURRENT: RefCell<Option<Account>> = const { RefCell::new(None) };
}

/// A reading of an [`Account`], in bytes as they were requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Held now.
    pub live: usize,
    /// The most that was held at once.
    pub peak: usize,
    /// Freed, and kept for reuse. The cache belongs to the device, so every account shows the same figure.
    pub cached: usize,
    /// The live bytes that no [background](Account::background) work allocated. They do not depend on timing.
    pub foreground: usize,
}

/// How a request stands to the budgets of its accounts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Room {
    Unbounded,
    WithinBudget,
    /// A [`Keeper`] has let it pass.
    Overdrawn,
}

/// Which requests [`Account::refuse`] turns down. The next request is number 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// None.
    Never,
    /// That request alone.
    Only(u64),
    /// That request and all after it.
    From(u64),
}

/// Counts the memory of one piece of work on one device. Clones are the same account.
///
/// Storage stays charged to the account that it was made under, whichever thread frees it. An account that is made
/// while another runs is part of that one too. If their devices differ, each counts its own device's memory.
#[derive(Clone, Debug)]
pub struct Account(Arc<Counters>);

#[derive(Debug)]
struct Counters {
    /// The account that ran when this one was made.
    outer: Option<Account>,
    /// The nearest account around this one that has its device.
    parent: Option<Account>,
    device: Device,
    is_background: bool,
    /// Of the foreground, and of the background.
    live: [AtomicUsize; 2],
    peak: AtomicUsize,
    budget: AtomicUsize,
    keeper: Post,
    /// Requests are only counted while a refusal is planned, which is while `first_refused` is not 0.
    requests: AtomicU64,
    first_refused: AtomicU64,
    last_refused: AtomicU64,
    lines: Option<Lines>,
}

impl Counters {
    fn new(device: Device) -> Self {
        Self {
            outer: None,
            parent: None,
            device,
            is_background: false,
            live: [0.into(), 0.into()],
            peak: 0.into(),
            budget: usize::MAX.into(),
            keeper: Post::default(),
            requests: 0.into(),
            first_refused: 0.into(),
            last_refused: 0.into(),
            lines: None,
        }
    }

    fn inside_current(device: Device) -> Self {
        let (outer, parent) = (Account::current(), Some(Account::running(device)));
        Self { is_background: outer.as_ref().is_some_and(Account::is_background), outer, parent, ..Self::new(device) }
    }

    #[inline]
    fn live(&self) -> usize {
        self.live[0].load(Relaxed) + self.live[1].load(Relaxed)
    }

    /// Adds `bytes` if that stays within `limit`, and otherwise gives what is held. Each side adds before it reads the
    /// other, so two requests at once cannot both take the last of the room.
    #[inline]
    fn add_within(&self, bytes: usize, is_background: bool, limit: usize) -> Result<(), usize> {
        let (own, other) = (&self.live[usize::from(is_background)], &self.live[usize::from(!is_background)]);
        let within_limit = |held: usize| held.checked_add(bytes).filter(|&total| total <= limit);
        let held = own.fetch_update(SeqCst, SeqCst, within_limit).map_err(|_| self.live())?;
        if other.load(SeqCst) > limit - (held + bytes) {
            own.fetch_sub(bytes, Relaxed);
            return Err(self.live());
        }
        Ok(())
    }

    #[cold]
    fn add_beyond_budget(&self, bytes: usize, is_background: bool) -> Result<Room> {
        self.keeper.consult(|keeper| {
            loop {
                let (device, budget) = (self.device, optional::limit(self.budget.load(Relaxed)));
                let Err(held) = self.add_within(bytes, is_background, budget) else { return Ok(Room::WithinBudget) };
                if keeper.is_some_and(Keeper::release) {
                    continue;
                }
                match if optional::turn_down() { None } else { keeper } {
                    Some(keeper) => {
                        keeper.overdraw(held.saturating_add(bytes))?;
                        self.live[usize::from(is_background)].fetch_add(bytes, SeqCst);
                        return Ok(Room::Overdrawn);
                    }
                    None => bail!(
                        OutOfMemory,
                        "out of memory on {device}: {bytes} bytes on top of {held} live ones pass the budget of {budget}"
                    ),
                }
            }
        })
    }
}

impl Account {
    /// An empty account. It counts what is allocated within [`Account::run`].
    pub fn new(device: Device) -> Self {
        Self(Counters::inside_current(device).into())
    }

    /// Like [`Account::new`], but it also counts by the line that allocates, which makes allocating a little slower.
    pub fn by_line(device: Device) -> Self {
        Self(Counters { lines: Some(Lines::new()), ..Counters::inside_current(device) }.into())
    }

    /// A host account for work that runs beside a step, such as loading. What it allocates, on any device, is left out
    /// of [`Usage::foreground`].
    pub fn background() -> Self {
        Self(Counters { is_background: true, ..Counters::inside_current(Device::CPU) }.into())
    }

    /// The account that this thread's allocations on `device` are charged to.
    pub fn running(device: Device) -> Self {
        Self::current_on(device).unwrap_or_else(|| Self::process(device))
    }

    /// The account of everything that this process holds on `device`.
    pub fn process(device: Device) -> Self {
        static GPUS: [OnceLock<Account>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];
        if device.is_cuda() {
            GPUS[device.ordinal()].get_or_init(|| Self(Counters::new(device).into()))
        } else {
            &*PROCESS
        }
        .clone()
    }

    /// The device whose memory it counts.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether what `other` counts is counted here too: it is this account, or lies within it.
    pub fn includes(&self, other: &Account) -> bool {
        other.lineage().any(|counters| std::ptr::eq(counters, &*self.0))
    }

    #[inline]
    pub(super) fn is_background(&self) -> bool {
        self.0.is_background
    }

    /// The account that this thread runs under, if any. A thread of your own joins it by calling [`Account::run`].
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// The innermost of the running accounts that counts `device`.
    #[inline]
    pub(super) fn current_on(device: Device) -> Option<Self> {
        let mut account = Self::current()?;
        while account.0.device != device {
            account = account.0.outer.clone()?;
        }
        Some(account)
    }

    /// Runs `work` and charges what it allocates to this account, on the kernels' worker threads too.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        Self::run_under(Some(self.clone()), work)
    }

    pub(crate) fn run_under<R>(account: Option<Account>, work: impl FnOnce() -> R) -> R {
        struct Restore(Option<Account>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(account));
        work()
    }

    /// The bytes that are live, were live at the peak, and are cached.
    pub fn usage(&self) -> Usage {
        let cached = if self.0.device.is_cuda() {
            Gpu::of(self.0.device).and_then(Gpu::pool).map_or(0, |pool| pool.reserved.saturating_sub(pool.used))
        } else {
            cache::cached_bytes()
        };
        let (live, foreground) = (self.0.live(), self.0.live[0].load(Relaxed));
        Usage { live, peak: self.0.peak.load(Relaxed), cached, foreground }
    }

    /// Replaces the contents of `list` with the lines that allocated the live bytes, if the account was made
    /// [by line](Account::by_line). A line may come more than once. Reading into one list again allocates nothing.
    pub fn read_lines(&self, list: &mut Vec<(Line, usize)>) {
        list.clear();
        self.0.lines.iter().for_each(|lines| lines.copy_into(list));
    }

    /// Lowers the peak to what is live now.
    pub fn reset_peak(&self) {
        self.0.peak.store(self.0.live(), Relaxed);
    }

    /// Refuses any request that would take the live bytes past `bytes`. The cache gives way to it too. `None` lifts
    /// the budget.
    pub fn set_budget(&self, bytes: Option<usize>) {
        self.0.budget.store(bytes.unwrap_or(usize::MAX), Relaxed);
    }

    /// Sets who is asked for room before a request is refused for the budget.
    pub fn set_keeper(&self, keeper: Option<Arc<dyn Keeper>>) {
        self.0.keeper.appoint(keeper);
    }

    /// Turns chosen requests down, to test how code copes with running out of memory.
    pub fn refuse(&self, refusal: Refusal) {
        let (first, last) = match refusal {
            Refusal::Never => (0, 0),
            Refusal::Only(request) => (request, request),
            Refusal::From(request) => (request.max(1), u64::MAX),
        };
        self.0.requests.store(0, Relaxed);
        self.0.last_refused.store(last, Relaxed);
        self.0.first_refused.store(first, Relaxed);
    }

    /// Whether a request has been turned down since the last call of [`Account::refuse`].
    pub fn has_refused(&self) -> bool {
        (1..=self.0.requests.load(Relaxed)).contains(&self.0.first_refused.load(Relaxed))
    }

    /// Charges this account and those around it, or none of them.
    pub(super) fn charge(&self, bytes: usize, is_background: bool) -> Result<Room> {
        let counters @ Counters { parent, device, .. } = &*self.0;
        let first_refused = counters.first_refused.load(Relaxed);
        if first_refused != 0 {
            let request = counters.requests.fetch_add(1, Relaxed) + 1;
            let refused = (first_refused..=counters.last_refused.load(Relaxed)).contains(&request);
            ensure!(!refused, OutOfMemory, "out of memory on {device}: {bytes} bytes were refused on purpose");
        }
        let budget = counters.budget.load(Relaxed);
        let limit = if budget == usize::MAX { budget } else { optional::limit(budget) };
        let room = match counters.add_within(bytes, is_background, limit) {
            Ok(()) if budget == usize::MAX => Room::Unbounded,
            Ok(()) => Room::WithinBudget,
            Err(_) => counters.add_beyond_budget(bytes, is_background)?,
        };
        let Some(parent) = parent else { return Ok(room) };
        parent.charge(bytes, is_background).map(|outer| outer.max(room)).inspect_err(|_| {
            counters.live[usize::from(is_background)].fetch_sub(bytes, Relaxed);
        })
    }

    /// Notes that charged bytes have been allocated. It gives their line if an account counts by line.
    #[inline]
    pub(super) fn confirm(&self, bytes: usize) -> Option<Line> {
        let mut line = None;
        for counters in self.lineage() {
            if let Some(lines) = &counters.lines {
                lines.update(line.get_or_insert_with(crate::call::line), |held| held + bytes);
            }
            let live = counters.live();
            if live > counters.peak.load(Relaxed) {
                counters.peak.fetch_max(live, Relaxed);
            }
        }
        line
    }

    #[inline]
    pub(super) fn refund(&self, bytes: usize, is_background: bool, line: Option<Line>) {
        for counters in self.lineage() {
            counters.live[usize::from(is_background)].fetch_sub(bytes, Relaxed);
            if let (Some(line), Some(lines)) = (line, &counters.lines) {
                lines.update(line, |held| held - bytes);
            }
        }
    }

    /// The most that the cache may hold now, so that it takes resident memory past no budget, and not far past the peak.
    pub(super) fn room_for_cache(&self) -> usize {
        let below_budget = |counters: &Counters| counters.budget.load(Relaxed).saturating_sub(counters.live());
        let below_peak = PROCESS.0.peak.load(Relaxed).saturating_sub(PROCESS.0.live()) + CACHE_BEYOND_PEAK;
        self.lineage().map(below_budget).fold(below_peak, usize::min)
    }

    /// The counters of this account and of those around it.
    fn lineage(&self) -> impl Iterator<Item = &Counters> {
        std::iter::successors(Some(&*self.0), |counters| counters.parent.as_ref().map(|parent| &*parent.0))
    }
}
