//! Running part of a step again during backward, instead of keeping its graph.

mod checkpoint;
mod constants;
mod fingerprint;
mod replay;

pub use checkpoint::{Checkpointed, checkpoint, checkpoint_many};
pub(crate) use constants::Constants;
pub use fingerprint::Fingerprint;
pub use replay::Replay;
