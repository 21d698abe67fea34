#![doc = include_str!("../README.md")]

#[cfg(feature = "ply")]
pub mod files;

pub use autograd::{Error, Result};
