#![doc = include_str!("../README.md")]

mod invertible;
mod layers;
mod sequence;
mod stage;
mod state;

pub use autograd::{Error, Result};
pub use invertible::Invertible;
pub use layers::{Additive, Affine, Permutation, Resample};
pub use sequence::Sequence;

#[cfg(doctest)]
#[doc = include_str!("../../docs/reversible.md")]
struct Guide;
