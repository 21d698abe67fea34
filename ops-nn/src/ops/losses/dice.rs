//! The soft Dice loss, for segmentation.

use autograd::{Operand, Var};
use tensor_core::{Context, Result, ensure, located};

use super::target::target_for;

/// 1 − (2Σxt + s)/(Σx + Σt + s) for each sample and channel, averaged over both.
///
/// The prediction x and the target t are probabilities, batch × channels × spatial axes, and the sums run over the
/// spatial axes. The prediction is not saved, unless the target wants a gradient.
#[derive(Clone, Debug)]
#[must_use]
pub struct Dice {
    smoothing: f64,
    divisor: Option<f64>,
}

impl Default for Dice {
    fn default() -> Self {
        Self::new()
    }
}

#[located]
impl Dice {
    /// The loss with a smoothing s of 1.
    pub fn new() -> Self {
        Self { smoothing: 1.0, divisor: None }
    }

    /// Sets s, which keeps a channel that is empty in both from giving 0/0.
    pub fn smoothing(self, smoothing: f64) -> Self {
        Self { smoothing, ..self }
    }

    /// Divides the sum over channels by this, and not by their number.
    pub fn divisor(self, divisor: f64) -> Self {
        Self { divisor: Some(divisor), ..self }
    }

    /// The loss.
    pub fn forward<'t>(&self, prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
        let run = || {
            let (&Self { smoothing, divisor }, rank, prediction) = (self, prediction.rank(), prediction.widened()?);
            ensure!(
                rank >= 3,
                Shape,
                "the prediction must be batch × channels × spatial axes, got the shape {}",
                prediction.shape()
            );
            ensure!(
                smoothing.is_finite()
                    && smoothing >= 0.0
                    && divisor.is_none_or(|divisor| divisor.is_finite() && divisor > 0.0),
                Argument,
                "the smoothing must be finite and not negative, and the divisor finite and positive, got {self:?}"
            );
            let target = target_for(&prediction, target)?;
            let count = prediction.length(0)? as f64 * divisor.unwrap_or(prediction.length(1)? as f64);
            let sizes = (prediction.clone().sum_over(2..rank)? + target.clone().sum_over(2..rank))?;
            // The loss is Σ(x − 2xt + t)/(Σx + Σt + s), which does not cancel when the prediction is nearly right.
            let mismatches = ((((&prediction * &target)? * -2.0)? + prediction)? + target)?.sum_over(2..rank)?;
            (mismatches / (sizes + smoothing))?.sum()? / count
        };
        run().context("dice")
    }
}
