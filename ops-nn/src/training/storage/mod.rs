//! Models and whole runs in safetensors files.

mod checkpoint;
mod weights;

pub use checkpoint::Checkpoint;
pub use weights::{Mismatch, Weights};
