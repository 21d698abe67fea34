//! Binary cross-entropy from logits.
//!
//! With the weight p of the positives and w = 1 − t + p·t, a term is w·ln(1 + exp −|x|), plus (1 − t)·x above 0 and −p·t·x
//! elsewhere. Its slope is (1 − t) − w·σ(−x) above 0 and w·σ(x) − p·t elsewhere. Neither form cancels in a tail.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Many, One, Operand, Saved, Tiling, Var, apply};
use tensor_core::cpu::math;
use tensor_core::{Float, Result, Tensor, ensure, located, with_float};

use super::terms::Term;
use super::{Reduction, combine, cpu, cuda, share, shared_methods, tiling_of_terms};
use crate::ops::activations::{sigmoid_slope, softplus_with};
use crate::ops::losses::weigh::weigh;

/// The mean binary cross-entropy between the sigmoid of `logits` and the probabilities `target`. [`BceWithLogits`] has
/// the options.
#[located]
pub fn bce_with_logits<'t>(logits: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    BceWithLogits::new().forward(logits, target)
}

/// [`bce_with_logits`] with options. A term is −p·t·ln σ(x) − (1 − t)·ln σ(−x), where p is 1 at first.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceWithLogits {
    reduction: Reduction,
    positive_weights: Option<Tensor>,
}

shared_methods!(BceWithLogits, "bce_with_logits");

impl BceWithLogits {
    /// Sets p, which is PyTorch's `pos_weight`. It broadcasts against the logits, so one for each channel of a volume has
    /// the shape `[C, 1, 1, 1]`.
    pub fn positive_weights(self, weights: Tensor) -> Self {
        Self { positive_weights: Some(weights), ..self }
    }

    fn reduced<'t>(&self, logits: Var<'t>, target: Var<'t>, reduction: Reduction) -> Result<Var<'t>> {
        let Some(weights) = &self.positive_weights else { return apply(Bce(reduction), vec![logits, target]) };
        let (shape, got) = (logits.shape(), weights.shape());
        let fits = shape.broadcast(got).is_ok_and(|both| &both == shape);
        ensure!(fits, Shape, "the positives' weights must broadcast to the shape {shape}, got {got}");
        let weights = logits.tape().input(weights.to_dtype(logits.dtype())?.to_device(logits.device())?);
        combine(apply(Bce(Reduction::None), vec![logits, target, weights])?, reduction)
    }
}

/// It takes the logits, the target and perhaps p, which is a constant. With p, it does not reduce.
struct Bce(Reduction);

#[derive(Clone, Saved)]
struct BceSaved {
    #[saved(skip)]
    reduction: Reduction,
    logits: Option<Tensor>,
    target: Option<Tensor>,
    weights: Option<Tensor>,
}

impl AnyOrderOp for Bce {
    const NAME: &str = "bce_with_logits";
    type In = Many;
    type Out = One;
    type Saved = BceSaved;

    fn forward(self, mut inputs: Vec<Tensor>, cx: &mut Forward) -> Result<(Tensor, BceSaved)> {
        let (logits, target, weights) = (inputs.remove(0), inputs.remove(0), inputs.pop());
        let saved = BceSaved {
            reduction: self.0,
            logits: cx.needs_any().then(|| logits.clone()),
            target: cx.needs(0).then(|| target.clone()),
            weights: weights.clone(),
        };
        let loss = with_float!(logits.dtype(), T => match (weights, logits.is_cuda()) {
            (None, true) => cuda::combine(Term::Bce, logits, Some(target), self.0),
            (None, false) => cpu::combine([logits, target], self.0, #[inline(always)] |[x, t]: [T; 2]| term([x, t, 1.0])),
            (Some(weights), true) => cuda::BCE.apply([logits, target, weights], []),
            (Some(weights), false) => Tensor::elementwise([logits, target, weights], term::<T>),
        });
        Ok((loss?, saved))
    }

    /// The target's slope is (p − 1)·ln(1 + exp −x) − x.
    fn backward<'t>(saved: BceSaved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Vec<Option<Var<'t>>>> {
        let logits = cx.input(0, saved.logits)?;
        let share = share(dy, saved.reduction, &logits)?;
        let mut gradients = vec![None; 2 + usize::from(saved.weights.is_some())];
        if cx.needs(1) {
            let mut slope = (-&logits)?;
            if let Some(weights) = &saved.weights {
                slope = (softplus_with(slope.clone(), 1.0, f64::INFINITY)? * (weights - 1.0) + slope)?;
            }
            gradients[1] = Some(weigh(slope, &share)?);
        }
        if cx.needs(0) {
            let weights = saved.weights.map_or_else(|| logits.value().scalar_like(1.0), Ok)?;
            gradients[0] = Some(weigh(apply(Slope(weights), [logits, cx.input(1, saved.target)?])?, share)?);
        }
        Ok(gradients)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        tiling_of_terms(self.0, inputs, || Self(Reduction::None))
    }
}

#[inline(always)]
fn term<T: Float>([x, t, p]: [T; 3]) -> T {
    let miss = if x > T::zero() { T::one() - t } else { -p * t };
    let linear = if miss == T::zero() { T::zero() } else { x * miss };
    linear + (T::one() + (p - T::one()) * t) * math::ln_1p(math::exp(-x.abs()))
}

/// The slope by the logits, for this p.
struct Slope(Tensor);

impl AnyOrderOp for Slope {
    const NAME: &str = "bce_with_logits";
    type In = Fixed<2>;
    type Out = One;
    /// The logits, the target and p.
    type Saved = Option<[Tensor; 3]>;

    fn forward(self, [logits, target]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let inputs = [logits, target, self.0];
        let saved = cx.needs_any().then(|| inputs.clone());
        let slope = with_float!(inputs[0].dtype(), T => if inputs[0].is_cuda() {
            cuda::BCE_SLOPE.apply(inputs, [])
        } else {
            Tensor::elementwise(inputs, #[inline(always)] |[x, t, p]: [T; 3]| {
                let tail = (1.0 + (p - 1.0) * t) * math::sigmoid(-x.abs());
                if x > 0.0 { (1.0 - t) - tail } else { tail - p * t }
            })
        })?;
        Ok((slope, saved))
    }

    /// The slopes are w·σ′(x) and (1 − p)·σ(−x) − 1.
    fn backward<'t>(saved: Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let [logits, target, weights] = cx.saved(saved)?;
        let (logits, target, excess) = (cx.input(0, logits)?, cx.input(1, target)?, (weights - 1.0)?);
        let by_logits =
            cx.needs(0).then(|| weigh((sigmoid_slope(logits.clone())? * ((target * &excess)? + 1.0))?, &dy));
        let by_logits = by_logits.transpose()?;
        Ok([by_logits, cx.needs(1).then(|| weigh((((-logits)?.sigmoid()? * excess)? + 1.0)?, -dy)).transpose()?])
    }
}
