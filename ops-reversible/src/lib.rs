#![doc = include_str!("../README.md")]

pub use autograd::{Error, Result};
