//! Sums, differences, products and quotients, with broadcasting.

use std::ops::Neg;

use tensor_core::{Element, Result, Tensor, cuda, located, with_float};

use super::{saved_for, unbroadcast};
use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Saved, Tiling, Var, apply};

pub(super) struct Add;

impl AnyOrderOp for Add {
    const NAME: &str = "add";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = ();

    fn forward(self, [a, b]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, ())> {
        Ok(((a + b)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        Ok([unbroadcast(cx, 0, || Ok(dy.clone()))?, unbroadcast(cx, 1, || Ok(dy))?])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Nothing)))
    }
}

pub(super) struct Sub;

impl AnyOrderOp for Sub {
    const NAME: &str = "sub";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = ();

    fn forward(self, [a, b]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, ())> {
        Ok(((a - b)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        Ok([unbroadcast(cx, 0, || Ok(dy.clone()))?, unbroadcast(cx, 1, || Ok(dy))?.map(Neg::neg).transpose()?])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Nothing)))
    }
}

pub(super) struct Mul;

/// Each factor is kept only for the other's gradient.
#[derive(Clone, Saved)]
pub(super) struct Factors {
    pub a: Option<Tensor>,
    pub b: Option<Tensor>,
}

impl Factors {
    pub(super) fn new(cx: &Forward, a: &Tensor, b: &Tensor) -> Self {
        Self { a: saved_for(cx, 1, a), b: saved_for(cx, 0, b) }
    }
}

impl AnyOrderOp for Mul {
    const NAME: &str = "mul";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = Factors;

    fn forward(self, [a, b]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Factors)> {
        let saved = Factors::new(cx, &a, &b);
        Ok(((a * b)?, saved))
    }

    fn backward<'t>(Factors { a, b }: Factors, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        if !cx.needs(1) {
            // With no second use, the cotangent's buffer can be reused.
            return Ok([unbroadcast(cx, 0, || dy * cx.input(1, b))?, None]);
        }
        Ok([unbroadcast(cx, 0, || &dy * cx.input(1, b))?, unbroadcast(cx, 1, || dy * cx.input(0, a))?])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Inputs)))
    }
}

pub(super) struct Div;

#[derive(Clone, Saved)]
pub(super) struct DivSaved {
    divisor: Tensor,
    quotient: Option<Tensor>,
}

impl AnyOrderOp for Div {
    const NAME: &str = "div";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = DivSaved;

    fn forward(self, [a, divisor]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, DivSaved)> {
        let y = (a / &divisor)?;
        let quotient = saved_for(cx, 1, &y);
        Ok((y, DivSaved { divisor, quotient }))
    }

    fn backward<'t>(saved: DivSaved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let divisor = cx.input(1, saved.divisor)?;
        let db = unbroadcast(cx, 1, || {
            apply(DivisorGradient, [dy.clone(), cx.output(0, saved.quotient)?, divisor.clone()])
        })?;
        Ok([unbroadcast(cx, 0, || dy / divisor)?, db])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?))
    }
}

/// −p·q/b, the gradient of a divisor b for the cotangent p and the quotient q.
///
/// Either order of the two steps can overflow where the result does not: for q = 0 and a tiny b, (p/b)·q is ∞·0. So
/// it divides first only if that gives a normal number.
struct DivisorGradient;

cuda::formula! {
    static DIVISOR_GRADIENT: cuda::FLOATS = |p, q, b; least| "fabs(p / b) >= least && isfinite(p / b) ? -(p / b * q) : -(p * q / b)";
}

impl AnyOrderOp for DivisorGradient {
    const NAME: &str = "divisor_gradient";
    const TAKES_HALVES: bool = true;
    type In = Fixed<3>;
    type Out = One;
    type Saved = Option<([Tensor; 3], Tensor)>;

