//! The activations that are built on the sigmoid σ. They take 1 − σ(x) as σ(−x), which does not cancel for large x.

use autograd::{Saved, Var};
use tensor_core::cpu::math;
use tensor_core::{Float, Result, ensure, located};

use super::curve::{Curve, activate, cuda_formulas};

/// x·σ(x), also called swish.
#[located]
pub fn silu(x: Var<'_>) -> Result<Var<'_>> {
    activate(Silu, x)
}

/// ln(1 + eˣ), and exactly x above 20.
#[located]
pub fn softplus(x: Var<'_>) -> Result<Var<'_>> {
    softplus_with(x, 1.0, 20.0)
}

/// ln(1 + exp βx)/β, and exactly x where βx is above `threshold`.
#[located]
pub fn softplus_with(x: Var<'_>, beta: f64, threshold: f64) -> Result<Var<'_>> {
    ensure!(
        beta.is_normal() && !threshold.is_nan(),
        Argument,
        "softplus: beta must be finite and not 0, and the threshold a number, got {beta} and {threshold}"
    );
    activate(Softplus { beta, threshold }, x)
}

/// σ′(x) = σ(x)·σ(−x), accurate in both tails.
pub(crate) fn sigmoid_slope(x: Var<'_>) -> Result<Var<'_>> {
    x.clone().sigmoid()? * (-x)?.sigmoid()
}

#[derive(Clone, Copy, Saved)]
struct Silu;

impl Curve for Silu {
    const NAME: &str = "silu";

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        x * math::sigmoid(x)
    }

    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, x: T) -> T {
        dy * (math::sigmoid(x) * (T::one() + math::beside_one(x) * math::sigmoid(-x)))
    }

    cuda_formulas!(self, "x * sigmoid(x)", "dy * sigmoid(s) * (1 + s * sigmoid(-s))");

    /// σ′·(2 + x(1 − 2σ)).
    fn second_derivative(self, x: Var<'_>) -> Result<Option<Var<'_>>> {
        let factor = ((&x * (1.0 - (x.clone().sigmoid()? * 2.0)?))? + 2.0)?;
        (factor * sigmoid_slope(x)).map(Some)
    }
}

#[derive(Clone, Copy, Saved)]
struct Softplus {
    beta: f64,
    threshold: f64,
}

impl Curve for Softplus {
    const NAME: &str = "softplus";

    #[inline(always)]
    fn value<T: Float>(self, x: T) -> T {
        let scaled = T::from_f64(self.beta) * x;
        let smooth = math::log_add_exp(scaled, T::zero()) / T::from_f64(self.beta);
        if scaled > T::from_f64(self.threshold) { x } else { smooth }
    }

    #[inline(always)]
    fn gradient<T: Float>(self, dy: T, x: T) -> T {
        let scaled = T::from_f64(self.beta) * x;
        let smooth = dy * math::sigmoid(scaled);
        if scaled > T::from_f64(self.threshold) { dy } else { smooth }
    }

    cuda_formulas!(
        self,
        "beta * x > threshold ? x : log_add_exp(beta * x, T(0)) / beta",
        "beta * s > threshold ? dy : dy * sigmoid(beta * s)";
        beta = self.beta, threshold = self.threshold
    );

    /// β·σ′(βx).
    fn second_derivative(self, x: Var<'_>) -> Result<Option<Var<'_>>> {
        let scaled = (x * self.beta)?;
        let is_linear = scaled.value().greater(self.threshold)?;
        (sigmoid_slope(scaled)? * self.beta)?.masked_fill(&is_linear, 0.0).map(Some)
    }
}
