//! Ops on batches of signals, images and volumes: N × C × one to three spatial axes.

mod conv;
mod images;
mod pool;
mod resample;
mod rows;
mod shuffle;
mod upsample;
mod window;

pub use conv::{Conv, ConvOptions, conv, conv_transpose};
pub use pool::{AvgPool, MaxPool, adaptive_avg_pool, adaptive_max_pool, global_avg_pool, global_max_pool};
pub use shuffle::{pixel_shuffle, pixel_unshuffle};
pub use upsample::{Interpolation, Upsample};
pub use window::Sides;
