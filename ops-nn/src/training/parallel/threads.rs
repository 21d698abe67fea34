//! Ranks as threads of this process.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};
use std::thread;

use autograd::Share;
use bytemuck::Pod;
use tensor_core::call::{self, Call};
use tensor_core::cpu::parallel;
use tensor_core::memory::Account;
use tensor_core::{Context, Error, ErrorKind, Result, ensure, located};

use super::collective::{Collective, Combination, Parcel};
use super::rank::Rank;

const MOST_RANKS: usize = 1024;

/// Runs `work` on `count` threads, from 1 to 1024, as one rank each, and gives their results in order.
///
/// Each rank must build a model of its own. The ranks divide the kernels' threads between them, and their tensors are
/// charged to the caller's account. They also divide what is left of a [`Budget`](autograd::Budget).
///
/// If a rank returns an error or panics, the others get an error from their next call on their [`Rank`]. The first
/// error, or the panic, then reaches the caller.
#[located]
pub fn threads<R: Send>(count: usize, work: impl Fn(&Rank) -> Result<R> + Sync) -> Result<Vec<R>> {
    ensure!((1..=MOST_RANKS).contains(&count), Argument, "threads: there may be 1 to {MOST_RANKS} ranks, got {count}");
    let (room, account, share) = (Arc::new(Room::new(count)), Account::current(), parallel::threads() / count);
    let (line, memory) = (call::line(), Share::among(count));
    let run = |index: usize| {
        let _call = Call::resume(line);
        let rank = Rank::new(index, count, true, Box::new(Seat { index, room: Arc::clone(&room) }));
        let work = || parallel::with_threads(share, || memory.run(|| rank.run(&work)));
        let outcome = catch_unwind(AssertUnwindSafe(|| account.as_ref().map_or_else(work, |own| own.run(work))));
        if !matches!(outcome, Ok(Ok(_))) {
            room.abandon(index);
        }
        outcome
    };
    let outcomes: Vec<thread::Result<Result<R>>> = thread::scope(|scope| {
        let spawn = |index| {
            let builder = thread::Builder::new().name(format!("rank {index}"));
            builder.spawn_scoped(scope, move || run(index)).inspect_err(|_| room.abandon(index))
        };
        let handles: Vec<_> = (0..count).map(spawn).collect();
        let join = |handle: std::io::Result<thread::ScopedJoinHandle<_>>| match handle {
            Ok(handle) => handle.join()?,
            Err(error) => Ok(Err(error.into())),
        };
        handles.into_iter().map(join).collect()
    });
    let mut results =
        outcomes.into_iter().collect::<thread::Result<Vec<_>>>().unwrap_or_else(|panic| resume_unwind(panic));
    if let Some(first) = room.attendance().first_failed {
        results.swap_remove(first).context(format_args!("rank {first}"))?;
    }
    results.into_iter().collect()
}

/// What the ranks share. Each writes only its own parcels, and a barrier lies between any write and any read.
struct Room {
    attendance: Mutex<Attendance>,
    changed: Condvar,
    offers: Vec<RwLock<Parcel>>,
    /// Each rank's part of the result of an all-reduce.
    parts: Vec<RwLock<Parcel>>,
}

#[derive(Default)]
struct Attendance {
    waiting: usize,
    barriers_passed: u64,
    first_failed: Option<usize>,
}

impl Room {
    fn new(count: usize) -> Self {
        let parcels = || (0..count).map(|_| RwLock::default()).collect();
        Self { attendance: Mutex::default(), changed: Condvar::new(), offers: parcels(), parts: parcels() }
    }

    fn attendance(&self) -> MutexGuard<'_, Attendance> {
        self.attendance.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails every barrier that has not been passed.
    fn abandon(&self, index: usize) {
        self.attendance().first_failed.get_or_insert(index);
        self.changed.notify_all();
    }
}

struct Seat {
    index: usize,
    room: Arc<Room>,
}

impl Seat {
    /// Each rank combines one part of all offers, in the order of the ranks, and then fetches the other parts.
    fn reduce<T: Pod>(&mut self, bytes: &mut [u8], combine: impl Fn(T, T) -> T) -> Result<()> {
        write(&self.room.offers[self.index], bytes)?;
        self.barrier()?;
        let (len, part_len) = (bytes.len(), (bytes.len() / size_of::<T>()).div_ceil(self.room.parts.len()));
        let part = |index: usize| {
            let [start, end] = [index, index + 1].map(|edge| len.min(edge * part_len * size_of::<T>()));
            start..end
        };
        let own = &mut bytes[part(self.index)];
        own.copy_from_slice(&read(&self.room.offers[0]).bytes()[part(self.index)]);
        for offer in self.room.offers[1..].iter().map(read) {
            let offered: &[T] = bytemuck::cast_slice(&offer.bytes()[part(self.index)]);
            for (total, &value) in bytemuck::cast_slice_mut(own).iter_mut().zip(offered) {
                *total = combine(*total, value);
            }
        }
        write(&self.room.parts[self.index], own)?;
        self.barrier()?;
        for (index, parcel) in self.room.parts.iter().enumerate().filter(|&(index, _)| index != self.index) {
            bytes[part(index)].copy_from_slice(read(parcel).bytes());
        }
        Ok(())
    }
}

impl Collective for Seat {
    fn broadcast(&mut self, bytes: &mut [u8], root: usize) -> Result<()> {
        if self.index == root {
            write(&self.room.offers[root], bytes)?;
        }
        self.barrier()?;
        if self.index != root {
            bytes.copy_from_slice(read(&self.room.offers[root]).bytes());
        }
        self.barrier()
    }

    fn all_reduce(&mut self, bytes: &mut [u8], combination: Combination) -> Result<()> {
        match combination {
            Combination::SumF32 => self.reduce(bytes, |total: f32, value| total + value),
            Combination::SumF64 => self.reduce(bytes, |total: f64, value| total + value),
            Combination::SumI64 => self.reduce(bytes, i64::wrapping_add),
            Combination::MaxI64 => self.reduce(bytes, i64::max),
        }
    }

    fn barrier(&mut self) -> Result<()> {
        let mut attendance = self.room.attendance();
        let this = attendance.barriers_passed;
        attendance.waiting += 1;
        if attendance.waiting == self.room.offers.len() && attendance.first_failed.is_none() {
            (attendance.waiting, attendance.barriers_passed) = (0, this + 1);
            self.room.changed.notify_all();
        }
        while attendance.barriers_passed == this {
            if let Some(failed) = attendance.first_failed {
                return Err(Error::new(ErrorKind::Io, format!("rank {failed} has failed")));
            }
            attendance = self.room.changed.wait(attendance).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }
}

fn read(parcel: &RwLock<Parcel>) -> RwLockReadGuard<'_, Parcel> {
    parcel.read().unwrap_or_else(PoisonError::into_inner)
}

fn write(parcel: &RwLock<Parcel>, bytes: &[u8]) -> Result<()> {
    parcel.write().unwrap_or_else(PoisonError::into_inner).fill(bytes)
}
