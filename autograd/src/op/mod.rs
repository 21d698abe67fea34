//! The traits that every op implements, built in or not.

mod apply;
mod arity;
mod rearrangement;
mod record;
mod saved;

use tensor_core::{Result, Tensor};

pub use apply::{Forward, apply};
pub(crate) use apply::{enter_span, first_with_nan};
pub use arity::{Arity, Each, Fixed, Many, Maybe, One};
pub use rearrangement::Rearrangement;
pub(crate) use record::{NoSecondDerivative, Record};
pub use saved::Saved;

use crate::{Backward, Tiling, Var};

/// A differentiable function of tensors. Call it with [`apply`].
///
/// `forward` consumes the op and hands its state to the tape, and `backward` consumes that state. So nothing can stay
/// behind on the op, whether or not `backward` ever runs.
///
/// ```
/// use autograd::{Backward, Forward, One, Op, Result, Saved, Tape, Tensor, apply};
///
/// struct Softplus;
///
/// #[derive(Clone, Saved)]
/// struct SoftplusSaved {
///     y: Tensor,
/// }
///
/// impl Op for Softplus {
///     const NAME: &str = "softplus";
///     type In = One;
///     type Out = One;
///     type Saved = SoftplusSaved;
///
///     fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, SoftplusSaved)> {
///         let y = x.map(|x| x.max(0.0) + (-x.abs()).exp().ln_1p())?;
///         Ok((y.clone(), SoftplusSaved { y }))
///     }
///
///     fn backward(saved: SoftplusSaved, dy: Tensor, _: &mut Backward) -> Result<Tensor> {
///         dy * saved.y.map(|y| -(-y).exp_m1())
///     }
/// }
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::scalar(0.0f64)?);
/// let gradients = apply(Softplus, x.clone())?.backward()?;
/// assert_eq!(gradients.of(&x)?.item::<f64>()?, 0.5);
/// # Ok::<(), autograd::Error>(())
/// ```
pub trait Op: Sized + 'static {
    /// Names the op in errors, reports and spans.
    const NAME: &'static str;

    /// What the error for a missing second derivative advises.
    const SECOND_DERIVATIVE_ADVICE: &'static str = "write it with basic ops, or implement `Op::backward_recorded`";

    /// Whether the op takes `bf16` and `f16`, also beside `f32`. If not, such inputs are widened to `f32` for it.
    ///
    /// An op that does may give a gradient in any of the three, which is then converted to its input's.
    const TAKES_HALVES: bool = false;

    /// How many inputs there are: [`One`], [`Fixed<N>`] or [`Many`].
    type In: Arity;

    /// How many outputs there are. Only float outputs have gradients.
    type Out: Arity;

    /// What `backward` needs.
    type Saved: Saved;

    /// Computes the outputs. Inputs may have any strides and be empty.
    ///
    /// Save only what [`Forward::needs`] asks for: a needless clone of an input also keeps its buffer from being
    /// reused.
    fn forward(
        self,
        inputs: Each<Self::In, Tensor>,
        cx: &mut Forward,
    ) -> Result<(Each<Self::Out, Tensor>, Self::Saved)>;

    /// Turns the outputs' cotangents into the inputs' gradients, each with its input's shape, dtype and device.
    /// A cotangent is the gradient of the loss by an output, which PyTorch calls `grad_output`.
    ///
    /// An unused output has no cotangent, but at least one output has. Every input that [`Backward::needs`] must get
    /// a gradient, unless the op calls [`Backward::accumulate`] or [`Backward::skip`] for it.
    fn backward(
        saved: Self::Saved,
        cotangents: Maybe<Self::Out, Tensor>,
        cx: &mut Backward,
    ) -> Result<Maybe<Self::In, Tensor>>;

    /// `backward` in differentiable ops, for higher derivatives. Turn saved tensors into `Var`s with
    /// [`Backward::input`] and [`Backward::output`].
    ///
    /// Without it, the gradients are those of `backward`, and differentiating them again is an error.
    fn backward_recorded<'t>(
        saved: Self::Saved,
        cotangents: Maybe<Self::Out, Var<'t>>,
        cx: &mut Backward<'t>,
    ) -> Result<Maybe<Self::In, Var<'t>>> {
        cx.forbid_second_derivative(NoSecondDerivative { op: Self::NAME, advice: Self::SECOND_DERIVATIVE_ADVICE });
        let cotangents = Self::Out::map_maybe(cotangents, |cotangent| cx.depend_on(cotangent));
        let gradients = Self::backward(saved, cotangents, cx)?;
        Ok(Self::In::map_maybe(gradients, |gradient| cx.tape.constant(gradient)))
    }

    /// Says that the op only rearranges its one input. Sparse gradients of its output then go straight to that input's,
    /// so that reading a row through a view costs no more than the row.
    fn rearrangement(_: &Self::Saved) -> Option<Rearrangement> {
        None
    }

    /// How the op runs on a part of its inputs. Without this, a [budgeted](crate::budgeted) block that holds the op is
    /// never cut into tiles. The inputs may be placeholders, so look only at their shapes.
    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let _ = inputs;
        Ok(None)
    }
}

