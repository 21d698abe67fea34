//! Losses with one term for each element. The terms are summed as they are computed, and never stored.

mod cuda;

use autograd::{AnyOrderOp, Backward, Fixed, Forward, One, Operand, Saved, Var, apply};
use tensor_core::cpu::{math, parallel};
use tensor_core::{Context, Float, Result, Tensor, with_float, with_simd};

use super::{Reduce, target_for};
use crate::lanes;

/// The mean of (prediction − target)².
pub fn mse<'t>(prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    PointwiseLoss::Squared.forward(prediction, target, Reduce::Mean)
}

/// The mean of |prediction − target|.
pub fn l1<'t>(prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    PointwiseLoss::Absolute.forward(prediction, target, Reduce::Mean)
}

/// The mean binary cross-entropy between the sigmoid of `logits` and the probabilities `target`.
pub fn bce_with_logits<'t>(logits: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    PointwiseLoss::BceWithLogits.forward(logits, target, Reduce::Mean)
}

/// The terms of [`mse`], [`l1`] and [`bce_with_logits`], for another [`Reduce`] than the mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PointwiseLoss {
    /// (x − t)².
    Squared,
    /// |x − t|, whose slope at 0 is 0.
    Absolute,
    /// ln(1 + eˣ) − x·t.
    BceWithLogits,
}

impl PointwiseLoss {
    /// The loss of `prediction` against a target of the same shape, or against one number.
    pub fn forward<'t>(self, prediction: Var<'t>, target: impl Operand<'t>, reduce: Reduce) -> Result<Var<'t>> {
        let run = || {
            let target = target_for(&prediction, target)?;
            match self {
                Self::Squared => apply(Penalty { is_squared: true, reduce }, (prediction - target)?),
                Self::Absolute => apply(Penalty { is_squared: false, reduce }, (prediction - target)?),
                Self::BceWithLogits => apply(Bce(reduce), [prediction, target]),
            }
        };
        run().context(match self {
            Self::Squared => "mse",
            Self::Absolute => "l1",
            Self::BceWithLogits => "bce_with_logits",
        })
    }
}

/// r² or |r|. The residual r is all that it saves, and the gradient overwrites it.
#[derive(Clone, Copy, Saved)]
struct Penalty {
    is_squared: bool,
    #[saved(skip)]
    reduce: Reduce,
}

impl AnyOrderOp for Penalty {
    const NAME: &str = "residual_loss";
    type In = One;
    type Out = One;
    type Saved = (Self, Option<Tensor>);

    fn forward(self, residual: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = cx.needs(0).then(|| residual.clone());
        let loss = with_float!(residual.dtype(), T => if residual.is_cuda() {
            let kind = if self.is_squared { PointwiseLoss::Squared } else { PointwiseLoss::Absolute };
            cuda::combine(kind, residual, None, self.reduce)
        } else {
            let term = move |[r]: [T; 1]| r.abs() * if self.is_squared { r.abs() } else { 1.0 };
            combine([residual], self.reduce, term)
        });
        Ok((loss?, (self, saved)))
    }

    fn backward<'t>((penalty, residual): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let residual = cx.input(0, residual)?;
        let share = share(dy, penalty.reduce, &residual)?;
        if penalty.is_squared { residual * (share * 2.0) } else { residual.stop_gradient().sign()? * share }
    }
}

struct Bce(Reduce);

#[derive(Clone, Saved)]
struct BceSaved {
    #[saved(skip)]
    reduce: Reduce,
    logits: Option<Tensor>,
    target: Option<Tensor>,
}

impl AnyOrderOp for Bce {
    const NAME: &str = "bce_with_logits";
    type In = Fixed<2>;
    type Out = One;
    type Saved = BceSaved;

    fn forward(self, [logits, target]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, BceSaved)> {
        let saved = BceSaved {
            reduce: self.0,
            logits: cx.needs_any().then(|| logits.clone()),
            target: cx.needs(0).then(|| target.clone()),
        };
        let loss = with_float!(logits.dtype(), T => if logits.is_cuda() {
            cuda::combine(PointwiseLoss::BceWithLogits, logits, Some(target), self.0)
        } else {
            combine([logits, target], self.0, #[inline(always)] |[x, t]: [T; 2]| {
                x * (if x > 0.0 { 1.0 - t } else { -t }) + math::ln_1p(math::exp(-x.abs()))
            })
        });
        Ok((loss?, saved))
    }

    /// The slopes are σ(x) − t and −x.
    fn backward<'t>(saved: BceSaved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let logits = cx.input(0, saved.logits)?;
        let share = share(dy, saved.reduce, &logits)?;
        let by_target = cx.needs(1).then(|| &logits * -share.clone()).transpose()?;
        let by_logits = cx.needs(0).then(|| (logits.sigmoid()? - cx.input(1, saved.target))? * share);
        Ok([by_logits.transpose()?, by_target])
    }
}

/// Reduces the terms of inputs of one shape. Sums are in `f64` and in a fixed order.
fn combine<T: Float, const N: usize>(
    mut inputs: [Tensor; N],
    reduce: Reduce,
    term: impl Fn([T; N]) -> T + Copy + Sync,
) -> Result<Tensor> {
    if reduce == Reduce::None {
        return Tensor::elementwise(inputs, term);
    }
    let (len, mut slices) = (inputs[0].len(), [&[][..]; N]);
    for (slice, input) in slices.iter_mut().zip(&mut inputs) {
        *input = input.contiguous()?;
        *slice = input.as_slice::<T>()?;
    }
    let sums = parallel::try_map((0..len).step_by(parallel::GRAIN), |start| {
        let parts = slices.map(|slice| &slice[start..len.min(start + parallel::GRAIN)]);
        Ok(with_simd!(_ => lanes::sum(parts, term)))
    })?;
    let count = if reduce == Reduce::Mean { len as f64 } else { 1.0 };
    Tensor::scalar(T::from_f64(sums.iter().fold(0.0, |total, sum| total + sum) / count))
}

/// The cotangent of each term.
fn share<'t>(dy: Var<'t>, reduce: Reduce, terms: &Var<'t>) -> Result<Var<'t>> {
    if reduce == Reduce::Mean { dy / terms.value().len() as f64 } else { Ok(dy) }
}
