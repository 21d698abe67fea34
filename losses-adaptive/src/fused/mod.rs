//! The one op behind every loss here: from residuals and latents to the loss, its weighting and its sum in one pass.
//!
//! It saves the residuals and nothing else of their size. The backward pass computes all else again, which is faster
//! than reading it from memory, and writes the residuals' gradient over them.

mod arrangement;
mod cpu;

use autograd::{Backward, Fixed, Forward, One, Op, Saved};
use tensor_core::{Result, Shape, Tensor, with_float};

use crate::family::Formula;
use arrangement::Arrangement;
use cpu::Kernel;

/// Its inputs are the residuals, and the shape and scale inputs of the formula, which broadcast to the residuals.
#[derive(Clone, Saved)]
pub(crate) struct RobustLoss {
    #[saved(skip)]
    formula: Formula,
    /// If set, the output is the sum of the losses times this.
    sum_factor: Option<f64>,
    /// The weights in that sum, which broadcast to the residuals.
    weights: Option<Tensor>,
}

#[derive(Clone, Saved)]
pub(crate) struct RobustLossSaved {
    op: RobustLoss,
    #[saved(skip)]
    arrangement: Arrangement,
    /// The residuals, as arranged, and the two inputs of the formula.
    inputs: Option<[Tensor; 3]>,
}

impl RobustLoss {
    pub(crate) fn elementwise(formula: Formula) -> Self {
        Self { formula, sum_factor: None, weights: None }
    }

    pub(crate) fn summed(formula: Formula, factor: f64, weights: Option<Tensor>) -> Self {
        Self { formula, sum_factor: Some(factor), weights }
    }
}

impl Op for RobustLoss {
    const NAME: &str = "robust_loss";
    type In = Fixed<3>;
    type Out = One;
    type Saved = RobustLossSaved;

    fn forward(self, [x, shape, scale]: [Tensor; 3], cx: &mut Forward) -> Result<(Tensor, RobustLossSaved)> {
        x.ensure_like(&shape).and(x.ensure_like(&scale))?;
        let arrangement = Arrangement::new(x.shape(), &shape.shape().broadcast(scale.shape())?);
        let x = arrangement.arrange(x)?;
        let inputs = cx.needs_any().then(|| [x.clone(), shape.clone(), scale.clone()]);
        let columns = [arrangement.columns(shape)?, arrangement.columns(scale)?];
        let weights = self.weights.clone().map(|weights| arrangement.arrange(weights)).transpose()?;
        let loss = with_float!(x.dtype(), T => {
            let kernel = Kernel::<T>::new(self.formula, x.len(), &columns, weights.as_ref(), 1.0)?;
            match self.sum_factor {
                Some(factor) => x.scalar_like(factor * kernel.sum(x.as_slice()?)?),
                None => arrangement.restore(kernel.values(x)?),
            }
        })?;
        Ok((loss, RobustLossSaved { op: self, arrangement, inputs }))
    }

    fn backward(saved: RobustLossSaved, cotangent: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 3]> {
        let RobustLossSaved { op, arrangement, inputs } = saved;
        let [x, shape, scale] = cx.saved(inputs)?;
        let input_shapes: [Shape; 2] = [shape.shape().clone(), scale.shape().clone()];
        let columns = [arrangement.columns(shape)?, arrangement.columns(scale)?];
        let (factor, weights) = match uniform_value(&cotangent)? {
            Some(value) => (value * op.sum_factor.unwrap_or(1.0), op.weights),
            None => (1.0, Some(cotangent)),
        };
        let weights = weights.map(|weights| arrangement.arrange(weights)).transpose()?;
        let needs = [0, 1, 2].map(|input| cx.needs(input));
        let [by_x, by_shape, by_scale] = with_float!(x.dtype(), T => {
            Kernel::<T>::new(op.formula, x.len(), &columns, weights.as_ref(), factor)?.gradients(x, needs)
        })?;
        Ok([
            by_x.map(|gradient| arrangement.restore(gradient)).transpose()?,
            by_shape.map(|sums| arrangement.gather(sums, &input_shapes[0])).transpose()?,
            by_scale.map(|sums| arrangement.gather(sums, &input_shapes[1])).transpose()?,
        ])
    }
}

/// The value of a tensor that is one element broadcast, as the cotangent of a sum or a mean is.
fn uniform_value(tensor: &Tensor) -> Result<Option<f64>> {
    if !tensor
        .shape()
        .iter()
        .zip(tensor.strides())
        .all(|(&length, &stride)| length == 1 || (length > 1 && stride == 0))
    {
        return Ok(None);
    }
    (0..tensor.rank()).try_fold(tensor.clone(), |rest, _| rest.select(0, 0))?.item().map(Some)
}
