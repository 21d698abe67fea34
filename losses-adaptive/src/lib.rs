#![doc = include_str!("../README.md")]

mod adaptive;
mod blocks;
mod dct;
mod family;
mod fused;
mod general;
mod prefetch;
mod sample;
mod wavelet;

pub use adaptive::{AdaptiveLoss, Channels, ColorSpace, Options, Representation, SHARED};
pub use autograd::{Error, Result};
pub use dct::{dct, inverse_dct};
pub use general::{general_loss, log_partition, negative_log_likelihood};
pub use sample::sample;
pub use wavelet::{Wavelet, wavelet_transform};

#[cfg(doctest)]
#[doc = include_str!("../../docs/robust-losses.md")]
#[doc = include_str!("../../docs/cuda.md")]
struct Guide;

/// The project's README trains with this loss.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Introduction;
