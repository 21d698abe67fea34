//! Choosing points: from a cloud, and from the surface of a mesh.

mod farthest;
mod mesh;

pub use farthest::{FarthestPoints, Start};
pub use mesh::{MeshSamples, sample_mesh};
