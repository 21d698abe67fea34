//! The focal loss of Lin et al. (2017).

use autograd::{Operand, Var};
use tensor_core::{Context, Result, ensure, located};

use super::class_weights;
use super::tally::Formula;

/// MONAI's `FocalLoss`, with `use_softmax` and `to_onehot_y`: a cross-entropy in which a voxel whose truth has the probability p counts
/// (1 − p)^γ times.
///
/// As there, the mean is over samples, channels and voxels. It saves the logits, and writes their gradient over them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Focal {
    formula: Formula,
    has_background: bool,
    alpha: Option<f64>,
    class_weights: Option<Vec<f64>>,
}

impl Default for Focal {
    fn default() -> Self {
        Self::new()
    }
}

#[located]
impl Focal {
    /// γ is 2, and each channel is a class of a softmax. A single channel is the sigmoid of the label 1.
    pub fn new() -> Self {
        Self {
            formula: Formula { gamma: 2.0, ..Formula::default() },
            has_background: true,
            alpha: None,
            class_weights: None,
        }
    }

    /// Sets γ. With 0, all voxels count alike.
    pub fn gamma(self, gamma: f64) -> Self {
        Self { formula: Formula { gamma, ..self.formula }, ..self }
    }

    /// Weighs the foreground by α and the background by 1 − α: class 0 of a softmax, or the negative voxels of a sigmoid.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha: Some(alpha), ..self }
    }

    /// Gives each channel a sigmoid of its own.
    pub fn sigmoid(self) -> Self {
        Self { formula: Formula { is_sigmoid: true, ..self.formula }, ..self }
    }

    /// As [`DiceCrossEntropy::regions`](crate::DiceCrossEntropy::regions).
    pub fn regions(self, regions: &[&[u16]]) -> Self {
        Self { formula: self.formula.with_regions(regions), ..self }
    }

    /// Leaves channel 0 out of the mean, unless it is the only one. Unlike in MONAI, it stays in the softmax.
    pub fn without_background(self) -> Self {
        Self { has_background: false, ..self }
    }

    /// Weighs each channel.
    pub fn class_weights(self, weights: impl Into<Vec<f64>>) -> Self {
        Self { class_weights: Some(weights.into()), ..self }
    }

    /// The loss of `logits`, `[N, C, sides…]`, for integer `labels`, `[N, sides…]` or `[N, 1, sides…]`.
    pub fn forward<'t>(&self, logits: Var<'t>, labels: impl Operand<'t>) -> Result<Var<'t>> {
        let run = || {
            let (gamma, dtype, [positive, negative]) =
                (self.formula.gamma, logits.dtype(), self.alpha.map_or([1.0; 2], |alpha| [alpha, 1.0 - alpha]));
            ensure!(
                (0.0..f64::INFINITY).contains(&gamma),
                Argument,
                "gamma must be finite and not negative, got {gamma}"
            );
            ensure!((0.0..=1.0).contains(&positive), Argument, "alpha must be from 0 to 1, got {positive}");
            let sums = self.formula.tally(logits, labels)?;
            let (weights, classes) = (class_weights(self.class_weights.as_deref(), &sums.hits)?, sums.hits.length(1)?);
            let terms = if sums.is_sigmoid {
                (&sums.hits * positive)? + (&sums.others * negative)?
            } else {
                let shares: Vec<f64> = (0..classes).map(|class| if class == 0 { negative } else { positive }).collect();
                &sums.hits * class_weights(Some(&shares), &sums.hits)?
            };
            let first = usize::from(!self.has_background && classes > 1);
            ((terms? * weights)?.narrow(1, first..)?.mean()? / sums.voxels as f64)?.to_dtype(dtype)
        };
        run().context("focal")
    }
}
