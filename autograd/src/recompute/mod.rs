//! Running part of a step again during backward, instead of keeping its graph.

mod checkpoint;
mod fingerprint;
mod replay;

pub use checkpoint::{Checkpointed, checkpoint, checkpoint_many};
pub use fingerprint::Fingerprint;
pub use replay::Replay;
