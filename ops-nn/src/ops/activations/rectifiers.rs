//! The activations that pass positive values unchanged.

use autograd::{Saved, Var};
use tensor_core::cpu::math;
use tensor_core::{Float, Result, ensure, located};

use super::curve::{Curve, activate, cuda_formulas};
use super::signs::Rectifier;

/// max(x, 0). Its slope at 0 is 0, and NaN stays NaN.
#[located]
pub fn relu(x: Var<'_>) -> Result<Var<'_>> {
    activate(Relu, x)
}

/// x above 0, and `slope`·x elsewhere.
#[located]
pub fn leaky_relu(x: Var<'_>, slope: f64) -> Result<Var<'_>> {
    ensure!(slope.is_finite(), Argument, "leaky_relu: the slope must be finite, got {slope}");
    activate(LeakyRelu(slope), x)
}

/// x above 0, and α(eˣ − 1) elsewhere.
#[located]
pub fn elu(x: Var<'_>, alpha: f64) -> Result<Var<'_>> {
    ensure!(alpha.is_finite() && alpha >= 0.0, Argument, "elu: alpha must be finite and not negative, got {alpha}");
    activate(Elu(alpha), x)
}

#[derive(Clone, Copy, Saved)]
struct Relu;

impl Curve for Relu {
    const NAME: &str = "relu";

    fn rectifier(self) -> Option<Rectifier> {
        Some(Rectifier { leak: None })
    }

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        if x <= T::zero() { T::zero() } else { x }
    }

    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, y: T) -> T {
        if y <= T::zero() { T::zero() } else { dy }
    }

    cuda_formulas!(self, "x <= 0 ? T(0) : x", "s <= 0 ? T(0) : dy");

    fn second_derivative(self, _: Var<'_>) -> Result<Option<Var<'_>>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Saved)]
struct LeakyRelu(f64);

impl Curve for LeakyRelu {
    const NAME: &str = "leaky_relu";

    /// A negative slope would hide the input's sign.
    fn rectifier(self) -> Option<Rectifier> {
        (self.0 >= 0.0).then_some(Rectifier { leak: Some(self.0) })
    }

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        self.gradient(x, x)
    }

    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, s: T) -> T {
        if s > T::zero() { dy } else { T::from_f64(self.0) * dy }
    }

    cuda_formulas!(self, "x > 0 ? x : slope * x", "s > 0 ? dy : slope * dy"; slope = self.0);

    fn second_derivative(self, _: Var<'_>) -> Result<Option<Var<'_>>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Saved)]
struct Elu(f64);

impl Curve for Elu {
    const NAME: &str = "elu";

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        let below = T::from_f64(self.0) * math::exp_m1(x);
        if x > T::zero() { x } else { below }
    }

    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, x: T) -> T {
        let below = dy * (T::from_f64(self.0) * math::exp(x));
        if x > T::zero() { dy } else { below }
    }

    cuda_formulas!(self, "x > 0 ? x : alpha * expm1(x)", "s > 0 ? dy : dy * (alpha * exp(s))"; alpha = self.0);

    /// αeˣ up to 0, and 0 above.
    fn second_derivative(self, x: Var<'_>) -> Result<Option<Var<'_>>> {
        let is_linear = x.value().greater(0.0)?;
        (x.masked_fill(&is_linear, f64::NEG_INFINITY)?.exp()? * self.0).map(Some)
    }
}
