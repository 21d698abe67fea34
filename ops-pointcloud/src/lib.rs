#![doc = include_str!("../README.md")]

mod batch;
mod chamfer;
mod device;
mod distance;
#[cfg(feature = "files")]
pub mod files;
mod gather;
mod grouping;
mod inspect;
mod metrics;
mod neighbours;
mod sampling;
mod search;
mod transport;

pub use autograd::{Error, Result};
pub use batch::Batch;
pub use chamfer::{BatchReduction, Chamfer, PointReduction, Terms, WithNormals, chamfer};
pub use distance::Distance;
pub use gather::gather;
pub use grouping::{EmptySlots, UnitBall, group, max_pool, to_unit_ball};
pub use metrics::{FScore, Metrics};
pub use neighbours::{Neighbours, ball_query, interpolate, knn, nndistance};
pub use sampling::{FarthestPoints, MeshSamples, Start, sample_mesh};
pub use transport::{Convergence, Divergence, Emd, Plan, Sinkhorn, Transport};
