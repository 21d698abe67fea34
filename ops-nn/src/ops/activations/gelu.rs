//! The Gaussian error linear unit, exact and approximate.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use autograd::{Saved, Var};
use tensor_core::cpu::math;
use tensor_core::{DType, Float, Result, located};

use super::curve::{Curve, activate, cuda_formulas};
use super::smooth::sigmoid_slope;

/// 1/√(2π), the standard normal density φ at 0.
const PEAK_DENSITY: f64 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Beyond this both second derivatives have underflowed to 0. Far beyond it, powers of x would overflow and make NaN.
const TAIL_END: f64 = 40.0;

/// x·Φ(x), where Φ is the standard normal distribution function.
#[located]
pub fn gelu(x: Var<'_>) -> Result<Var<'_>> {
    activate(Gelu, x)
}

/// ½x(1 + tanh(√(2/π)(x + 0.044715x³))), the approximation of [`gelu`] that GPT-2 and others were trained with.
#[located]
pub fn gelu_tanh(x: Var<'_>) -> Result<Var<'_>> {
    activate(GeluTanh, x)
}

#[derive(Clone, Copy, Saved)]
struct Gelu;

impl Curve for Gelu {
    const NAME: &str = "gelu";

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        x * normal_distribution(math::beside_one(x))
    }

    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, x: T) -> T {
        let x = math::beside_one(x);
        dy * (normal_distribution(x) + x * T::from_f64(PEAK_DENSITY) * bell(x))
    }

    cuda_formulas!(self, "x * normcdf(x)", "dy * (normcdf(s) + s * peak * exp(T(-0.5) * s * s))"; peak = PEAK_DENSITY);

    /// φ(x)(2 − x²).
    fn second_derivative(self, x: Var<'_>) -> Result<Option<Var<'_>>> {
        let square = x.clamp(-TAIL_END, TAIL_END)?.square()?;
        (((&square * -0.5)?.exp()? * PEAK_DENSITY)? * (2.0 - square)).map(Some)
    }
}

#[inline(always)]
fn bell<T: Float>(x: T) -> T {
    math::exp(T::from_f64(-0.5) * x * x)
}

/// Φ(x). In `f32` it vectorises: Φ(−|x|) = exp(−x²/2)·t·P(t) with t = 1/(1 + 0.3|x|), where P is a least-squares fit
/// whose relative error is 4·10⁻⁹ until the exponential underflows.
#[inline(always)]
fn normal_distribution<T: Float>(x: T) -> T {
    #[rustfmt::skip]
    const FIT: [f64; 10] = [
        0.1196873509, 0.1195583421, 0.1103519356, 0.07782744561, 0.09782874997,
        -0.08260988576, 0.1956874784, -0.2311848507, 0.1137148003, -0.02086136839,
    ];
    if T::DTYPE == DType::F64 {
        return T::from_f64(0.5 * libm::erfc(-FRAC_1_SQRT_2 * x.as_f64()));
    }
    let t = T::one() / (T::one() + T::from_f64(0.3) * x.abs());
    let mut series = T::zero();
    for power in (0..FIT.len()).rev() {
        series = (series + T::from_f64(FIT[power])) * t;
    }
    let tail = bell(x) * series;
    if x < T::zero() { tail } else { T::one() - tail }
}

/// It equals x·σ(u) with u = ax + bx³, which does not cancel for negative x.
#[derive(Clone, Copy, Saved)]
struct GeluTanh;

impl GeluTanh {
    const A: f64 = 4.0 * PEAK_DENSITY;
    const B: f64 = 0.044715 * Self::A;

    #[inline(always)]
    fn logit<T: Float>(x: T) -> T {
        x * (T::from_f64(Self::A) + T::from_f64(Self::B) * x * x)
    }
}

impl Curve for GeluTanh {
    const NAME: &str = "gelu_tanh";

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        x * math::sigmoid(Self::logit(math::beside_one(x)))
    }

    /// σ + σ′·x·u′. The products go from the left, so that σ′ = 0 comes before x³ can overflow.
    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, x: T) -> T {
        let x = math::beside_one(x);
        let u = Self::logit(x);
        let gate = math::sigmoid(u);
        let x_slope = gate * math::sigmoid(-u) * x;
        dy * (gate + x_slope * T::from_f64(Self::A) + x_slope * T::from_f64(3.0 * Self::B) * x * x)
    }

    cuda_formulas!(
        self,
        "x * sigmoid(x * (a + b * x * x))",
        "[=](T u) { T x_slope = sigmoid(u) * sigmoid(-u) * s; \
         return dy * (sigmoid(u) + x_slope * a + x_slope * 3 * b * s * s); }(s * (a + b * s * s))";
        a = Self::A, b = Self::B
    );

    /// σ′·(2u′ + x·u″ + x·u′²(1 − 2σ)).
    fn second_derivative(self, x: Var<'_>) -> Result<Option<Var<'_>>> {
        let x = x.clamp(-TAIL_END, TAIL_END)?;
        let square = x.clone().square()?;
        let quadratic = |constant: f64, factor: f64| (&square * factor)? + constant;
        let u = (&x * quadratic(Self::A, Self::B))?;
        let last_term = ((x * quadratic(Self::A, 3.0 * Self::B)?.square())? * (1.0 - (u.clone().sigmoid()? * 2.0)?))?;
        ((last_term + quadratic(2.0 * Self::A, 12.0 * Self::B))? * sigmoid_slope(u)).map(Some)
    }
}
