//! The ledger, which counts every byte of tensor storage and of large scratch.
//!
//! [`Account::process`] counts all of a device's memory, and an [`Account::new`] counts one piece of work. Kernels
//! take their scratch as a [`Buffer`], or declare memory that they get elsewhere with a [`Reservation`]. An exceeded
//! budget and a failed allocation are both errors of the kind [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
//!
//! Freed buffers of 64 KiB or more wait in a bounded cache, because fresh memory costs a page fault for each page.

mod account;
#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod buffer;
mod cache;
mod keeper;
mod lines;
mod optional;
mod reservation;
mod trim;

pub use account::{Account, Refusal, Usage};
pub use buffer::{Buffer, Plain};
pub use cache::{cache_limit, empty_cache, set_cache_limit};
pub use keeper::Keeper;
pub(crate) use optional::if_there_is_room;
pub use reservation::Reservation;

/// The bytes in a mebibyte.
pub const MIB: usize = 1 << 20;
