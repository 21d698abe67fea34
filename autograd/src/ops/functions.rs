//! Elementwise functions of one `Var`. Each saves its input or its output, whichever its slope is a function of.

use std::f64::consts::FRAC_2_SQRT_PI;

use tensor_core::{Result, Tensor, bail, cuda, located, with_float};

use super::saved_for;
use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Saved, Tiling, Var, apply};

macro_rules! functions {
    ($($(#[$doc:meta])+ $name:ident: |$dy:ident, $side:ident $saved:ident| $rule:expr;)+) => {
        impl<'t> Var<'t> {$(
            $(#[$doc])+
            #[track_caller]
            pub fn $name(self) -> Result<Self> {
                struct Function;

                impl AnyOrderOp for Function {
                    const NAME: &str = stringify!($name);
                    const TAKES_HALVES: bool = true;
                    type In = One;
                    type Out = One;
                    type Saved = Option<Tensor>;

                    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Option<Tensor>)> {
                        functions!(@save $side, cx, x, Tensor::$name)
                    }

                    fn backward<'t>(saved: Option<Tensor>, $dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
                        let $saved = cx.$side(0, saved)?;
                        $rule
                    }

                    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
                        Ok(Some(Tiling::pointwise(inputs, |_| Ok(Self))?.keeping(functions!(@keeps $side))))
                    }
                }

                apply(Function, self)
            }
        )+}
    };
    (@keeps input) => { Keeps::Inputs };
    (@keeps output) => { Keeps::Output };
    (@save input, $cx:ident, $x:ident, $function:path) => {{
        let saved = saved_for($cx, 0, &$x);
        Ok(($function($x)?, saved))
    }};
    (@save output, $cx:ident, $x:ident, $function:path) => {
        $function($x).map(|y| {
            let saved = saved_for($cx, 0, &y);
            (y, saved)
        })
    };
}

functions! {
    /// |x|. Its slope at 0 is 0.
    abs: |dy, input x| dy * x.stop_gradient().sign();
    /// x².
    square: |dy, input x| (dy * x)? * 2.0;
    /// 1/x.
    recip: |dy, output y| (dy * &y * y)? * -1;
    /// √x. Its slope at 0 is ∞.
    sqrt: |dy, output y| (dy / y)? * 0.5;
    /// 1/√x.
    rsqrt: |dy, output y| (dy * y.pow(3))? * -0.5;
    /// eˣ.
    exp: |dy, output y| dy * y;
    /// eˣ − 1, accurate near 0.
    exp_m1: |dy, input x| dy * x.exp();
    /// The natural logarithm.
    ln: |dy, input x| dy / x;
    /// ln(1 + x), accurate near 0.
    ln_1p: |dy, input x| dy / (x + 1.0);
    /// The hyperbolic tangent.
    tanh: |dy, output y| apply(QuadraticSlope { constant: 1.0, linear: 0.0 }, [dy, y]);
    /// The logistic function 1/(1 + e⁻ˣ).
    sigmoid: |dy, output y| apply(QuadraticSlope { constant: 0.0, linear: 1.0 }, [dy, y]);
    /// The sine.
    sin: |dy, input x| dy * x.cos();
    /// The cosine.
    cos: |dy, input x| (dy * x.sin())? * -1;
    /// The tangent.
    tan: |dy, output y| dy * (y.square()? + 1.0);
    /// The arcsine.
    asin: |dy, input x| dy / one_minus_square(x)?.sqrt();
    /// The arccosine.
    acos: |dy, input x| (-dy)? / one_minus_square(x)?.sqrt();
    /// The inverse of the hyperbolic tangent.
    atanh: |dy, input x| dy / one_minus_square(x);
    /// The arctangent.
    atan: |dy, input x| dy / (x.square()? + 1.0);
    /// The error function.
    erf: |dy, input x| dy * ((-x.square()?)?.exp()? * FRAC_2_SQRT_PI);
    /// ln |Γ(x)|.
    ln_gamma: |dy, input x| dy * x.polygamma(0);
}

