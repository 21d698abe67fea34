//! Cross-entropy and the negative log-likelihood.

use autograd::{Operand, Var};
use tensor_core::{Context, DType, Result, Tensor, ensure, located};

use super::reduction::Reduction;
use super::target::target_for;
use super::weigh::weigh;
use crate::log_softmax;

const IGNORED: i64 = -100;

/// The mean cross-entropy of `logits` against class indices or probabilities. [`CrossEntropy`] has the options.
#[located]
pub fn cross_entropy<'t>(logits: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    CrossEntropy::new().forward(logits, target)
}

/// Like [`cross_entropy`], for log-probabilities.
#[located]
pub fn nll<'t>(log_probabilities: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    CrossEntropy::new().nll(log_probabilities, target)
}

/// Cross-entropy with PyTorch's options.
///
/// The input is batch × classes × any further axes. An integer target holds class indices and lacks the class axis; a
/// float one holds probabilities and has the input's shape. The log-probabilities take the place of the logits, and are
/// the only tensor of that size that is saved.
///
/// A term with an ignored index, a weight of 0 or a probability of 0 is left out, even if its logit is NaN or −∞.
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossEntropy {
    class_weights: Option<Tensor>,
    ignore_index: i64,
    label_smoothing: f64,
    reduction: Reduction,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self::new()
    }
}

#[located]
impl CrossEntropy {
    /// The mean, without weights or smoothing. The index −100 is ignored.
    pub fn new() -> Self {
        Self { class_weights: None, ignore_index: IGNORED, label_smoothing: 0.0, reduction: Reduction::Mean }
    }

    /// Gives each class a weight. With indices, the mean then divides by the sum of the targets' weights.
    pub fn class_weights(self, weights: Tensor) -> Self {
        Self { class_weights: Some(weights), ..self }
    }

    /// Leaves out the positions that have this index.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// Spreads this share of each target evenly over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }

    /// Sets how the positions are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The loss of logits.
    pub fn forward<'t>(&self, logits: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
        let target = target.into_var(&logits)?;
        let run = || {
            self.validate(&logits)?;
            self.loss(log_softmax(logits, 1)?, target)
        };
        run().context("cross_entropy")
    }

    /// The loss of log-probabilities.
    pub fn nll<'t>(&self, log_probabilities: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
        let target = target.into_var(&log_probabilities)?;
        self.validate(&log_probabilities).and_then(|()| self.loss(log_probabilities.widened()?, target)).context("nll")
    }

    fn validate(&self, x: &Var) -> Result<()> {
        let (shape, smoothing) = (x.shape(), self.label_smoothing);
        ensure!(
            shape.len() >= 2 && shape[1] > 0,
            Shape,
            "the input must be batch × classes × any further axes, with at least one class, got the shape {shape}"
        );
        ensure!((0.0..=1.0).contains(&smoothing), Argument, "the smoothing must be from 0 to 1, got {smoothing}");
        if let Some(weights) = self.class_weights.as_ref().map(Tensor::shape) {
            ensure!(weights == [shape[1]], Shape, "{} classes need as many weights, got the shape {weights}", shape[1]);
        }
        Ok(())
    }

    fn loss<'t>(&self, log_probabilities: Var<'t>, target: Var<'t>) -> Result<Var<'t>> {
        let (dtype, device) = (log_probabilities.dtype(), log_probabilities.value().device());
        let weights = self.class_weights.as_ref().map(|weights| weights.to_dtype(dtype)?.to_device(device));
        let weights = weights.transpose()?;
        let (likelihoods, count) = if target.dtype().is_float() {
            self.of_probabilities(log_probabilities, target, weights)?
        } else {
            self.of_indices(log_probabilities, target.value(), weights)?
        };
        match self.reduction {
            Reduction::Mean => likelihoods.sum()? / -count,
            Reduction::Sum => likelihoods.sum()? * -1,
            Reduction::None => -likelihoods,
        }
    }

    /// The weighted log-likelihood of each position, and what their mean divides by.
    fn of_probabilities<'t>(&self, x: Var<'t>, target: Var<'t>, weights: Option<Tensor>) -> Result<(Var<'t>, Tensor)> {
        // One number is far likelier to be meant as a class than as the probability of every class.
        ensure!(
            target.rank() > 0,
            Shape,
            "the target must be a tensor of class indices or of probabilities for the shape {}, got one float",
            x.shape()
        );
        let (mut target, smoothing) =
            (target_for(&x, target).context("a float target holds probabilities")?, self.label_smoothing);
        if smoothing > 0.0 {
            target = ((target * (1.0 - smoothing))? + smoothing / x.length(1)? as f64)?;
        }
        let likelihoods = sum_classes(weigh(x, target)?, weights.as_ref())?;
        let count = likelihoods.value().scalar_like(likelihoods.value().len() as f64)?;
        Ok((likelihoods, count))
    }

    fn of_indices<'t>(&self, x: Var<'t>, target: &Tensor, weights: Option<Tensor>) -> Result<(Var<'t>, Tensor)> {
        let (positions, smoothing) = (x.shape().replace_axis(1, &[]), self.label_smoothing);
        ensure!(
            *target.shape() == positions,
            Shape,
            "class indices for the shape {} must have the shape {positions}, got {}",
            x.shape(),
            target.shape()
        );
        let target = target.to_dtype(DType::I64)?;
        let is_ignored = target.equal(self.ignored_like(&target)?)?;
        // A GPU knows the range of labels that were uploaded, but would be waited for to check new ones.
        let is_in_range =
            target.is_cuda() && self.ignore_index == IGNORED && target.checked_indices(x.length(1)?).is_ok();
        let target = if is_in_range { target } else { target.masked_fill(&is_ignored, 0.0)? };
        // Like any indices, labels on the host serve for any device.
        let is_ignored = is_ignored.to_device(x.value().device())?;
        let mut likelihoods = x.clone().gather(1, &target.unsqueeze(1)?)?.squeeze([1])?;
        let count = if let Some(weights) = &weights {
            let chosen = weights.index_select(0, &target.reshape([target.len()])?)?.reshape(positions)?;
            likelihoods = weigh(likelihoods, &chosen)?;
            chosen.masked_fill(&is_ignored, 0.0)?.sum()?
        } else {
            (!is_ignored.clone())?.sum()?.to_dtype(x.dtype())?
        };
        if smoothing > 0.0 {
            let even_share = smoothing / x.length(1)? as f64;
            likelihoods = (weigh(likelihoods, 1.0 - smoothing)? + sum_classes(x, weights.as_ref())? * even_share)?;
        }
        Ok((likelihoods.masked_fill(&is_ignored, 0.0)?, count))
    }

    /// The ignored index on the device of `target`. Only a huge one is uploaded.
    fn ignored_like(&self, target: &Tensor) -> Result<Tensor> {
        match i32::try_from(self.ignore_index) {
            Ok(index) => target.scalar_like(index.into()),
            Err(_) => Tensor::scalar(self.ignore_index)?.to_device(target.device()),
        }
    }
}

fn sum_classes<'t>(x: Var<'t>, weights: Option<&Tensor>) -> Result<Var<'t>> {
    match weights {
        Some(weights) => weigh(x.move_axis(1, -1)?, weights)?.sum_over(-1),
        None => x.sum_over(1),
    }
}
