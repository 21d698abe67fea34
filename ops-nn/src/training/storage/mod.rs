//! Models and whole runs in safetensors files.

mod checkpoint;
mod checksum;
mod divergence;
mod format;
mod json;
mod unread;
mod weights;

pub use checkpoint::Checkpoint;
pub use weights::{Mismatch, Weights};
