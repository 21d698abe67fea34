//! What may stand beside a tensor in an elementwise op.

use crate::{Result, Tensor};

/// The other side of an elementwise op: a tensor, a reference to one, a plain number, or a `Result` of these.
///
/// A number takes the dtype that the tensor is computed in, and it is an error if an integer dtype cannot hold it exactly.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand beside a `Tensor`",
    note = "give a `Tensor`, a reference to one or a number; a `Var` gives its tensor with `detach`"
)]
pub trait TensorOperand {
    /// This operand as a tensor that goes with `partner`.
    fn into_tensor(self, partner: &Tensor) -> Result<Tensor>;
}

impl TensorOperand for Tensor {
    #[inline]
    fn into_tensor(self, _: &Tensor) -> Result<Tensor> {
        Ok(self)
    }
}

impl TensorOperand for &Tensor {
    #[inline]
    fn into_tensor(self, _: &Tensor) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl<O: TensorOperand> TensorOperand for Result<O> {
    #[inline]
    fn into_tensor(self, partner: &Tensor) -> Result<Tensor> {
        self?.into_tensor(partner)
    }
}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl TensorOperand for $type {
            #[inline]
            fn into_tensor(self, partner: &Tensor) -> Result<Tensor> {
                partner.number_for(self.into())
            }
        }
    )+};
}

numbers!(f32, f64, i32);
