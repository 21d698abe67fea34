//! Running part of a step again during backward, instead of keeping what it made.

mod checkpoint;
mod constants;
mod fingerprint;
pub(crate) mod recipe;
pub(crate) mod repeat;
mod replay;

pub use checkpoint::{Checkpointed, checkpoint, checkpoint_many};
pub(crate) use constants::Constants;
pub use fingerprint::Fingerprint;
pub use replay::Replay;
