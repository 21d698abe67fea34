//! Accounts, and the reservations that are charged to them.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};

use super::cache;
use super::lines::Lines;
use crate::call::{self, Line};
use crate::cuda::{Gpu, MOST_DEVICES};
use crate::{Device, Result, bail, ensure, located};

static PROCESS: LazyLock<Account> = LazyLock::new(|| Account::inside(None, None, Device::CPU, None));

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
    live: AtomicUsize,
    peak: AtomicUsize,
    budget: AtomicUsize,
    /// Requests are only counted while a refusal is planned, which is while `first_refused` is not 0.
    requests: AtomicU64,
    first_refused: AtomicU64,
    last_refused: AtomicU64,
    lines: Option<Lines>,
}

impl Account {
    /// An empty account. It counts what is allocated within [`Account::run`].
    pub fn new(device: Device) -> Self {
        Self::inside_current(device, None)
    }

    /// Like [`Account::new`], but it also counts by the line that allocates, which makes allocating a little slower.
    pub fn by_line(device: Device) -> Self {
        Self::inside_current(device, Some(Lines::new()))
    }

    fn inside_current(device: Device, lines: Option<Lines>) -> Self {
        let parent = Self::current_on(device).unwrap_or_else(|| Self::process(device));
        Self::inside(Self::current(), Some(parent), device, lines)
    }

    /// The account of everything that this process holds on `device`.
    pub fn process(device: Device) -> Self {
        static GPUS: [OnceLock<Account>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];
        if device.is_cuda() {
            GPUS[device.ordinal()].get_or_init(|| Self::inside(None, None, device, None))
        } else {
            &*PROCESS
        }
        .clone()
    }

    /// The device whose memory it counts.
    pub fn device(&self) -> Device {
        self.0.device
    }

    fn inside(outer: Option<Account>, parent: Option<Account>, device: Device, lines: Option<Lines>) -> Self {
        Self(Arc::new(Counters {
            outer,
            parent,
            device,
            live: 0.into(),
            peak: 0.into(),
            budget: usize::MAX.into(),
            requests: 0.into(),
            first_refused: 0.into(),
            last_refused: 0.into(),
            lines,
        }))
    }

    /// The account that this thread runs under, if any. A thread of your own joins it by calling [`Account::run`].
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// The innermost of the running accounts that counts `device`.
    #[inline]
    fn current_on(device: Device) -> Option<Self> {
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
        Usage { live: self.0.live.load(Relaxed), peak: self.0.peak.load(Relaxed), cached }
    }

    /// Replaces the contents of `list` with the lines that allocated the live bytes, if the account was made
    /// [by line](Account::by_line). A line may come more than once. Reading into one list again allocates nothing.
    pub fn read_lines(&self, list: &mut Vec<(Line, usize)>) {
        list.clear();
        self.0.lines.iter().for_each(|lines| lines.copy_into(list));
    }

    /// Lowers the peak to what is live now.
    pub fn reset_peak(&self) {
        self.0.peak.store(self.0.live.load(Relaxed), Relaxed);
    }

    /// Refuses any request that would take the live bytes past `bytes`. `None` lifts the budget.
    pub fn set_budget(&self, bytes: Option<usize>) {
        self.0.budget.store(bytes.unwrap_or(usize::MAX), Relaxed);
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
    fn charge(&self, bytes: usize) -> Result<()> {
        let Counters { parent, device, live, budget, .. } = &*self.0;
        let first_refused = self.0.first_refused.load(Relaxed);
        if first_refused != 0 {
            let request = self.0.requests.fetch_add(1, Relaxed) + 1;
            let refused = (first_refused..=self.0.last_refused.load(Relaxed)).contains(&request);
            ensure!(!refused, OutOfMemory, "out of memory on {device}: {bytes} bytes were refused on purpose");
        }
        let budget = budget.load(Relaxed);
        let within_budget = |held: usize| held.checked_add(bytes).filter(|&total| total <= budget);
        if let Err(held) = live.fetch_update(Relaxed, Relaxed, within_budget) {
            bail!(
                OutOfMemory,
                "out of memory on {device}: {bytes} bytes on top of {held} live ones pass the budget of {budget}"
            );
        }
        parent.as_ref().map_or(Ok(()), |parent| parent.charge(bytes)).inspect_err(|_| {
            live.fetch_sub(bytes, Relaxed);
        })
    }

    /// The counters of this account and of those around it.
    fn lineage(&self) -> impl Iterator<Item = &Counters> {
        std::iter::successors(Some(&*self.0), |counters| counters.parent.as_ref().map(|parent| &*parent.0))
    }
}

/// Host bytes that count as live until this is dropped.
///
/// Use one for large scratch that cannot be a [`Buffer`](super::Buffer), such as a library's own.
#[derive(Debug)]
#[must_use = "the bytes are released when the reservation is dropped"]
pub struct Reservation {
    /// `None` stands for the host's process account, which saves each tensor a reference count.
    account: Option<Account>,
    bytes: usize,
    /// Set if an account counts the bytes by line.
    line: Option<Line>,
}

#[located]
impl Reservation {
    /// Charges `bytes` to the current account.
    pub fn new(bytes: usize) -> Result<Self> {
        Self::covering(bytes, || Ok(())).map(|(reservation, ())| reservation)
    }

    /// Charges `bytes`, then calls `allocate`. A failure of either leaves the peak as it was.
    #[inline]
    pub(super) fn covering<R>(bytes: usize, allocate: impl FnOnce() -> Result<R>) -> Result<(Self, R)> {
        Self::covering_in(Account::current_on(Device::CPU), bytes, allocate)
    }

    /// Like `covering`, for memory of a GPU.
    pub(crate) fn covering_on<R>(
        device: Device,
        bytes: usize,
        allocate: impl FnOnce() -> Result<R>,
    ) -> Result<(Self, R)> {
        Self::covering_in(Account::current_on(device).or_else(|| Some(Account::process(device))), bytes, allocate)
    }

    #[inline]
    fn covering_in<R>(
        account: Option<Account>,
        bytes: usize,
        allocate: impl FnOnce() -> Result<R>,
    ) -> Result<(Self, R)> {
        if bytes > 0 {
            account.as_ref().unwrap_or(&PROCESS).charge(bytes)?;
        }
        let mut reservation = Self { account, bytes, line: None };
        let allocation = allocate()?;
        for counters in reservation.account.as_ref().unwrap_or(&PROCESS).lineage() {
            if let Some(lines) = &counters.lines {
                lines.update(reservation.line.get_or_insert_with(call::line), |held| held + bytes);
            }
            let live = counters.live.load(Relaxed);
            if live > counters.peak.load(Relaxed) {
                counters.peak.fetch_max(live, Relaxed);
            }
        }
        Ok((reservation, allocation))
    }

    /// The bytes that are charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn account(&self) -> &Account {
        self.account.as_ref().unwrap_or(&PROCESS)
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        for counters in self.account().lineage() {
            counters.live.fetch_sub(self.bytes, Relaxed);
            if let (Some(line), Some(lines)) = (self.line, &counters.lines) {
                lines.update(line, |held| held - self.bytes);
            }
        }
    }
}
