//! An op on the tape, with its types erased.

use tensor_core::{Result, Tensor, bail};

use super::{Arity, Op, Rearrangement, Saved};
use crate::budget::Block;
use crate::{Backward, Var};

/// An op's saved state, together with the code that uses it: PyTorch's `grad_fn`.
pub(crate) trait Record: Send {
    fn name(&self) -> &'static str;

    fn visit(&self, visitor: &mut dyn FnMut(&Tensor));

    fn visit_mut(&mut self, _: &mut dyn FnMut(&mut Tensor)) {}

    fn rearrangement(&self) -> Option<Rearrangement> {
        None
    }

    /// The block that can bring this state back, if a budget may drop it.
    fn block(&self) -> Option<&Block> {
        None
    }

    /// A copy for a pass that keeps the graph.
    fn duplicate(&self) -> Box<dyn Record>;

    /// Takes the cotangents and delivers the gradients to `cx`.
    fn run<'t>(self: Box<Self>, cotangents: &mut [Option<Var<'t>>], cx: &mut Backward<'t>) -> Result<()>;
}

pub(super) struct Typed<O: Op>(pub O::Saved);

impl<O: Op> Record for Typed<O> {
    fn name(&self) -> &'static str {
        O::NAME
    }

    fn visit(&self, visitor: &mut dyn FnMut(&Tensor)) {
        self.0.visit(visitor);
    }

    fn visit_mut(&mut self, visitor: &mut dyn FnMut(&mut Tensor)) {
        self.0.visit_mut(visitor);
    }

    fn rearrangement(&self) -> Option<Rearrangement> {
        O::rearrangement(&self.0)
    }

    fn duplicate(&self) -> Box<dyn Record> {
        Box::new(Self(self.0.clone()))
    }

    fn run<'t>(self: Box<Self>, cotangents: &mut [Option<Var<'t>>], cx: &mut Backward<'t>) -> Result<()> {
        let (count, tape) = (cotangents.len(), cx.tape);
        if cx.is_recorded() {
            let cotangents = O::Out::collect_maybe(count, |output| cotangents[output].take());
            let gradients = O::backward_recorded(self.0, cotangents, cx)?;
            cx.deliver_all(O::In::iterate_maybe(gradients))
        } else {
            let cotangents = O::Out::collect_maybe(count, |output| Some(cotangents[output].take()?.value));
            let gradients = O::In::iterate_maybe(O::backward(self.0, cotangents, cx)?);
            cx.deliver_all(gradients.map(|gradient| Some(tape.constant(gradient?))))
        }
    }
}

/// The history of a gradient whose op cannot be differentiated twice. It fails only if a pass reaches it.
#[derive(Clone, Copy)]
pub(crate) struct NoSecondDerivative {
    pub op: &'static str,
    pub advice: &'static str,
}

impl Record for NoSecondDerivative {
    fn name(&self) -> &'static str {
        self.op
    }

    fn visit(&self, _: &mut dyn FnMut(&Tensor)) {}

    fn duplicate(&self) -> Box<dyn Record> {
        Box::new(*self)
    }

    fn run<'t>(self: Box<Self>, _: &mut [Option<Var<'t>>], _: &mut Backward<'t>) -> Result<()> {
        bail!(Gradient, "{} has no second derivative; {}", self.op, self.advice)
    }
}
