//! Ranks as the processes of an MPI job.

use std::io::{Write, stderr, stdout};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::Pod;
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};
use tensor_core::{Result, bail, ensure, located};

use super::collective::{Collective, Combination, Parcel};
use super::rank::Rank;

/// Starts MPI, runs `work` as this process's rank, and shuts MPI down. A program that `mpirun` did not start is one rank.
///
/// If one of several ranks returns an error or panics, it prints why and aborts the whole job with status 1, since the
/// others would wait for it for ever. MPI can be started only once in a process.
#[located]
pub fn mpi<R>(work: impl FnOnce(&Rank) -> Result<R>) -> Result<R> {
    // The kernels have threads, but a `Rank` cannot leave this one.
    let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Funneled) else {
        bail!(Argument, "mpi: MPI can be started only once in a process; do all parallel work in one call")
    };
    ensure!(threading >= Threading::Funneled, Argument, "mpi: this MPI library does not allow a process any threads");
    let world = universe.world();
    let (index, count) = (world.rank() as usize, world.size() as usize);
    let rank = Rank::new(index, count, false, Box::new(World { world: universe.world(), outgoing: Parcel::default() }));
    let outcome = catch_unwind(AssertUnwindSafe(|| rank.run(work)));
    if count > 1 && !matches!(outcome, Ok(Ok(_))) {
        // A panic has printed its message already, and nothing here may panic in turn.
        if let Ok(Err(error)) = &outcome {
            _ = stderr().write_all(format!("Error: rank {index}: {error}\n").as_bytes());
        }
        _ = stdout().flush();
        world.abort(1);
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// The `mpi` crate drops return codes, so this relies on MPI's default handler, which ends the job on any error.
///
/// MPI counts in `i32`, which a bucket never reaches. The crate has no all-reduce in place, hence the outgoing copy.
struct World {
    world: SimpleCommunicator,
    outgoing: Parcel,
}

impl World {
    fn reduce<T: Pod + Equivalence>(&self, bytes: &mut [u8], operation: SystemOperation) {
        let outgoing: &[T] = bytemuck::cast_slice(self.outgoing.bytes());
        self.world.all_reduce_into(outgoing, bytemuck::cast_slice_mut::<u8, T>(bytes), operation);
    }
}

impl Collective for World {
    fn broadcast(&mut self, bytes: &mut [u8], root: usize) -> Result<()> {
        self.world.process_at_rank(root as mpi::Rank).broadcast_into(bytes);
        Ok(())
    }

    fn all_reduce(&mut self, bytes: &mut [u8], combination: Combination) -> Result<()> {
        self.outgoing.fill(bytes)?;
        match combination {
            Combination::SumF32 => self.reduce::<f32>(bytes, SystemOperation::sum()),
            Combination::SumF64 => self.reduce::<f64>(bytes, SystemOperation::sum()),
            Combination::SumI64 => self.reduce::<i64>(bytes, SystemOperation::sum()),
            Combination::MaxI64 => self.reduce::<i64>(bytes, SystemOperation::max()),
        }
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        self.world.barrier();
        Ok(())
    }
}
