//! The general loss and its likelihood, for an α and a scale that the caller gives.

use autograd::{Backward, Forward, One, Op, Operand, Var, apply};
use tensor_core::{Context, Result, Tensor, ensure, located};

use crate::family::exact::Alpha;
use crate::family::{Family, Formula, Scale, partition};
use crate::fused::{RobustLoss, cuda};

/// Barron's general robust loss ρ(x, α, c) of each element: (b/α)·((1 + (x/c)²/b)^(α/2) − 1) with b = |α − 2|.
///
/// `alpha` and `scale` are numbers, tensors, params or `Var`s, and all three broadcast. α may be anything from −∞ to ∞:
/// 2 gives half the squared error, 1 Charbonnier's loss, 0 Cauchy's, −2 Geman and McClure's, and −∞ Welsch's.
///
/// ρ never rises as α falls, so α cannot be learned from it; use [`general_nll`] for that. At α = 2 the
/// derivative by α is infinite, and the one at 2 − 2⁻⁵² is given in its place.
///
/// ```
/// use autograd::{Tape, Tensor};
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::from_vec(vec![0.0f32, 2.0, 1e6], [3])?);
/// assert_eq!(losses_adaptive::general_loss(x, -2.0, 1.0)?.to_vec::<f32>()?[0], 0.0);
/// # Ok::<(), autograd::Error>(())
/// ```
///
/// # Errors
/// If a scale is not positive, an α is NaN, the shapes do not broadcast, or the dtypes are not one float type.
#[located]
pub fn general_loss<'t>(x: Var<'t>, alpha: impl Operand<'t>, scale: impl Operand<'t>) -> Result<Var<'t>> {
    evaluate(alpha.into_var(&x), scale.into_var(&x), x, false).context("general_loss")
}

/// ρ(x, α, c) + ln c + ln Z(α): the negative log-likelihood of each element under the density that is proportional
/// to exp(−ρ). It is not 0 at x = 0, and it is negative where that density is above 1.
///
/// # Errors
/// Those of [`general_loss`], and a negative α, for which there is no such density.
#[located]
pub fn general_nll<'t>(x: Var<'t>, alpha: impl Operand<'t>, scale: impl Operand<'t>) -> Result<Var<'t>> {
    evaluate(alpha.into_var(&x), scale.into_var(&x), x, true).context("general_nll")
}

/// ln Z(α) of each element, where Z(α) = ∫ exp(−ρ(x, α, 1)) dx.
///
/// # Errors
/// If an α is negative or NaN.
#[located]
pub fn log_partition(alpha: Var<'_>) -> Result<Var<'_>> {
    apply(LogPartition, alpha)
}

fn evaluate<'t>(alpha: Result<Var<'t>>, scale: Result<Var<'t>>, x: Var<'t>, is_likelihood: bool) -> Result<Var<'t>> {
    let (alpha, scale) = (alpha?, scale?);
    ensure!(x.dtype().is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {}", x.dtype());
    ensure_valid_alpha(alpha.value(), is_likelihood)?;
    ensure_valid_scale(scale.value())?;
    let shape = x.shape().broadcast(alpha.shape())?.broadcast(scale.shape())?;
    let x = if *x.shape() == shape { x } else { x.expand(shape)? };
    let formula = Formula { family: Family::General, scale: Scale::Given, is_likelihood };
    apply(RobustLoss::elementwise(formula), [x, alpha, scale])
}

pub(crate) fn ensure_valid_alpha(alpha: &Tensor, is_likelihood: bool) -> Result<()> {
    let least = least(alpha)?;
    ensure!(!least.is_nan(), Argument, "alpha must be a number, got NaN");
    ensure!(least >= 0.0 || !is_likelihood, Argument, "alpha must not be negative in a distribution, got {least}");
    Ok(())
}

pub(crate) fn ensure_valid_scale(scale: &Tensor) -> Result<()> {
    let least = least(scale)?;
    ensure!(least > 0.0, Argument, "the scale must be positive, got {least}");
    Ok(())
}

/// The least element, or NaN if there is one.
fn least(tensor: &Tensor) -> Result<f64> {
    match tensor.uniform_value() {
        Some(only) => Ok(only),
        None if tensor.is_empty() => Ok(f64::INFINITY),
        None => tensor.min()?.item(),
    }
}

struct LogPartition;

impl Op for LogPartition {
    const NAME: &str = "log_partition";
    type In = One;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, alpha: Tensor, _: &mut Forward) -> Result<(Tensor, Tensor)> {
        ensure_valid_alpha(&alpha, true)?;
        if alpha.is_cuda() {
            return Ok((cuda::log_partitions(&alpha, 0)?, alpha));
        }
        Ok((alpha.clone().map(|alpha| partition::log_partition(Alpha::new(alpha), 0))?, alpha))
    }

    fn backward(alpha: Tensor, cotangent: Tensor, _: &mut Backward) -> Result<Tensor> {
        if alpha.is_cuda() {
            return cuda::log_partitions(&alpha, 1)? * cotangent;
        }
        alpha.zip_map(cotangent, |alpha, cotangent| cotangent * partition::log_partition(Alpha::new(alpha), 1))
    }
}
