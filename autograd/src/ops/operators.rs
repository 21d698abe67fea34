//! The operators `+ - * /`, what may stand beside a `Var` in them, and the message for `total += loss`.

use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

use tensor_core::{Result, Tensor};

use super::arithmetic;
use crate::{Param, Var, apply};

/// The other side of an op on a [`Var`]: a `Var`, a tensor, a reference to either or to a [`Param`], a plain number,
/// or a `Result` of these.
///
/// One side of an operator must be a plain `Var`, so write `((a * b)? + c * d)?`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand beside a `Var`",
    note = "give a `Var`, a `Tensor`, a `&Param`, an `f32`, an `f64` or an `i32`"
)]
pub trait Operand<'t> {
    /// This operand on the tape of `partner`. A number takes the dtype that the partner is computed in.
    #[track_caller]
    fn into_var(self, partner: &Var<'t>) -> Result<Var<'t>>;
}

macro_rules! operands {
    ($($type:ty => |$operand:ident, $partner:pat_param| $var:expr;)+) => {$(
        impl<'t> Operand<'t> for $type {
            #[inline]
            fn into_var(self, $partner: &Var<'t>) -> Result<Var<'t>> {
                let $operand = self;
                $var
            }
        }
    )+};
}

operands! {
    Var<'t> => |var, _| Ok(var);
    &Var<'t> => |var, _| Ok(var.clone());
    Tensor => |tensor, partner| Ok(partner.tape().input(tensor));
    &Tensor => |tensor, partner| tensor.clone().into_var(partner);
    &Param => |param, partner| partner.tape().param(param);
    f64 => |number, partner| partner.value().number_for(number).into_var(partner);
    f32 => |number, partner| f64::from(number).into_var(partner);
    i32 => |number, partner| f64::from(number).into_var(partner);
}

impl<'t, O: Operand<'t>> Operand<'t> for Result<O> {
    #[inline]
    fn into_var(self, partner: &Var<'t>) -> Result<Var<'t>> {
        self?.into_var(partner)
    }
}

// `apply` notes the caller, so these only pass it on. `#[located]` would do that work twice.
macro_rules! operators {
    ($($trait:ident $method:ident),+) => {$(
        impl<'t, O: Operand<'t>> $trait<O> for Var<'t> {
            type Output = Result<Var<'t>>;

            #[inline]
            #[track_caller]
            fn $method(self, other: O) -> Result<Var<'t>> {
                let other = other.into_var(&self)?;
                apply(arithmetic::$trait, [self, other])
            }
        }

        impl<'t, O: Operand<'t>> $trait<O> for &Var<'t> {
            type Output = Result<Var<'t>>;

            #[inline]
            #[track_caller]
            fn $method(self, other: O) -> Result<Var<'t>> {
                self.clone().$method(other)
            }
        }

        // `f32` cannot join these: with two float types on the left, `(2.0 * x)?.sum()` would not infer.
        operators!(@left $trait $method f64, Tensor, &Tensor, Result<Var<'t>>);
    )+};
    (@left $trait:ident $method:ident $($left:ty),+) => {$(
        impl<'t> $trait<Var<'t>> for $left {
            type Output = Result<Var<'t>>;

            #[inline]
            #[track_caller]
            fn $method(self, var: Var<'t>) -> Result<Var<'t>> {
                self.into_var(&var)?.$method(var)
            }
        }

        impl<'t> $trait<&Var<'t>> for $left {
            type Output = Result<Var<'t>>;

            #[inline]
            #[track_caller]
            fn $method(self, var: &Var<'t>) -> Result<Var<'t>> {
                self.$method(var.clone())
            }
        }
    )+};
}

operators!(Add add, Sub sub, Mul mul, Div div);

/// Nothing implements this. It exists for its message.
#[diagnostic::on_unimplemented(
    message = "a `Var` cannot be added to a float: it holds the history of its whole step",
    label = "write `loss.item::<f64>()?` to add its value",
    note = "to sum losses for one backward pass, keep the total as a `Var`: `total = (total + loss)?`"
)]
pub trait NeverAFloat<'t> {}

macro_rules! never_a_float {
    ($($trait:ident $method:ident $var:ty),+) => {$(
        // An `f32` twin would lose the message for `let mut total = 0.0`, whose type is then undecided.
        #[doc(hidden)]
        impl<'t> $trait<$var> for f64
        where
            Var<'t>: NeverAFloat<'t>,
        {
            fn $method(&mut self, _: $var) {}
        }
    )+};
}

never_a_float!(AddAssign add_assign Var<'t>, AddAssign add_assign &Var<'t>, SubAssign sub_assign Var<'t>);
