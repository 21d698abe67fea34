//! Data-parallel training. Most tests run on threads, and `processes` runs the same jobs on MPI's ranks.

mod agreement;
mod failures;
mod jobs;
#[cfg(feature = "mpi")]
mod processes;
