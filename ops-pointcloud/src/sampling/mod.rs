//! Choosing points: from a cloud, and from the surface of a mesh.

mod farthest;
mod voxels;

pub use farthest::{FarthestPoints, Start};
pub use voxels::{Voxels, voxel_downsample};
