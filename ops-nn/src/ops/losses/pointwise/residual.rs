//! Losses of the difference between a prediction and its target.

use autograd::{AnyOrderOp, Backward, Forward, One, Operand, Saved, Tiling, Var, apply};
use tensor_core::{Result, Tensor, ensure, located, with_float};

use super::terms::Term;
use super::{Reduction, cpu, cuda, share, shared_methods, tiling_of_terms};
use crate::ops::losses::weigh::weigh;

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

/// The mean of r²/2 where the difference r is within ±1, and of |r| − ½ beyond. [`SmoothL1`] has the options.
#[located]
pub fn smooth_l1<'t>(prediction: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    SmoothL1::new().forward(prediction, target)
}

/// [`mse`] with options. A term is (x − t)².
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Mse {
    reduction: Reduction,
}

shared_methods!(Mse, "mse");

impl Mse {
    fn reduced<'t>(&self, x: Var<'t>, target: Var<'t>, reduction: Reduction) -> Result<Var<'t>> {
        apply(Penalty { beta: None, reduction }, (x - target)?)
    }
}

/// [`l1`] with options. A term is |x − t|, whose slope at 0 is 0.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct L1 {
    reduction: Reduction,
}

shared_methods!(L1, "l1");

impl L1 {
    fn reduced<'t>(&self, x: Var<'t>, target: Var<'t>, reduction: Reduction) -> Result<Var<'t>> {
        apply(Penalty { beta: Some(0.0), reduction }, (x - target)?)
    }
}

/// [`smooth_l1`] with options. With r = x − t, a term is r²/2β where |r| < β, and |r| − β/2 elsewhere.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SmoothL1 {
    reduction: Reduction,
    beta: Option<f64>,
}

shared_methods!(SmoothL1, "smooth_l1");

impl SmoothL1 {
    /// Sets β, which is 1 at first.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta: Some(beta), ..self }
    }

    fn reduced<'t>(&self, x: Var<'t>, target: Var<'t>, reduction: Reduction) -> Result<Var<'t>> {
        let beta = self.beta.unwrap_or(1.0);
        ensure!((0.0..f64::INFINITY).contains(&beta), Argument, "beta must be finite and not negative, got {beta}");
        apply(Penalty { beta: Some(beta), reduction }, (x - target)?)
    }
}

/// The term of [`SmoothL1`], or r² without a β. The residual r is all that it saves, and the gradient overwrites it.
#[derive(Clone, Copy, Saved)]
struct Penalty {
    beta: Option<f64>,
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
            let beta = self.beta.map(|beta| residual.scalar_like(beta)?.expand(residual.shape())).transpose()?;
            cuda::combine(if beta.is_some() { Term::SmoothL1 } else { Term::Square }, residual, beta, self.reduction)
        } else {
            let (beta, factor) = self.beta.map_or((T::INFINITY, 1.0), |beta| (beta as T, (0.5 / beta) as T));
            let shift = self.beta.map_or(0.0, |beta| (0.5 * beta) as T);
            cpu::combine([residual], self.reduction, move |[r]: [T; 1]| if r.abs() < beta { r * factor * r } else { r.abs() - shift })
        });
        Ok((loss?, (self, saved)))
    }

    fn backward<'t>((penalty, residual): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let residual = cx.input(0, residual)?;
        let share = share(dy, penalty.reduction, &residual)?;
        match penalty.beta {
            None => weigh(residual, share * 2.0),
            Some(0.0) => weigh(residual.stop_gradient().sign()?, share),
            Some(beta) => weigh((residual / beta)?.clamp(-1.0, 1.0)?, share),
        }
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let penalty = *self;
        tiling_of_terms(self.reduction, inputs, move || penalty)
    }
}