    fn forward(self, inputs: [Tensor; 3], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = cx.needs_any().then(|| inputs.clone());
        let gradient = with_float!(inputs[0].dtype().widened(), T => if inputs[0].is_cuda() {
            DIVISOR_GRADIENT.apply(inputs, [T::MIN_POSITIVE.as_f64()])
        } else {
            Tensor::elementwise(inputs, |[p, q, b]: [T; 3]| {
                let (divided_first, multiplied_first) = (p / b * q, p * q / b);
                if (T::MIN_POSITIVE..=T::MAX).contains(&(p / b).abs()) { -divided_first } else { -multiplied_first }
            })
        })?;
        Ok((gradient.clone(), saved.map(|inputs| (inputs, gradient))))
    }

    fn backward<'t>(saved: Self::Saved, dz: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 3]> {
        let ([p, q, b], z) = cx.saved(saved)?;
        let (p, q, b, z) = (cx.input(0, p)?, cx.input(1, q)?, cx.input(2, b)?, cx.output(0, z)?);
        let gradient = |input, factor| unbroadcast(cx, input, || apply(Self, [dz.clone(), factor, b.clone()]));
        Ok([gradient(0, q)?, gradient(1, p)?, gradient(2, z)?])
    }
}

/// Declares a function of two `Var`s that saves both, with its gradients by the first and by the second.
macro_rules! functions {
    ($($(#[$doc:meta])+ $name:ident: |$dy:ident, $a:ident, $b:ident| $by_a:expr, $by_b:expr;)+) => {
        #[located]
        impl<'t> Var<'t> {$(
            $(#[$doc])+
            pub fn $name(self, other: impl Operand<'t>) -> Result<Self> {
                struct Function;

                impl AnyOrderOp for Function {
                    const NAME: &str = stringify!($name);
                    const TAKES_HALVES: bool = true;
                    type In = Fixed<2>;
                    type Out = One;
                    type Saved = [Tensor; 2];

                    fn forward(self, [a, b]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, [Tensor; 2])> {
                        Ok((a.clone().$name(&b)?, [a, b]))
                    }

                    fn backward<'t>([a, b]: [Tensor; 2], dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
                        let ($dy, $a, $b) = (&dy, &cx.input(0, a)?, &cx.input(1, b)?);
                        Ok([unbroadcast(cx, 0, || $by_a)?, unbroadcast(cx, 1, || $by_b)?])
                    }

                    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
                        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(Keeps::Inputs)))
                    }
                }

                let other = other.into_var(&self)?;
                apply(Function, [self, other])
            }
        )+}
    };
}

functions! {
    /// ln(eᵃ + eᵇ) of each pair, without overflow.
    log_add_exp: |dy, a, b| dy * (a - b)?.sigmoid(), dy * (b - a)?.sigmoid();
    /// The angle of each point (`other`, this), from −π to π. Its slopes at the origin are 0.
    atan2: |dy, y, x| dy * over_squared_radius(x, y), dy * -over_squared_radius(y, x)?;
    /// What is left of a division that rounds down, so it has the divisor's sign.
    remainder: |dy, a, b| Ok(dy.clone()), dy * ((a.clone().remainder(b)? - a)? / b)?.round();
}

/// a/(a² + b²), or 0 if both are 0. They are scaled first, so that the squares stay within range.
fn over_squared_radius<'t>(a: &Var<'t>, b: &Var<'t>) -> Result<Var<'t>> {
    let size = a.value().widened()?.abs()?.maximum(b.value().clone().abs()?)?;
    let (is_origin, size) = (size.equal(0)?, size.masked_fill(&size.equal(0)?, 1.0)?);
    let (a, b) = ((a / &size)?, (b / &size)?);
    (a.clone() / (a.square()? + b.square())?.masked_fill(&is_origin, 1.0))? / size
}

#[located]
impl<'t> Neg for Var<'t> {
    type Output = Result<Var<'t>>;

    fn neg(self) -> Result<Var<'t>> {
        self * -1
    }
}

#[located]
impl<'t> Neg for &Var<'t> {
    type Output = Result<Var<'t>>;

    fn neg(self) -> Result<Var<'t>> {
        self * -1
    }
}
