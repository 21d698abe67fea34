//! The four maps of a built-in layer, from its one method `run`.

use autograd::Var;
use tensor_core::{Result, ensure};

use crate::call::Mapped;

/// `y` with its log-determinant, or with zeros if the map preserves volume and so has given none.
pub(crate) fn with_log_determinant<'t>((y, given): Mapped<'t>) -> Result<(Var<'t>, Var<'t>)> {
    ensure!(y.rank() > 0, Shape, "a log-determinant needs an axis of samples, got the shape []");
    let log_determinant = match given {
        Some(given) => given,
        None => y.tape().input(y.value().scalar_like(0.0)?.expand([y.shape()[0]])?),
    };
    Ok((y, log_determinant))
}

/// Runs a map on a widened state, without mixed precision. A rebuilt state is off in its last bits. In 16 bits, F would
/// round some elements the other way for that, and each further layer would multiply the error.
pub(crate) fn in_full_precision<'t>(x: Var<'t>, map: impl FnOnce(Var<'t>) -> Result<Mapped<'t>>) -> Result<Mapped<'t>> {
    x.tape().with_mixed_precision(false, || map(x.widened()?))
}

/// Implements `Layer` and `Invertible` for a type with a method `run(x, conditions, Call)`.
macro_rules! invertible_by_run {
    ($type:ty, $name:literal $(, stages: $stages:expr)?) => {
        const _: () = {
            use autograd::{Layer, Var};
            use tensor_core::{Context, Result, located};
            use $crate::Invertible;
            use $crate::by_run::{in_full_precision, with_log_determinant};
            use $crate::call::Call;

            #[located]
            impl Layer for $type {
                fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
                    self.forward_with(x, &[])
                }

                fn forward_with<'t>(&self, x: Var<'t>, conditions: &[Var<'t>]) -> Result<Var<'t>> {
                    Ok(in_full_precision(x, |x| self.run(x, conditions, Call::FORWARD)).context($name)?.0)
                }
            }

            #[located]
            impl Invertible for $type {
                fn inverse<'t>(&self, y: Var<'t>, conditions: &[Var<'t>]) -> Result<Var<'t>> {
                    Ok(in_full_precision(y, |y| self.run(y, conditions, Call::INVERSE)).context($name)?.0)
                }

                fn forward_with_log_determinant<'t>(
                    &self,
                    x: Var<'t>,
                    conditions: &[Var<'t>],
                ) -> Result<(Var<'t>, Var<'t>)> {
                    in_full_precision(x, |x| self.run(x, conditions, Call::FORWARD.measuring())).and_then(with_log_determinant).context($name)
                }

                fn inverse_with_log_determinant<'t>(
                    &self,
                    y: Var<'t>,
                    conditions: &[Var<'t>],
                ) -> Result<(Var<'t>, Var<'t>)> {
                    in_full_precision(y, |y| self.run(y, conditions, Call::INVERSE.measuring())).and_then(with_log_determinant).context($name)
                }

                $(fn stages(&self) -> Option<Vec<$crate::stage::Stage>> {
                    Some(($stages)(self))
                })?
            }
        };
    };
}

pub(crate) use invertible_by_run;
