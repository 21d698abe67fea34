#![doc = include_str!("../README.md")]

mod adaptive;
mod blocks;
mod dct;
mod family;
mod fused;
mod general;
mod sample;
mod wavelet;

pub use adaptive::{AdaptiveLoss, AdaptiveOptions, Channels, ColourSpace, ImageBasis, SHARED_AXIS};
pub use autograd::{Error, Result};
pub use dct::{dct, inverse_dct};
pub use general::{general_loss, general_nll, log_partition};
pub use sample::sample_residuals;
pub use wavelet::{Wavelet, wavelet_transform};
