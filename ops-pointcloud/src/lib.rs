#![doc = include_str!("../README.md")]

mod batch;
mod chamfer;
mod distance;
#[cfg(feature = "ply")]
pub mod files;
mod gather;
mod neighbours;
mod search;

pub use autograd::{Error, Result};
pub use batch::Batch;
pub use chamfer::{BatchReduction, Chamfer, PointReduction, Terms, WithNormals, chamfer};
pub use distance::Distance;
pub use gather::gather;
pub use neighbours::{Neighbours, nndistance};
