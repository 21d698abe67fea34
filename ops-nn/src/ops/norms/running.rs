//! The moving averages that batch and instance norm use in evaluation.

use autograd::{Module, Param, Tape};
use tensor_core::{DType, INFER, Result, Tensor, ensure};

/// The buffers of a norm that tracks its inputs, with PyTorch's names.
///
/// A batch that would make any of them NaN or infinite changes none of them, so training can go on after it.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct RunningStatistics {
    /// The moving average of each channel's mean. It starts at 0.
    #[module(rename = "running_mean")]
    pub mean: Param,
    /// The moving average of each channel's unbiased variance. It starts at 1.
    #[module(rename = "running_var")]
    pub variance: Param,
    /// An `i64` scalar that counts the training batches of a batch norm. As in PyTorch, instance norm leaves it at 0.
    #[module(rename = "num_batches_tracked")]
    pub batches: Param,
}

impl RunningStatistics {
    #[track_caller]
    pub(super) fn new(channels: usize) -> Result<Self> {
        Ok(Self {
            mean: Param::buffer(Tensor::zeros([channels], DType::F32)?),
            variance: Param::buffer(Tensor::ones([channels], DType::F32)?),
            batches: Param::buffer(Tensor::scalar(0i64)?),
        })
    }

    /// Each channel's mean and variance as a row of an `f64` matrix.
    pub(super) fn read(&self, tape: &Tape, channels: usize) -> Result<Tensor> {
        let moments = Tensor::stack(&[tape.read(&self.mean)?, tape.read(&self.variance)?], -1)?;
        let got = self.mean.value().shape().clone();
        ensure!(got == [channels], Shape, "the running statistics must have the shape [{channels}], got {got}");
        moments.to_dtype(DType::F64)
    }

    /// Moves towards the average over samples of `moments`, each of which was taken from `count` values. An error
    /// changes nothing, and nor does a batch that would leave a statistic that is not finite.
    pub(super) fn track(
        &self,
        tape: &Tape,
        old: Tensor,
        (moments, count): (Tensor, usize),
        momentum: f64,
        counts_batches: bool,
    ) -> Result<()> {
        ensure!((0.0..=1.0).contains(&momentum), Argument, "the momentum must be from 0 to 1, got {momentum}");
        let (shares, like) = ([momentum, momentum * count as f64 / (count - 1) as f64], self.mean.value());
        let [mean, variance, taken] = if old.is_cuda() {
            super::cuda::channels::track(&like, [&old, &moments], 1.0 - momentum, shares)?
        } else {
            let seen = moments.reshape([INFER, old.shape()[0], 2])?.mean_over(0)?;
            let new =
                (&old * (1.0 - momentum) + (seen * Tensor::from_slice(&shares, [2])?)?)?.to_dtype(like.dtype())?;
            let is_taken = new.is_finite()?.all()?.item::<bool>()?;
            let new = if is_taken { new } else { old.to_dtype(like.dtype())? };
            [new.select(1, 0)?.copy()?, new.select(1, 1)?.copy()?, Tensor::scalar(i64::from(is_taken))?]
        };
        let batches = tape.read(&self.batches)?;
        tape.update(&self.batches, if counts_batches { (batches + taken)? } else { batches })?;
        tape.update(&self.mean, mean)?;
        tape.update(&self.variance, variance)
    }
}
