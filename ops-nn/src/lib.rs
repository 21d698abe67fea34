#![doc = include_str!("../README.md")]

mod activations;
mod init;
mod lanes;
mod layers;
mod losses;
mod norms;
mod optimizers;

pub use activations::*;
pub use autograd::{Error, Result};
pub use init::Init;
pub use layers::*;
pub use losses::*;
pub use norms::*;
pub use optimizers::*;
