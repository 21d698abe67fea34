//! Elementwise functions of one tensor, and those that callers write.

use super::dispatch::elementwise;
use crate::cpu::map::map;
use crate::cpu::{math, special};
use crate::{Context, DType, Element, Number, Result, Tensor, bf16, cuda, f16, located, with_float};

cuda::formula! {
    static POLYGAMMA: cuda::FLOATS = |x; order| "polygamma(int(order), x)", using [include_str!("polygamma.cu")];
}

macro_rules! functions {
    ($($(#[$doc:meta])+ $name:ident: $with:ident |$x:ident| $rust:expr, $cuda:literal;)+) => {
        #[located]
        impl Tensor {$(
            $(#[$doc])+
            pub fn $name(self) -> Result<Tensor> {
                elementwise!($with, [self], |$x| $rust, $cuda).context(stringify!($name))
            }
        )+}
    };
}

functions! {
    /// |x|.
    abs: with_number |x| if x <= T::default() { T::default().minus(x) } else { x }, "x <= 0 ? minus(T(0), x) : x";
    /// −1, 0 or 1. NaN stays NaN.
    sign: with_number |x| x.partial_cmp(&T::default()).map_or(x, |order| T::from_i64(order as i64)), "x > 0 ? T(1) : x == 0 ? T(0) : is_nan(x) ? x : T(-1)";
    /// x².
    square: with_number |x| x.times(x), "square(x)";
    /// 1/x.
    recip: with_float |x| x.recip(), "1 / x";
    /// √x.
    sqrt: with_float |x| x.sqrt(), "sqrt(x)";
    /// 1/√x.
    rsqrt: with_float |x| x.sqrt().recip(), "1 / sqrt(x)";
    /// The smallest whole number that is not below x.
    ceil: with_float |x| x.ceil(), "ceil(x)";
    /// The largest whole number that is not above x.
    floor: with_float |x| x.floor(), "floor(x)";
    /// The nearest whole number, and the even one on a tie.
    round: with_float |x| x.round_ties_even(), "rint(x)";
    /// eˣ.
    exp: with_float |x| math::exp(x), "exp(x)";
    /// eˣ − 1, accurate near 0.
    exp_m1: with_float |x| math::exp_m1(x), "expm1(x)";
    /// The natural logarithm.
    ln: with_float |x| math::ln(x), "log(x)";
    /// ln(1 + x), accurate near 0.
    ln_1p: with_float |x| math::ln_1p(x), "log1p(x)";
    /// The hyperbolic tangent.
    tanh: with_float |x| math::tanh(x), "tanh(x)";
    /// The logistic function 1/(1 + e⁻ˣ).
    sigmoid: with_float |x| math::sigmoid(x), "sigmoid(x)";
    /// The sine.
    sin: with_float |x| x.sin(), "sin(x)";
    /// The cosine.
    cos: with_float |x| x.cos(), "cos(x)";
    /// The tangent.
    tan: with_float |x| x.tan(), "tan(x)";
    /// The arcsine.
    asin: with_float |x| x.asin(), "asin(x)";
    /// The arccosine.
    acos: with_float |x| x.acos(), "acos(x)";
    /// The inverse of the hyperbolic tangent.
    atanh: with_float |x| T::from_f64(libm::atanh(x.as_f64())), "atanh(x)";
    /// The arctangent.
    atan: with_float |x| x.atan(), "atan(x)";
    /// The error function.
    erf: with_float |x| T::from_f64(libm::erf(x.as_f64())), "erf(x)";
    /// ln |Γ(x)|.
    ln_gamma: with_float |x| T::from_f64(libm::lgamma(x.as_f64())), "lgamma(f64(x))";
}

#[located]
impl Tensor {
    /// 0 in place of NaN, and the dtype's largest and smallest values in place of the infinities.
    pub fn nan_to_num(self) -> Result<Tensor> {
        let largest = match self.dtype() {
            DType::BF16 => bf16::MAX.into(),
            DType::F16 => f16::MAX.into(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            _ => return Ok(self),
        };
        self.nan_to_num_with(0.0, largest, -largest)
    }

    /// These values in place of NaN, ∞ and −∞.
    pub fn nan_to_num_with(self, nan: f64, infinity: f64, negative_infinity: f64) -> Result<Tensor> {
        let [nan, high, low] = [nan, infinity, negative_infinity].map(|value| self.number_for(value));
        let inputs = [self.clone(), nan?, high?, low?];
        let replaced = elementwise!(
            with_float,
            inputs,
            |x, odd, high, low| if x.is_finite() {
                x
            } else if x.is_nan() {
                odd
            } else if x > 0.0 {
                high
            } else {
                low
            },
            "is_finite(x) ? x : is_nan(x) ? odd : x > 0 ? high : low"
        );
        replaced.and_then(|x| x.to_dtype(self.dtype())).context("nan_to_num")
    }

    /// Derivative `order + 1` of ln Γ. Order 0 is the digamma function.
    pub fn polygamma(self, order: u8) -> Result<Tensor> {
        if self.is_cuda() {
            POLYGAMMA.apply([self], [order.into()])
        } else {
            self.map(|x| special::polygamma(order, x))
        }
        .context("polygamma")
    }

    /// Applies `function` to each element of a float tensor, in `f64` whatever the dtype. It works in place if the
    /// storage is not shared. A closure cannot run on a GPU, which takes a [`cuda::formula!`] instead.
    pub fn map(self, function: impl Fn(f64) -> f64 + Sync) -> Result<Tensor> {
        with_float!(self.dtype().widened(), T => map([self], #[inline(always)] |[x]: [T; 1]| T::from_f64(function(x.as_f64()))))
    }

    /// Like [`Tensor::map`], for each pair of elements after broadcasting.
    pub fn zip_map(self, other: Tensor, function: impl Fn(f64, f64) -> f64 + Sync) -> Result<Tensor> {
        with_float!(self.dtype().widened(), T => {
            map([self, other], #[inline(always)] |[a, b]: [T; 2]| T::from_f64(function(a.as_f64(), b.as_f64())))
        })
    }

    /// The CPU's general elementwise kernel: any number of broadcast inputs of type `T`, and a result of type `U`. It
    /// writes over an input whose storage is not shared, and keeps the inputs' order of axes. If `T` is `f32`
    /// it takes halves too, and a result in `f32` is rounded to their [common dtype](Tensor::common_dtype).
    ///
    /// It is threaded, and vectorised if `function` is inlined and calls only what vectorises, such as
    /// [`cpu::math`](crate::cpu::math).
    ///
    /// ```
    /// use tensor_core::{Tensor, cpu::math, with_float};
    ///
    /// let (x, gate) = (Tensor::scalar(3.0f32)?, Tensor::scalar(0.0f32)?);
    /// let y = with_float!(x.dtype(), T => {
    ///     Tensor::elementwise([x, gate], #[inline(always)] |[x, gate]: [T; 2]| x * math::sigmoid(gate))
    /// })?;
    /// assert_eq!(y.item::<f32>()?, 1.5);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    #[inline]
    pub fn elementwise<T: Element, U: Element, const N: usize>(
        inputs: [Tensor; N],
        function: impl Fn([T; N]) -> U + Sync,
    ) -> Result<Tensor> {
        map(inputs, function)
    }
}