/// An [`Op`] whose one rule is written in differentiable ops, and so serves for derivatives of every order.
///
/// ```
/// use autograd::{AnyOrderOp, Backward, Forward, One, Result, Tensor, Var};
///
/// struct Tan;
///
/// impl AnyOrderOp for Tan {
///     const NAME: &str = "tan";
///     type In = One;
///     type Out = One;
///     type Saved = Tensor;
///
///     fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Tensor)> {
///         let y = x.map(f64::tan)?;
///         Ok((y.clone(), y))
///     }
///
///     fn backward<'t>(y: Tensor, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
///         dy * (cx.output(0, y)?.square()? + 1.0)
///     }
/// }
/// ```
pub trait AnyOrderOp: Sized + 'static {
    /// See [`Op::NAME`].
    const NAME: &'static str;

    /// See [`Op::TAKES_HALVES`].
    const TAKES_HALVES: bool = false;

    /// See [`Op::In`].
    type In: Arity;

    /// See [`Op::Out`].
    type Out: Arity;

    /// See [`Op::Saved`].
    type Saved: Saved;

    /// See [`Op::forward`].
    fn forward(
        self,
        inputs: Each<Self::In, Tensor>,
        cx: &mut Forward,
    ) -> Result<(Each<Self::Out, Tensor>, Self::Saved)>;

    /// See [`Op::backward`]. A saved input or output must go through [`Backward::input`] or [`Backward::output`], or
    /// higher derivatives take it for a constant.
    fn backward<'t>(
        saved: Self::Saved,
        cotangents: Maybe<Self::Out, Var<'t>>,
        cx: &mut Backward<'t>,
    ) -> Result<Maybe<Self::In, Var<'t>>>;

    /// See [`Op::rearrangement`].
    fn rearrangement(_: &Self::Saved) -> Option<Rearrangement> {
        None
    }

    /// See [`Op::tiling`].
    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let _ = inputs;
        Ok(None)
    }
}

impl<O: AnyOrderOp> Op for O {
    const NAME: &'static str = <O as AnyOrderOp>::NAME;
    const TAKES_HALVES: bool = <O as AnyOrderOp>::TAKES_HALVES;
    type In = <O as AnyOrderOp>::In;
    type Out = <O as AnyOrderOp>::Out;
    type Saved = <O as AnyOrderOp>::Saved;

    #[inline]
    fn forward(
        self,
        inputs: Each<Self::In, Tensor>,
        cx: &mut Forward,
    ) -> Result<(Each<Self::Out, Tensor>, Self::Saved)> {
        AnyOrderOp::forward(self, inputs, cx)
    }

    #[inline]
    fn backward(
        saved: Self::Saved,
        cotangents: Maybe<Self::Out, Tensor>,
        cx: &mut Backward,
    ) -> Result<Maybe<Self::In, Tensor>> {
        let cotangents = Self::Out::map_maybe(cotangents, |cotangent| cx.tape.constant(cotangent));
        let gradients = <O as AnyOrderOp>::backward(saved, cotangents, cx)?;
        Ok(Self::In::map_maybe(gradients, |gradient: Var| gradient.value))
    }

    #[inline]
    fn backward_recorded<'t>(
        saved: Self::Saved,
        cotangents: Maybe<Self::Out, Var<'t>>,
        cx: &mut Backward<'t>,
    ) -> Result<Maybe<Self::In, Var<'t>>> {
        <O as AnyOrderOp>::backward(saved, cotangents, cx)
    }

    fn rearrangement(saved: &Self::Saved) -> Option<Rearrangement> {
        <O as AnyOrderOp>::rearrangement(saved)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        AnyOrderOp::tiling(self, inputs)
    }
}
