#![doc = include_str!("../README.md")]

mod activations;
mod attention;
pub mod data;
mod init;
mod lanes;
mod launch;
mod layers;
mod losses;
mod metrics;
mod norms;
mod optimizers;
pub mod parallel;
pub mod schedule;
mod spatial;
#[cfg(feature = "safetensors")]
mod storage;

pub use activations::*;
pub use attention::*;
pub use autograd::{Error, Result};
pub use init::Init;
pub use layers::*;
pub use losses::*;
pub use metrics::*;
pub use norms::*;
pub use optimizers::*;
pub use spatial::*;
#[cfg(feature = "safetensors")]
pub use storage::*;

#[cfg(doctest)]
#[doc = include_str!("../../docs/layers.md")]
struct LayersGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/training.md")]
struct TrainingGuide;
