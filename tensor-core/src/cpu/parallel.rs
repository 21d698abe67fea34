//! Loops that share their jobs with other threads.
//!
//! Unlike rayon's own loops, these carry the caller's memory account and instruction set to each job, and the
//! calling thread works too instead of sleeping, which matters for kernels that take well under a millisecond.
//!
//! There are as many threads as rayon's global pool has, but they are a pool of their own. So the program's long jobs on
//! the global pool delay no loop, and the child of a `fork` gets new threads. A loop that starts on a thread of one of the
//! program's rayon pools, as within `install`, uses that pool.
//!
//! Jobs are handed out in order, one at a time, so each should be worth some microseconds. For results that do
//! not depend on the number of threads, cut sums into jobs by the size of the input alone and combine them in order.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::pool::Helpers;
use super::simd;
use crate::call::{self, Call};
use crate::memory::{Account, if_there_is_room};
use crate::{Result, ensure, located};

/// The number of cheap elements that make a job worth waking a thread for.
pub const GRAIN: usize = 1 << 17;

thread_local! {
    static MOST_THREADS: Cell<usize> = const { Cell::new(usize::MAX) };
    static INTERRUPT: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// How many threads a loop that starts here may use.
pub fn threads() -> usize {
    match MOST_THREADS.get() {
        1 => 1,
        most => most.min(rayon::current_num_threads()),
    }
}

/// Runs `work` with its loops limited to `count` threads. More than the rayon pool has are never used.
pub fn with_threads<R>(count: usize, work: impl FnOnce() -> R) -> R {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            MOST_THREADS.set(self.0);
        }
    }
    let _restore = Restore(MOST_THREADS.replace(count.max(1)));
    work()
}

/// Runs `work` so that another thread can stop it by setting `flag`. Solvers that may take long then give an error of the
/// kind [`Interrupted`](crate::ErrorKind::Interrupted).
pub fn interruptible<R>(flag: impl Into<Option<Arc<AtomicBool>>>, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Arc<AtomicBool>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            INTERRUPT.set(self.0.take());
        }
    }
    let _restore = Restore(INTERRUPT.replace(flag.into()));
    work()
}

/// What a long solver calls between its steps, on any thread of a loop. See [`interruptible`].
#[located]
pub fn ensure_not_interrupted() -> Result<()> {
    let is_set = INTERRUPT.with_borrow(|flag| flag.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)));
    ensure!(!is_set, Interrupted, "the work was interrupted");
    Ok(())
}

/// Calls `work` on every job.
///
/// ```
/// let mut squares = vec![0; 1000];
/// tensor_core::cpu::parallel::for_each(squares.chunks_mut(100).enumerate(), |(job, chunk)| {
///     for (square, index) in chunk.iter_mut().zip(100 * job..) {
///         *square = index * index;
///     }
/// });
/// assert_eq!(squares[999], 999 * 999);
/// ```
pub fn for_each<I>(jobs: I, work: impl Fn(I::Item) + Sync)
where
    I: ExactSizeIterator + Send,
{
    let count = jobs.len();
    let jobs = Mutex::new(jobs);
    let drain = || std::iter::from_fn(|| lock(&jobs).next()).for_each(&work);
    share(count, &mut { drain }, &drain);
}

/// Calls `work` on every job until one fails. The error is that of the earliest job that failed.
pub fn try_for_each<I>(jobs: I, work: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    try_for_each_with(jobs, || Ok(()), |(), job| work(job))
}

/// Like [`try_for_each`], with scratch that each thread makes once. A result must not depend on what an earlier
/// job left there.
///
/// A further thread joins only if a budget has room for its scratch. So the number of cores never decides what fits.
pub fn try_for_each_with<I, S>(
    jobs: I,
    make_scratch: impl Fn() -> Result<S> + Sync,
    work: impl Fn(&mut S, I::Item) -> Result<()> + Sync,
) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    let count = jobs.len();
    if count == 0 {
        return Ok(());
    }
    let (mut own, jobs, failure) = (make_scratch()?, Mutex::new(Some(jobs.enumerate())), Mutex::new(None));
    let fail = |index: usize, error| {
        *lock(&jobs) = None;
        let mut failure = lock(&failure);
        if failure.as_ref().is_none_or(|&(earliest, _)| index < earliest) {
            *failure = Some((index, error));
        }
    };
    let drain = |scratch: &mut S| {
        for (index, job) in std::iter::from_fn(|| lock(&jobs).as_mut()?.next()) {
            work(scratch, job).unwrap_or_else(|error| fail(index, error));
        }
    };
    share(count, &mut || drain(&mut own), &|| {
        if lock(&jobs).as_ref().is_some_and(|jobs| jobs.len() > 0) {
            match if_there_is_room(&make_scratch) {
                Ok(scratch) => scratch.into_iter().for_each(|mut scratch| drain(&mut scratch)),
                Err(error) => fail(count, error),
            }
        }
    });
    lock(&failure).take().map_or(Ok(()), |(_, error)| Err(error))
}

/// The results of `work` on every job, in order.
pub fn try_map<I, R: Send>(jobs: I, work: impl Fn(I::Item) -> Result<R> + Sync) -> Result<Vec<R>>
where
    I: ExactSizeIterator + Send,
{
    let mut results: Vec<Option<R>> = (0..jobs.len()).map(|_| None).collect();
    try_for_each(jobs.zip(&mut results), |(job, result)| work(job).map(|value| *result = Some(value)))?;
    Ok(results.into_iter().flatten().collect())
}

/// Runs two closures, at once if a thread is free.
pub fn join<A: Send, B: Send>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
    let (mut first, mut second, mut a, mut b) = (Some(first), Some(second), None, None);
    let jobs: [&mut (dyn FnMut() + Send); 2] =
        [&mut || a = first.take().map(|job| job()), &mut || b = second.take().map(|job| job())];
    for_each(jobs.into_iter(), |job| job());
    a.zip(b).expect("both jobs have run")
}

/// Runs `own` here, and `drain` on as many further threads as `job_count` can keep busy. Both take jobs until none is left.
fn share(job_count: usize, own: &mut dyn FnMut(), drain: &(dyn Fn() + Sync)) {
    if job_count <= 1 || threads() == 1 {
        return own();
    }
    let threads = threads();
    let helpers = Helpers::claim(threads.min(job_count) - 1);
    if helpers.count() == 0 {
        return own();
    }
    // With plenty of jobs every thread is busy, and sharing a nested loop would only cost time.
    let nested_threads = if job_count >= 4 * threads { 1 } else { threads };
    let (account, level, caller) = (Account::current(), simd::level(), call::state());
    let flag = INTERRUPT.with_borrow(Clone::clone);
    let help = || {
        let _call = Call::begin(caller);
        let drain = || interruptible(flag.clone(), drain);
        Account::run_under(account.clone(), || simd::with_level(level, || with_threads(nested_threads, drain)));
    };
    helpers.run(&help, || with_threads(nested_threads, own));
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
