#![doc = include_str!("../README.md")]

mod init;

pub use autograd::{Error, Result};
pub use init::Init;
