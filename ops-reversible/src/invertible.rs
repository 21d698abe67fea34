//! The trait of every layer that a sequence can undo.

use std::any::type_name;
use std::sync::Arc;

use autograd::{Layer, Var};
use tensor_core::{Result, bail, ensure, located};

use crate::call::{Call, Mapped};
use crate::stage::{Stage, Whole};
use crate::state::ensure_float;

/// A [`Layer`] whose input can be computed from its output, so that a
/// [`ReversibleSequence`](crate::ReversibleSequence) need not keep it.
///
/// The forward map is [`Layer::forward_with`], whose extras are the conditions. A log-determinant is ln |det J| of
/// each sample's Jacobian J, with the shape `[N]`. Write all of them with differentiable ops.
///
/// ```
/// use autograd::{Layer, Module, Param, Result, Var};
/// use ops_reversible::Invertible;
///
/// /// Multiplies each feature of an N × F input by a learned positive factor.
/// #[derive(Module)]
/// struct Scale {
///     log_factor: Param,
/// }
///
/// impl Layer for Scale {
///     fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
///         x.tape().param(&self.log_factor)?.exp()? * x
///     }
/// }
///
/// impl Invertible for Scale {
///     fn inverse<'t>(&self, y: Var<'t>, _: &[Var<'t>]) -> Result<Var<'t>> {
///         let factor = y.tape().param(&self.log_factor)?.exp()?;
///         y / factor
///     }
///
///     fn forward_with_log_determinant<'t>(&self, x: Var<'t>, _: &[Var<'t>]) -> Result<(Var<'t>, Var<'t>)> {
///         let log_determinant = x.tape().param(&self.log_factor)?.sum()?.expand([x.length(0)?])?;
///         Ok((self.forward(x)?, log_determinant))
///     }
/// }
/// ```
pub trait Invertible: Layer {
    /// The x that the layer maps to `y` under these conditions.
    fn inverse<'t>(&self, y: Var<'t>, conditions: &[Var<'t>]) -> Result<Var<'t>>;

    /// The output and its log-determinant. By default this is an error, since only flows need it.
    fn forward_with_log_determinant<'t>(&self, x: Var<'t>, conditions: &[Var<'t>]) -> Result<(Var<'t>, Var<'t>)> {
        let _ = (x, conditions);
        bail!(Argument, "`{}` has no log-determinant; implement `forward_with_log_determinant`", type_name::<Self>())
    }

    /// The inverse and its own log-determinant, which is minus the forward one at that x. By default the layer runs
    /// in both directions for this.
    fn inverse_with_log_determinant<'t>(&self, y: Var<'t>, conditions: &[Var<'t>]) -> Result<(Var<'t>, Var<'t>)> {
        let x = self.inverse(y, conditions)?;
        let (_, log_determinant) = self.forward_with_log_determinant(x.clone(), conditions)?;
        Ok((x, (-log_determinant)?))
    }

    /// The smaller steps that a built-in layer consists of. Their type cannot be named outside this crate.
    #[doc(hidden)]
    fn stages(&self) -> Option<Vec<Stage>> {
        None
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        #[located]
        impl<L: Invertible + ?Sized> Invertible for $pointer {
            fn inverse<'t>(&self, y: Var<'t>, conditions: &[Var<'t>]) -> Result<Var<'t>> {
                L::inverse(self, y, conditions)
            }

            fn forward_with_log_determinant<'t>(
                &self,
                x: Var<'t>,
                conditions: &[Var<'t>],
            ) -> Result<(Var<'t>, Var<'t>)> {
                L::forward_with_log_determinant(self, x, conditions)
            }

            fn inverse_with_log_determinant<'t>(
                &self,
                y: Var<'t>,
                conditions: &[Var<'t>],
            ) -> Result<(Var<'t>, Var<'t>)> {
                L::inverse_with_log_determinant(self, y, conditions)
            }

            fn stages(&self) -> Option<Vec<Stage>> {
                L::stages(self)
            }
        }
    )+};
}

pointers!(&L, Box<L>, Arc<L>);

/// Calls a layer through its trait, and checks what comes back.
impl Whole for Arc<dyn Invertible> {
    fn run<'t>(&self, x: Var<'t>, conditions: &[Var<'t>], call: Call) -> Result<Mapped<'t>> {
        let (shape, with_some) = (x.shape().clone(), |(y, log_determinant)| (y, Some(log_determinant)));
        let (y, log_determinant): Mapped = match (call.is_inverse, call.wants_log_determinant) {
            (false, false) => (self.forward_with(x, conditions)?, None),
            (true, false) => (self.inverse(x, conditions)?, None),
            (false, true) => with_some(self.forward_with_log_determinant(x, conditions)?),
            (true, true) => with_some(self.inverse_with_log_determinant(x, conditions)?),
        };
        ensure_float(y.value())?;
        if let Some(got) = log_determinant.as_ref().map(Var::shape) {
            ensure!(
                got.len() == 1 && shape.first() == got.first(),
                Shape,
                "the log-determinant must have one value for each sample of the shape {shape}, got the shape {got}"
            );
        }
        Ok((y, log_determinant))
    }
}
