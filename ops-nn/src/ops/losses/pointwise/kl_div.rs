//! The Kullback–Leibler divergence.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Saved, Tiling, Var, apply};
use tensor_core::{Result, Tensor, located};

use super::{Reduction, combine, shared_methods};
use crate::ops::losses::weigh::{product, weigh};

/// The mean over all elements of t·(ln t − x), for **log**-probabilities x and probabilities t. [`KlDiv`] has the options.
#[located]
pub fn kl_div<'t>(log_probabilities: Var<'t>, target: impl Operand<'t>) -> Result<Var<'t>> {
    KlDiv::new().forward(log_probabilities, target)
}

/// [`kl_div`] with options. A term is t·(ln t − x), and 0 where t is.
///
/// The mean divergence of a batch, which is PyTorch's `batchmean`, is [`Reduction::Sum`] divided by the number of samples.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KlDiv {
    reduction: Reduction,
    has_log_target: bool,
}

shared_methods!(KlDiv, "kl_div");

impl KlDiv {
    /// Sets whether the target holds log-probabilities too.
    pub fn log_target(self, has_log_target: bool) -> Self {
        Self { has_log_target, ..self }
    }

    fn reduced<'t>(&self, x: Var<'t>, target: Var<'t>, reduction: Reduction) -> Result<Var<'t>> {
        combine(apply(Terms { has_log_target: self.has_log_target }, [x, target])?, reduction)
    }
}

/// p·(ln p − x) for the target's probability p, and 0 where p is 0.
#[derive(Clone, Copy, Saved)]
struct Terms {
    has_log_target: bool,
}

impl AnyOrderOp for Terms {
    const NAME: &str = "kl_div";
    type In = Fixed<2>;
    type Out = One;
    type Saved = (Self, [Option<Tensor>; 2]);

    fn forward(self, [x, target]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = [cx.needs(1).then(|| x.clone()), cx.needs_any().then(|| target.clone())];
        let (logarithms, weights) =
            if self.has_log_target { (target.clone(), target.exp()?) } else { (target.clone().ln()?, target) };
        Ok((product([(logarithms - x)?, weights])?, (self, saved)))
    }

    fn backward<'t>(
        (terms, [x, target]): Self::Saved,
        dy: Var<'t>,
        cx: &mut Backward<'t>,
    ) -> Result<[Option<Var<'t>>; 2]> {
        let target = cx.input(1, target)?;
        let weights = if terms.has_log_target { target.clone().exp()? } else { target.clone() };
        let by_target = cx.needs(1).then(|| {
            let excess = (1.0 - cx.input(0, x)?)?;
            weigh(if terms.has_log_target { weigh((target + excess)?, &weights) } else { target.ln()? + excess }?, &dy)
        });
        let by_target = by_target.transpose()?;
        Ok([cx.needs(0).then(|| weigh(weights, -dy)).transpose()?, by_target])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let terms = *self;
        Ok(Some(Tiling::pointwise(inputs, move |_| Ok(terms))?.keeping(Keeps::Inputs)))
    }
}
