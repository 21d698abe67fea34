//! The two ops that every elementwise activation shares: its value, and its gradient.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Saved, Tiling, Var, apply};
use tensor_core::{Float, Result, Tensor, with_float};

use super::signs::{Rectifier, Signs};

/// An elementwise function. It saves one tensor, its input or its output, which is called s here.
pub(super) trait Curve: Saved + Copy {
    const NAME: &'static str;

    /// Set if the output's sign tells the slope. Then s is the output, which costs nothing if the next layer saves it
    /// too, and lets the input be overwritten. A function that saturates must save its input, since an output that has
    /// rounded to its limit no longer tells the slope.
    fn rectifier(self) -> Option<Rectifier> {
        None
    }

    fn value<T: Float>(self, x: T) -> T;

    /// dy times the slope.
    fn gradient<T: Float>(self, dy: T, s: T) -> T;

    /// [`Curve::value`] on a GPU. [`cuda_formulas!`] writes this and the next.
    fn cuda_value(self, x: Tensor) -> Result<Tensor>;

    fn cuda_gradient(self, dy: Tensor, s: Tensor) -> Result<Tensor>;

    /// The second derivative at the input s, or `None` if it is 0 everywhere. Only such a function may save its output.
    fn second_derivative(self, s: Var<'_>) -> Result<Option<Var<'_>>>;
}

/// A curve's value in terms of `x`, and its gradient in terms of `dy` and `s`, as CUDA formulas. Both may use the numbers
/// that follow.
macro_rules! cuda_formulas {
    ($self:ident, $value:literal, $gradient:literal $(; $($name:ident = $number:expr),+)?) => {
        fn cuda_value($self, x: tensor_core::Tensor) -> Result<tensor_core::Tensor> {
            tensor_core::cuda::formula! {
                static VALUE: tensor_core::cuda::FLOATS = |x $(; $($name),+)?| $value;
            }
            VALUE.apply([x], [$($($number),+)?])
        }

        fn cuda_gradient($self, dy: tensor_core::Tensor, s: tensor_core::Tensor) -> Result<tensor_core::Tensor> {
            tensor_core::cuda::formula! {
                static GRADIENT: tensor_core::cuda::FLOATS = |dy, s $(; $($name),+)?| $gradient;
            }
            GRADIENT.apply([dy, s], [$($($number),+)?])
        }
    };
}

pub(super) use cuda_formulas;

pub(super) fn activate(curve: impl Curve, x: Var<'_>) -> Result<Var<'_>> {
    apply(Value(curve), x)
}

struct Value<C>(C);

#[derive(Clone, Saved)]
enum Slopes {
    Input(Option<Tensor>),
    Output(Tensor),
    /// For an output that is not kept. Computing it again here would hold a third tensor beside the two gradients.
    Signs(Signs),
}

impl<C: Curve> AnyOrderOp for Value<C> {
    const NAME: &'static str = C::NAME;
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = (C, Slopes);

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Self(curve) = self;
        let input = (cx.needs(0) && curve.rectifier().is_none()).then(|| x.clone());
        let y = cx.recomputable(x, move |x| {
            with_float!(x.dtype().widened(), T => if x.is_cuda() {
                curve.cuda_value(x)
            } else {
                Tensor::elementwise([x], #[inline(always)] move |[x]: [T; 1]| curve.value(x))
            })
        })?;
        let slopes = match curve.rectifier().filter(|_| cx.needs(0)) {
            Some(rectifier) if cx.is_recomputable(&y) => Slopes::Signs(Signs::of(&y, rectifier)?),
            Some(_) => Slopes::Output(y.clone()),
            None => Slopes::Input(input),
        };
        Ok((y, (curve, slopes)))
    }

    fn backward<'t>((curve, slopes): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        match slopes {
            Slopes::Input(x) => apply(Gradient(curve), [dy, cx.input(0, x)?]),
            Slopes::Output(y) => apply(Gradient(curve), [dy, cx.output(0, y)?]),
            Slopes::Signs(signs) => apply(signs, dy),
        }
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let Self(curve) = *self;
        let keeps = if curve.rectifier().is_some() { Keeps::Output } else { Keeps::Inputs };
        Ok(Some(Tiling::pointwise(inputs, move |_| Ok(Self(curve)))?.keeping(keeps).recomputable()))
    }
}

struct Gradient<C>(C);

impl<C: Curve> AnyOrderOp for Gradient<C> {
    const NAME: &'static str = C::NAME;
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = (C, [Option<Tensor>; 2]);

    fn forward(self, [dy, s]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let Self(curve) = self;
        let saved = [cx.needs(1).then(|| dy.clone()), cx.needs_any().then(|| s.clone())];
        let dx = with_float!(dy.dtype().widened(), T => if dy.is_cuda() {
            curve.cuda_gradient(dy, s)
        } else {
            Tensor::elementwise([dy, s], #[inline(always)] move |[dy, s]: [T; 2]| curve.gradient(dy, s))
        })?;
        Ok((dx, (curve, saved)))
    }

    fn backward<'t>((curve, [dy, s]): Self::Saved, dz: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let s = cx.input(1, s)?;
        let second = if cx.needs(1) { curve.second_derivative(s.clone())? } else { None };
        if second.is_none() {
            cx.skip(1);
        }
        let by_s = second.map(|second| (second * &dz)? * cx.input(0, dy)).transpose()?;
        let by_dy = cx.needs(0).then(|| apply(Self(curve), [dz, s])).transpose()?;
        Ok([by_dy, by_s])
    }
}
