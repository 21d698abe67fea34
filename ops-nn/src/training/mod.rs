//! What a training loop is made of: batches, optimisers, schedules, metrics, storage and ranks.

pub mod data;
mod listing;
pub(crate) mod metrics;
pub(crate) mod optimizers;
pub mod parallel;
pub mod schedule;
#[cfg(feature = "safetensors")]
pub(crate) mod storage;
