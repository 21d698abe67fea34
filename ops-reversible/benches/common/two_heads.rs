//! The network of the report against RevTorch, which leaked whenever the loss ignored one of its two outputs.

use autograd::{Gradients, Layer, Module, Result, Var};
use ops_nn::{Conv, ConvOptions, Optimizer, Sgd, relu};
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::RandomStream;

#[derive(Module)]
pub(crate) struct TwoHeads {
    pub conv: Conv,
    pub rev1: ReversibleSequence,
    pub rev2: ReversibleSequence,
}

impl TwoHeads {
    pub(crate) fn new(random: &mut RandomStream) -> Result<Self> {
        let mut conv = |width| Conv::new(width, width, [1, 1], ConvOptions::new(), random);
        let trunk = conv(2)?;
        // The report's training diverges, which the drift check would stop.
        let mut head = || -> Result<_> {
            Ok(ReversibleSequence::new().then(AdditiveCoupling::new(conv(1)?, conv(1)?)).without_drift_check())
        };
        Ok(Self { conv: trunk, rev1: head()?, rev2: head()? })
    }

    pub(crate) fn forward<'t>(&self, x: Var<'t>) -> Result<[Var<'t>; 2]> {
        let hidden = relu(self.conv.forward(x)?)?;
        Ok([relu(self.rev1.forward(hidden.clone())?)?, relu(self.rev2.forward(hidden)?)?])
    }

    /// One step on the sum of the first output, which it returns. The report never clears its gradients, so each
    /// step applies the `total` of all so far.
    pub(crate) fn train(&self, x: Var<'_>, optimizer: &mut Sgd, total: &mut Gradients) -> Result<f64> {
        let [used, _unused] = self.forward(x)?;
        let loss = used.sum()?;
        *total = (std::mem::take(total) + loss.backward()?)?;
        optimizer.step(total.clone())?;
        loss.item()
    }
}
