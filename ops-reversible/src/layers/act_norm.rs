//! Glow's activation normalisation.

use autograd::{Module, Param, Var};
use tensor_core::{Context, DType, Result, Tensor, ensure, located};

use crate::by_run::invertible_by_run;
use crate::call::{Call, Mapped};

/// A learnt scale and shift for each channel (Kingma and Dhariwal, 2018): y = (x − mean)/deviation·exp(log_scale) + shift.
///
/// The first batch that passes forwards in training sets `mean` and `deviation` for good, so that its output starts with the
/// mean 0 and the variance 1. They are buffers, which checkpoints hold and data-parallel ranks agree on. A batch whose statistics
/// are not finite sets nothing, and a channel that is constant in it keeps the deviation 1.
#[derive(Debug, Module)]
pub struct ActNorm {
    log_scale: Param,
    shift: Param,
    mean: Param,
    deviation: Param,
    /// 1 once a batch has been measured.
    batches: Param,
}

#[located]
impl ActNorm {
    /// A layer for inputs of the shape `[N, channels, …]`. It is the identity until it has seen a batch.
    pub fn new(channels: usize) -> Result<Self> {
        let zeros = || Tensor::zeros([channels], DType::F32).context("actnorm");
        Ok(Self {
            log_scale: Param::new(zeros()?),
            shift: Param::new(zeros()?),
            mean: Param::buffer(zeros()?),
            deviation: Param::buffer(Tensor::ones([channels], DType::F32)?),
            batches: Param::buffer(Tensor::scalar(0i64)?),
        })
    }

    fn run<'t>(&self, x: Var<'t>, _: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
        let (tape, channels, shape) = (x.tape(), self.mean.value().len(), x.shape().clone());
        ensure!(shape.get(1) == Some(&channels), Shape, "the shape must be [N, {channels}, …], got {shape}");
        // The count is read past the tape, so a replay measures nothing, and reads the statistics that the first run set.
        if tape.is_training() && !call.is_inverse && self.batches.value().item::<i64>()? == 0 {
            self.measure(&x)?;
        }
        let log_factor = (tape.param(&self.log_scale)? - tape.read(&self.deviation)?.ln())?;
        let (mean, shift) = (tape.input(tape.read(&self.mean)?), tape.param(&self.shift)?);
        let (before, log_factor, after) =
            if call.is_inverse { (shift, (-log_factor)?, mean) } else { (mean, log_factor, shift) };
        let each = |values: Var<'t>| (2..shape.len()).try_fold(values, |values, _| values.unsqueeze(-1));
        let y = (((x - each(before))? * each(log_factor.clone().exp()?))? + each(after))?;
        let cells = shape[2..].iter().product::<usize>() as f64;
        let log_determinant = call.wants_log_determinant.then(|| (log_factor.sum()? * cells)?.expand([shape[0]]));
        Ok((y, log_determinant.transpose()?))
    }

    fn measure(&self, x: &Var) -> Result<()> {
        let (tape, axes): (_, Vec<usize>) = (x.tape(), (0..x.rank()).filter(|&axis| axis != 1).collect());
        let (mean, deviation) = (x.value().mean_over(&axes[..])?, x.value().variance_with(&axes[..], 0)?.sqrt()?);
        if (&mean + &deviation)?.is_finite()?.all()?.item()? {
            tape.update(&self.mean, mean)?;
            tape.update(&self.deviation, deviation.masked_fill(&deviation.equal(0)?, 1.0)?)?;
            tape.update(&self.batches, self.batches.value().full_like(1.0)?)?;
        }
        Ok(())
    }
}

invertible_by_run!(ActNorm, "actnorm");
