//! The threads that help with a loop.
//!
//! They are a rayon pool of our own, and a loop takes only those that are idle. So it never waits behind another's long
//! job, be it the program's own on rayon's global pool or a second thread's op.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rayon::{Scope, ThreadPool, ThreadPoolBuilder, Yield};

/// How long a thread without a job stays awake. Waking it again costs tens of microseconds, and the next loop usually follows
/// at once.
const SPIN_TIME: Duration = Duration::from_micros(200);

thread_local! {
    static IS_IN_POOL: Cell<bool> = const { Cell::new(false) };
    /// Whether the thread is within a loop's job or lingers already. Lingering on top of that would hold it up.
    static IS_OCCUPIED: Cell<bool> = const { Cell::new(false) };
}

struct Pool {
    process: u32,
    /// `None` if the system gave no threads. Loops then run on their callers.
    threads: Option<ThreadPool>,
    idle: AtomicUsize,
    /// The child of a `fork` inherits the pool without its threads, and adds its own here.
    successor: OnceLock<Box<Pool>>,
}

impl Pool {
    fn of_this_process() -> &'static Self {
        static FIRST: OnceLock<Box<Pool>> = OnceLock::new();
        let (process, mut place) = (std::process::id(), &FIRST);
        loop {
            let pool = place.get_or_init(|| Box::new(Self::new(process)));
            if pool.process == process {
                return pool;
            }
            place = &pool.successor;
        }
    }

    /// With a loop's caller, they are as many as rayon's global pool has, so that rayon's settings apply.
    fn new(process: u32) -> Self {
        let builder = ThreadPoolBuilder::new().thread_name(|index| format!("tapeworks-{index}"));
        let count = (rayon::current_num_threads() - 1).max(1);
        let threads = builder.num_threads(count).start_handler(|_| IS_IN_POOL.set(true)).build().ok();
        // Waiting for each to start keeps its set-up out of a later reading of the heap.
        let idle = threads.as_ref().map_or(0, |threads| threads.broadcast(|_| ()).len());
        Self { process, threads, idle: idle.into(), successor: OnceLock::new() }
    }
}

/// Threads that are set aside for one loop.
pub(super) struct Helpers {
    /// `None` if the caller is in one of the program's rayon pools. The loop then runs in that pool.
    pool: Option<&'static Pool>,
    count: usize,
}

impl Helpers {
    /// Up to `most` threads.
    pub(super) fn claim(most: usize) -> Self {
        if rayon::current_thread_index().is_some() && !IS_IN_POOL.get() {
            return Self { pool: None, count: most };
        }
        let pool = Pool::of_this_process();
        let idle = pool.idle.update(Relaxed, Relaxed, |idle| idle.saturating_sub(most));
        Self { pool: Some(pool), count: idle.min(most) }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Runs `help` on each of the threads and `lead` on this one, and waits for all.
    pub(super) fn run<'a>(self, help: &'a (dyn Fn() + Sync), lead: impl FnOnce()) {
        // A scope whose jobs have not quite ended would put this thread to sleep.
        let ended = Arc::new(AtomicUsize::new(0));
        let spawn_all = |scope: &Scope<'a>| {
            for _ in 0..self.count {
                let (claim, ended) = (Claim(self.pool), Arc::clone(&ended));
                scope.spawn(move |_| {
                    let was_occupied = IS_OCCUPIED.replace(true);
                    help();
                    IS_OCCUPIED.set(was_occupied);
                    let lingers = claim.0.is_some();
                    drop(claim);
                    rayon::spawn(move || {
                        ended.fetch_add(1, Relaxed);
                        drop(ended);
                        if lingers {
                            linger();
                        }
                    });
                });
            }
            lead();
            spin_until(|| ended.load(Relaxed) == self.count);
        };
        match self.pool.and_then(|pool| pool.threads.as_ref()) {
            Some(threads) => threads.in_place_scope(spawn_all),
            None => rayon::in_place_scope(spawn_all),
        }
    }
}

/// Keeps a thread of the pool awake, and taking jobs, until none has come for [`SPIN_TIME`].
fn linger() {
    if !IS_OCCUPIED.replace(true) {
        while spin_until(|| rayon::yield_now() == Some(Yield::Executed)) {}
        IS_OCCUPIED.set(false);
    }
}

/// Tells whether it was done within [`SPIN_TIME`]. No result depends on that.
fn spin_until(mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > SPIN_TIME {
            return false;
        }
        thread::yield_now();
    }
    true
}

/// One thread, which is idle again once this is dropped.
struct Claim(Option<&'static Pool>);

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(pool) = self.0 {
            pool.idle.fetch_add(1, Relaxed);
        }
    }
}
