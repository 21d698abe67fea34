#![doc = include_str!("../README.md")]

mod by_run;
mod call;
mod half;
mod invertible;
mod layers;
mod sequence;
mod stage;
mod state;

pub use autograd::{Error, Result};
pub use invertible::Invertible;
#[cfg(feature = "linalg")]
pub use layers::InvertibleConv;
pub use layers::{ActNorm, AdditiveCoupling, AffineCoupling, ChannelPermutation, InvertibleResample};
pub use sequence::ReversibleSequence;
