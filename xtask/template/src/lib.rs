#![doc = include_str!("../README.md")]

mod softplus;

pub use autograd::{Error, Result};
pub use softplus::softplus;
