//! Activations. Each is one pass forward and one backward, in place where its input is not shared, and differentiates
//! to any order.

mod curve;
mod gelu;
mod glu;
mod methods;
mod prelu;
mod rectifiers;
mod signs;
mod smooth;
mod softmax;

use std::fmt;

use autograd::{Layer, Module, Param, Result, Var};
use tensor_core::located;

pub use gelu::{gelu, gelu_tanh};
pub use glu::glu;
pub use methods::Activate;
pub use prelu::{PRelu, prelu};
pub use rectifiers::{elu, leaky_relu, relu};
pub(crate) use smooth::sigmoid_slope;
pub use smooth::{silu, softplus, softplus_with};
pub use softmax::{log_softmax, softmax};

/// An activation as a layer, for a [`Sequential`](crate::Sequential).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// [`relu`].
    Relu,
    /// [`leaky_relu`] with this slope. PyTorch's default is 0.01.
    LeakyRelu(f64),
    /// [`elu`] with this α. PyTorch's default is 1.
    Elu(f64),
    /// [`gelu`].
    Gelu,
    /// [`gelu_tanh`].
    GeluTanh,
    /// [`silu`].
    Silu,
    /// [`softplus`].
    Softplus,
    /// [`Var::sigmoid`].
    Sigmoid,
    /// [`Var::tanh`].
    Tanh,
}

impl Module for Activation {
    fn visit(&self, _: &mut dyn FnMut(&str, &Param)) {}
}

#[located]
impl Layer for Activation {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        match *self {
            Self::Relu => relu(x),
            Self::LeakyRelu(slope) => leaky_relu(x, slope),
            Self::Elu(alpha) => elu(x, alpha),
            Self::Gelu => gelu(x),
            Self::GeluTanh => gelu_tanh(x),
            Self::Silu => silu(x),
            Self::Softplus => softplus(x),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
        }
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
