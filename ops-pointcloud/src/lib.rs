#![doc = include_str!("../README.md")]

#[cfg(feature = "linalg")]
mod alignment;
mod batch;
mod cdist;
mod chamfer;
mod device;
mod distance;
#[cfg(feature = "files")]
pub mod files;
mod gather;
mod grouping;
mod inspect;
mod mesh;
mod metrics;
mod neighbours;
#[cfg(feature = "linalg")]
mod normals;
mod sampling;
mod search;
mod transport;

#[cfg(feature = "linalg")]
pub use alignment::{Alignment, Icp, Similarity};
pub use autograd::{Error, Result};
pub use batch::Batch;
pub use cdist::cdist;
pub use chamfer::{BatchReduction, Chamfer, PointReduction, Terms, WithNormals, chamfer};
pub use distance::Distance;
pub use gather::gather;
pub use grouping::{EmptySlots, UnitBall, group, max_pool, to_unit_ball};
pub use mesh::{
    Laplacian, MeshSamples, Meshes, ico_sphere, mesh_edge_loss, mesh_laplacian_smoothing, mesh_normal_consistency,
    sample_mesh, surface_distance,
};
pub use metrics::{FScore, Metrics};
pub use neighbours::{Neighbours, ball_query, interpolate, knn, nndistance};
#[cfg(feature = "linalg")]
pub use normals::estimate_normals;
pub use sampling::{FarthestPoints, Start, Voxels, voxel_downsample};
pub use transport::{Convergence, Divergence, Emd, Plan, Sinkhorn, Transport};