/// In this form nothing cancels near ±1.
fn one_minus_square(x: Var<'_>) -> Result<Var<'_>> {
    (1.0 - &x)? * (x + 1.0)
}

#[located]
impl Var<'_> {
    /// The smallest whole number that is not below x. Its slope is 0.
    pub fn ceil(self) -> Result<Self> {
        apply(Staircase(Tensor::ceil), self)
    }

    /// As [`Tensor::nan_to_num`]. The slope is 0 where a value is replaced.
    pub fn nan_to_num(self) -> Result<Self> {
        let (is_kept, replaced) = (self.value().is_finite()?, self.value().clone().nan_to_num()?);
        self.keep_where(&is_kept, replaced)
    }

    /// As [`Tensor::nan_to_num_with`]. The slope is 0 where a value is replaced.
    pub fn nan_to_num_with(self, nan: f64, infinity: f64, negative_infinity: f64) -> Result<Self> {
        let (is_kept, replaced) =
            (self.value().is_finite()?, self.value().clone().nan_to_num_with(nan, infinity, negative_infinity)?);
        self.keep_where(&is_kept, replaced)
    }

    /// −1, 0 or 1. Its slope is 0.
    pub fn sign(self) -> Result<Self> {
        apply(Staircase(Tensor::sign), self)
    }

    /// The largest whole number that is not above x. Its slope is 0.
    pub fn floor(self) -> Result<Self> {
        apply(Staircase(Tensor::floor), self)
    }

    /// The nearest whole number, and the even one on a tie. Its slope is 0.
    pub fn round(self) -> Result<Self> {
        apply(Staircase(Tensor::round), self)
    }

    /// Derivative `order + 1` of ln Γ. Order 0 is the digamma function.
    pub fn polygamma(self, order: u8) -> Result<Self> {
        apply(Polygamma(order), self)
    }
}

/// dy·(constant + linear·y − y²) in one pass, the form of the gradients of tanh and the sigmoid.
#[derive(Clone, Copy, Saved)]
struct QuadraticSlope {
    constant: f64,
    linear: f64,
}

cuda::formula! {
    static QUADRATIC_SLOPE: cuda::FLOATS = |dy, y; constant, linear| "dy * (constant + (linear - y) * y)";
}

impl AnyOrderOp for QuadraticSlope {
    const NAME: &str = "quadratic_slope";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = (Self, [Option<Tensor>; 2]);

    fn forward(self, [dy, y]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = [saved_for(cx, 1, &dy), cx.needs_any().then(|| y.clone())];
        if dy.is_cuda() {
            return Ok((QUADRATIC_SLOPE.apply([dy, y], [self.constant, self.linear])?, (self, saved)));
        }
        let product = with_float!(dy.dtype().widened(), T => {
            let (constant, linear) = (self.constant as T, self.linear as T);
            Tensor::elementwise([dy, y], move |[dy, y]: [T; 2]| dy * (constant + (linear - y) * y))
        });
        Ok((product?, (self, saved)))
    }

    fn backward<'t>((slope, [dy, y]): Self::Saved, dz: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let y = cx.input(1, y)?;
        let by_dy = cx.needs(0).then(|| apply(slope, [dz.clone(), y.clone()])).transpose()?;
        let by_y = cx.needs(1).then(|| (dz * cx.input(0, dy))? * (slope.linear - (y * 2.0)?)).transpose()?;
        Ok([by_dy, by_y])
    }
}

/// A function that is constant between its jumps.
struct Staircase(fn(Tensor) -> Result<Tensor>);

impl AnyOrderOp for Staircase {
    const NAME: &str = "staircase";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((self.0(x)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        Ok(dy.tape().input(dy.value().full_like(0.0)?))
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let Self(function) = *self;
        Ok(Some(Tiling::pointwise(inputs, move |_| Ok(Self(function)))?.keeping(Keeps::Nothing)))
    }
}

struct Polygamma(u8);

impl AnyOrderOp for Polygamma {
    const NAME: &str = "polygamma";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = (u8, Option<Tensor>);

    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let saved = saved_for(cx, 0, &x);
        Ok((x.polygamma(self.0)?, (self.0, saved)))
    }

    fn backward<'t>((order, x): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let Some(next) = order.checked_add(1) else { bail!(Limit, "{order} is the highest order") };
        dy * cx.input(0, x)?.polygamma(next)
    }
}
