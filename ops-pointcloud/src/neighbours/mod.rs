//! Ops that pair points with their neighbours. Each searches, and leaves the gradient to [`pairs`].

mod cuda;
mod nearest;
mod pairs;
mod several;

use autograd::Var;
use tensor_core::Tensor;

pub(crate) use nearest::nearest_pairs;
pub use nearest::nndistance;
pub use several::{ball_query, interpolate, knn};

/// The neighbours of each point. A slot without one holds the distance 0 and the index −1.
///
/// If either cloud of a pair has a coordinate that is not finite, the pair's distances and gradients are NaN and its
/// indices −1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Neighbours<'t> {
    /// The distances, through which gradients reach both clouds. The choice of neighbours is a constant.
    pub distances: Var<'t>,
    /// The neighbours' places in their cloud, as `i64`s.
    pub indices: Tensor,
}
