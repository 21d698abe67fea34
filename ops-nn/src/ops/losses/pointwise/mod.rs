//! Losses with one term for each element. The terms are summed as they are computed, and never stored.

mod cpu;
mod cuda;
mod terms;

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Op, Operand, Saved, Tiling, Var, apply};
use tensor_core::cpu::math;
use tensor_core::{Context, Result, Tensor, located, with_float};

use super::reduction::Reduction;
use super::target::target_for;
use super::weigh::weigh;
use crate::ops::activations::sigmoid_slope;
use terms::Term;

/// The mean of (prediction − target)². [`Mse`] has the options.
#[located]
pub fn mse<'t>(prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    Mse::new().forward(prediction, target)
}

/// The mean of |prediction − target|. [`L1`] has the options.
#[located]
pub fn l1<'t>(prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    L1::new().forward(prediction, target)
}

/// The mean binary cross-entropy between the sigmoid of `logits` and the probabilities `target`. [`BceWithLogits`] has
/// the options.
#[located]
pub fn bce_with_logits<'t>(logits: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    BceWithLogits::new().forward(logits, target)
}

macro_rules! losses {
    ($($(#[$doc:meta])+ $loss:ident, $name:literal;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, Default)]
        #[must_use]
        pub struct $loss {
            reduction: Reduction,
        }

        #[located]
        impl $loss {
            /// The mean of the terms.
            pub fn new() -> Self {
                Self::default()
            }

            /// Sets how the terms are combined.
            pub fn reduction(self, reduction: Reduction) -> Self {
                Self { reduction }
            }

            /// The loss of `prediction` against a target of the same shape, or against one number.
            pub fn forward<'t>(&self, prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
                let prediction = prediction.widened()?;
                let target = target_for(&prediction, target);
                target.and_then(|target| Term::$loss.loss(prediction, target, self.reduction)).context($name)
            }
        }
    )+};
}

losses! {
    /// [`mse`] with options. A term is (x − t)².
    Mse, "mse";
    /// [`l1`] with options. A term is |x − t|, whose slope at 0 is 0.
    L1, "l1";
    /// [`bce_with_logits`] with options. A term is ln(1 + eˣ) − x·t.
    BceWithLogits, "bce_with_logits";
}

impl Term {
    fn loss<'t>(self, prediction: Var<'t>, target: Var<'t>, reduction: Reduction) -> Result<Var<'t>> {
        // In tiles, the terms are local and their sum is a fold.
        if reduction != Reduction::None && [&prediction, &target].iter().any(|input| input.value().is_placeholder()) {
            let terms = self.loss(prediction, target, Reduction::None)?;
            return if reduction == Reduction::Mean { terms.mean() } else { terms.sum() };
        }
        match self {
            Self::Mse => apply(Penalty { is_squared: true, reduction }, (prediction - target)?),
            Self::L1 => apply(Penalty { is_squared: false, reduction }, (prediction - target)?),
            Self::BceWithLogits => apply(Bce(reduction), [prediction, target]),
        }
    }
}

/// r² or |r|. The residual r is all that it saves, and the gradient overwrites it.
#[derive(Clone, Copy, Saved)]
struct Penalty {
    is_squared: bool,
    #[saved(skip)]
    reduction: Reduction,
}

impl AnyOrderOp for Penalty {
    const NAME: &str = "residual_loss";
    type In = One;
    type Out = One;
    type Saved = (Self, Option<Tensor>);

    fn forward(self, residual: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = cx.needs(0).then(|| residual.clone());
        let loss = with_float!(residual.dtype(), T => if residual.is_cuda() {
            let kind = if self.is_squared { Term::Mse } else { Term::L1 };
            cuda::combine(kind, residual, None, self.reduction)
        } else {
            let term = move |[r]: [T; 1]| r.abs() * if self.is_squared { r.abs() } else { 1.0 };
            cpu::combine([residual], self.reduction, term)
        });
        Ok((loss?, (self, saved)))
    }

    fn backward<'t>((penalty, residual): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let residual = cx.input(0, residual)?;
        let share = share(dy, penalty.reduction, &residual)?;
        if penalty.is_squared { weigh(residual, share * 2.0) } else { weigh(residual.stop_gradient().sign()?, share) }
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let penalty = *self;
        tiling_of_terms(self.reduction, inputs, move || penalty)
    }
}

struct Bce(Reduction);

#[derive(Clone, Saved)]
struct BceSaved {
    #[saved(skip)]
    reduction: Reduction,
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
            reduction: self.0,
            logits: cx.needs_any().then(|| logits.clone()),
            target: cx.needs(0).then(|| target.clone()),
        };
        let loss = with_float!(logits.dtype(), T => if logits.is_cuda() {
            cuda::combine(Term::BceWithLogits, logits, Some(target), self.0)
        } else {
            cpu::combine([logits, target], self.0, #[inline(always)] |[x, t]: [T; 2]| {
                let miss = if x > 0.0 { 1.0 - t } else { -t };
                (if miss == 0.0 { 0.0 } else { x * miss }) + math::ln_1p(math::exp(-x.abs()))
            })
        });
        Ok((loss?, saved))
    }

    /// The slopes are σ(x) − t and −x.
    fn backward<'t>(saved: BceSaved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let logits = cx.input(0, saved.logits)?;
        let share = share(dy, saved.reduction, &logits)?;
        let by_target = cx.needs(1).then(|| weigh(logits.clone(), -share.clone())).transpose()?;
        let by_logits = cx.needs(0).then(|| weigh(apply(BceSlope, [logits, cx.input(1, saved.target)?])?, share));
        Ok([by_logits.transpose()?, by_target])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        tiling_of_terms(self.0, inputs, || Self(Reduction::None))
    }
}

fn tiling_of_terms<O: Op<Out = One>>(
    reduction: Reduction,
    inputs: &[Tensor],
    op: impl Fn() -> O + Send + Sync + 'static,
) -> Result<Option<Tiling>> {
    let tiling = Tiling::pointwise(inputs, move |_| Ok(op()))?;
    Ok((reduction == Reduction::None).then(|| tiling.keeping(Keeps::Inputs)))
}

/// σ(x) − t. Above 0 it is taken as (1 − t) − σ(−x), which does not cancel when σ(x) is near a target of 1.
struct BceSlope;

impl AnyOrderOp for BceSlope {
    const NAME: &str = "bce_with_logits";
    type In = Fixed<2>;
    type Out = One;
    type Saved = Option<Tensor>;

    fn forward(self, [logits, target]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = cx.needs(0).then(|| logits.clone());
        let slope = with_float!(logits.dtype(), T => if logits.is_cuda() {
            cuda::bce_slope(logits, target)
        } else {
            Tensor::elementwise([logits, target], #[inline(always)] |[x, t]: [T; 2]| {
                let tail = math::sigmoid(-x.abs());
                if x > 0.0 { (1.0 - t) - tail } else { tail - t }
            })
        })?;
        Ok((slope, saved))
    }

    fn backward<'t>(logits: Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let by_logits = cx.needs(0).then(|| weigh(sigmoid_slope(cx.input(0, logits)?)?, &dy)).transpose()?;
        Ok([by_logits, cx.needs(1).then(|| -dy).transpose()?])
    }
}

/// The cotangent of each term. One of 0 leaves the term out of the gradient, so a masked target may be NaN.
fn share<'t>(dy: Var<'t>, reduction: Reduction, terms: &Var<'t>) -> Result<Var<'t>> {
    if reduction == Reduction::Mean { dy / terms.value().len() as f64 } else { Ok(dy) }
}
