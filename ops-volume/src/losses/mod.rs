//! The losses of segmentation, from logits and integer labels.
//!
//! One op [tallies](tally) a few sums for each sample and class, and each loss is a short formula in those.

mod dice;
mod focal;
mod tally;

use autograd::Var;
use tensor_core::{Result, Tensor, ensure};

pub use dice::DiceCrossEntropy;
pub use focal::Focal;

/// One weight for each class, beside the sums `like`. Without any, they are 1.
fn class_weights(weights: Option<&[f64]>, like: &Var) -> Result<Tensor> {
    let classes = like.length(1)?;
    let Some(weights) = weights else { return Tensor::full_on([classes], 1.0, like.dtype(), like.device()) };
    ensure!(weights.len() == classes, Shape, "{classes} channels need as many weights, got {}", weights.len());
    ensure!(
        weights.iter().all(|weight| (0.0..f64::INFINITY).contains(weight)),
        Argument,
        "the weights must be finite and not negative, got {weights:?}"
    );
    Tensor::from_slice(weights, [classes])?.to_device(like.device())
}
