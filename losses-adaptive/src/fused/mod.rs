//! The one op behind every loss here: from residuals and latents to the loss, its weighting and its sum in one pass.
//!
//! It saves one tensor of the residuals' size. Usually that is the residuals: the backward pass computes all else
//! again, and writes their gradient over them. But a sum's cotangent is only a factor, so its forward pass can compute
//! the gradients along the way and save those, which it does where the latents' gradients are small.

mod arrangement;
mod cpu;
pub(crate) mod cuda;

use autograd::{Backward, Fixed, Forward, One, Op, Saved};
use tensor_core::{Result, Tensor, with_float};

use crate::family::Formula;
use arrangement::Arrangement;
use cpu::Kernel;

/// The latents count as small if each pair serves at least this many residuals.
const MANY_ROWS: usize = 16;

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
pub(crate) enum RobustLossSaved {
    Nothing,
    /// The residuals, as arranged, and the two inputs of the formula.
    Inputs(RobustLoss, #[saved(skip)] Arrangement, [Tensor; 3]),
    /// The gradients for a cotangent of 1.
    Gradients([Option<Tensor>; 3]),
}

impl RobustLoss {
    pub(crate) fn elementwise(formula: Formula) -> Self {
        Self { formula, sum_factor: None, weights: None }
    }

    pub(crate) fn summed(formula: Formula, factor: f64, weights: Option<Tensor>) -> Self {
        Self { formula, sum_factor: Some(factor), weights }
    }

    /// The gradients of `factor`·Σ weight·loss, and that sum if `with_sum` is set.
    fn gradients(
        self,
        arrangement: &Arrangement,
        [x, shape, scale]: [Tensor; 3],
        factor: f64,
        needs: [bool; 3],
        with_sum: bool,
    ) -> Result<([Option<Tensor>; 3], Option<Tensor>)> {
        let columns = [arrangement.columns(&shape)?, arrangement.columns(&scale)?];
        let weights = self.weights.map(|weights| arrangement.arrange_weights(weights)).transpose()?;
        let ([by_x, by_shape, by_scale], sum) = with_float!(x.dtype(), T => if x.is_cuda() {
            cuda::Kernel { formula: self.formula, columns: &columns, weights: weights.as_ref(), factor }
                .gradients(x, needs, with_sum)
        } else {
            let kernel = Kernel::<T>::new(self.formula, x.len(), &columns, weights.as_ref(), factor)?;
            let (gradients, sum) = kernel.gradients(x, needs, with_sum)?;
            Ok((gradients, with_sum.then(|| shape.scalar_like(sum)).transpose()?))
        })?;
        let gradients = [
            by_x.map(|gradient| arrangement.restore(gradient)).transpose()?,
            by_shape.map(|sums| arrangement.gather(sums, shape.shape())).transpose()?,
            by_scale.map(|sums| arrangement.gather(sums, scale.shape())).transpose()?,
        ];
        Ok((gradients, sum))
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
        if let Some(factor) = self.sum_factor
            && cx.needs_any()
            && x.len() / MANY_ROWS >= shape.len().max(scale.len()).max(1)
        {
            let (inputs, needs) = ([x, shape, scale], [0, 1, 2].map(|input| cx.needs(input)));
            let (gradients, sum) = self.gradients(&arrangement, inputs, factor, needs, true)?;
            return Ok((sum.expect("it was asked for"), RobustLossSaved::Gradients(gradients)));
        }
        let columns = [arrangement.columns(&shape)?, arrangement.columns(&scale)?];
        let weights = self.weights.clone().map(|weights| arrangement.arrange_weights(weights)).transpose()?;
        let inputs = cx.needs_any().then(|| [x.clone(), shape, scale]);
        let loss = with_float!(x.dtype(), T => if x.is_cuda() {
            let factor = self.sum_factor.unwrap_or(1.0);
            let kernel = cuda::Kernel { formula: self.formula, columns: &columns, weights: weights.as_ref(), factor };
            let loss = kernel.values(x, self.sum_factor.is_some())?;
            if self.sum_factor.is_some() { Ok(loss) } else { arrangement.restore(loss) }
        } else {
            let kernel = Kernel::<T>::new(self.formula, x.len(), &columns, weights.as_ref(), 1.0)?;
            match self.sum_factor {
                Some(factor) => x.scalar_like(factor * kernel.sum(x.as_slice()?)?),
                None => arrangement.restore(kernel.values(x)?),
            }
        })?;
        Ok((loss, inputs.map_or(RobustLossSaved::Nothing, |inputs| RobustLossSaved::Inputs(self, arrangement, inputs))))
    }

    fn backward(saved: RobustLossSaved, cotangent: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 3]> {
        match saved {
            RobustLossSaved::Nothing => cx.saved(None),
            RobustLossSaved::Gradients(mut gradients) => {
                if cotangent.uniform_value() != Some(1.0) {
                    for gradient in &mut gradients {
                        *gradient = gradient.take().map(|gradient| gradient * &cotangent).transpose()?;
                    }
                }
                Ok(gradients)
            }
            RobustLossSaved::Inputs(mut op, arrangement, inputs) => {
                let uniform = cotangent.uniform_value();
                if uniform.is_none() {
                    op.weights = Some(match op.weights {
                        Some(weights) => (weights * cotangent)?,
                        None => cotangent,
                    });
                }
                let factor = uniform.unwrap_or(1.0) * op.sum_factor.unwrap_or(1.0);
                let needs = [0, 1, 2].map(|input| cx.needs(input));
                Ok(op.gradients(&arrangement, inputs, factor, needs, false)?.0)
            }
        }
    }
}
