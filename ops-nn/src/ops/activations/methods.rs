//! The activations as methods.

use autograd::Var;
use tensor_core::{Axis, Result, located};

macro_rules! methods {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {
        /// Lets activations be chained, as [`Var::tanh`] can.
        ///
        /// ```
        /// use autograd::{Tape, Tensor};
        /// use ops_nn::Activate;
        ///
        /// let tape = Tape::new();
        /// let x = tape.input(Tensor::from_vec(vec![-3.0f32, -1.0], [2])?);
        /// assert_eq!(x.relu()?.softmax(0)?.to_vec::<f32>()?, [0.5, 0.5]);
        /// # Ok::<(), autograd::Error>(())
        /// ```
        pub trait Activate: Sized {$(
            #[doc = concat!("[`", stringify!($name), "`](crate::", stringify!($name), ") of this.")]
            fn $name(self, $($argument: $type),*) -> Result<Self>;
        )+}

        #[located]
        impl Activate for Var<'_> {$(
            fn $name(self, $($argument: $type),*) -> Result<Self> {
                super::$name(self, $($argument),*)
            }
        )+}
    };
}

methods! {
    relu();
    leaky_relu(slope: f64);
    prelu(slopes: Self);
    elu(alpha: f64);
    gelu();
    gelu_tanh();
    silu();
    softplus();
    glu(axis: impl Axis);
    softmax(axis: impl Axis);
    log_softmax(axis: impl Axis);
}
