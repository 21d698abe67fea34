//! Reductions. Each comes for the whole tensor and, with `_over`, for chosen [`Axes`].
//!
//! Floats are accumulated in `f64`, so long sums of `f32` keep their accuracy. Halves give `f32`, except for the
//! largest and the smallest element.

use super::arithmetic::{larger, smaller};
use super::dispatch::elementwise;
use crate::cpu::fold::fold;
use crate::cuda::kernels::{self, Finish, Fold};
use crate::{
    Axes, Context, DType, Element, Keep, Reduction, Result, Shape, Tensor, ensure, located, with_float, with_number,
};

macro_rules! reductions {
    ($($(#[$doc:meta])+ $whole:ident $over:ident;)+) => {
        #[located]
        impl Tensor {$(
            $(#[$doc])+
            pub fn $whole(&self) -> Result<Tensor> {
                self.$over(..)
            }

            #[doc = concat!("[`Tensor::", stringify!($whole), "`] over the given axes.")]
            pub fn $over(&self, axes: impl Axes) -> Result<Tensor> {
                axes.reduction(self.shape()).and_then(|axes| $whole(self, &axes)).context(stringify!($whole))
            }
        )+}
    };
}

reductions! {
    /// The sum. Integers and masks give `i64`. Halves give `f32`, as for the mean and every other statistic.
    sum sum_over;
    /// The mean of floats. That of none is NaN.
    mean mean_over;
    /// The product. Integers and masks give `i64`.
    product product_over;
    /// The largest element. NaN wins, and having none is an error.
    max max_over;
    /// The smallest element. NaN wins, and having none is an error.
    min min_over;
    /// The Euclidean norm.
    norm norm_over;
    /// ln Σ eˣ, without overflow.
    log_sum_exp log_sum_exp_over;
    /// The sample variance, which divides by n − 1 as PyTorch does. See [`Tensor::variance_with`].
    variance variance_over;
    /// The square root of [`Tensor::variance`].
    std std_over;
    /// Whether any element of a mask is true.
    any any_over;
    /// Whether every element of a mask is true.
    all all_over;
}

#[located]
impl Tensor {
    /// The squared deviations from the mean, summed and divided by n − `correction`. NumPy's default is 0.
    pub fn variance_with(&self, axes: impl Axes, correction: usize) -> Result<Tensor> {
        axes.reduction(self.shape()).and_then(|axes| spread(self, &axes, correction, Finish::Plain)).context("variance")
    }

    /// Sums over the axes along which `shape` broadcasts to this tensor's: the transpose of [`Tensor::expand`].
    pub fn sum_to(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let shape = shape.into();
        if shape == *self.shape() {
            return Ok(self.clone());
        }
        let fits = shape.broadcast(self.shape()).is_ok_and(|common| common == *self.shape());
        ensure!(fits, Shape, "sum_to: the shape {shape} does not broadcast to {}", self.shape());
        let added = self.rank() - shape.len();
        let axes: Vec<usize> = (0..self.rank()).filter(|&axis| axis < added || shape[axis - added] == 1).collect();
        self.sum_over(axes)?.reshape(shape)
    }
}

/// `finish` of the sum of floats, divided by `divisor`.
fn float_sum(x: &Tensor, axes: &Reduction, divisor: f64, finish: Finish) -> Result<Tensor> {
    with_float!(x.dtype().widened(), T => if x.is_cuda() {
        kernels::fold(x, axes, Fold::Sum, divisor, finish)
    } else {
        fold(x, axes, 0.0, T::as_f64, |a, b| a + b, |total| T::from_f64(finish.of(total / divisor)))
    })
}

/// `finish` of the sum of squares, divided by `divisor`.
fn square_sum(x: &Tensor, axes: &Reduction, divisor: f64, finish: Finish) -> Result<Tensor> {
    with_float!(x.dtype().widened(), T => if x.is_cuda() {
        kernels::fold(x, axes, Fold::SquareSum, divisor, finish)
    } else {
        fold(x, axes, 0.0, |x: T| x.as_f64() * x.as_f64(), |a, b| a + b, |total| T::from_f64(finish.of(total / divisor)))
    })
}

fn on_cuda(x: &Tensor, axes: &Reduction, fold: Fold) -> Result<Tensor> {
    kernels::fold(x, axes, fold, 1.0, Finish::Plain)
}

fn sum(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    match x.dtype() {
        _ if x.is_cuda() => on_cuda(x, axes, Fold::Sum),
        DType::I64 => fold(x, axes, 0, i64::as_i64, i64::wrapping_add, i64::from_i64),
        DType::U32 => fold(x, axes, 0, u32::as_i64, i64::wrapping_add, i64::from_i64),
        DType::U8 => fold(x, axes, 0, u8::as_i64, i64::wrapping_add, i64::from_i64),
        DType::Bool => fold(x, axes, 0, bool::as_i64, i64::wrapping_add, i64::from_i64),
        DType::F32 | DType::F64 | DType::BF16 | DType::F16 => float_sum(x, axes, 1.0, Finish::Plain),
    }
}

fn mean(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    float_sum(x, axes, axes.count() as f64, Finish::Plain)
}

fn product(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    if x.is_cuda() {
        on_cuda(x, axes, Fold::Product)
    } else if x.dtype().is_float() {
        with_float!(x.dtype().widened(), T => fold(x, axes, 1.0, T::as_f64, |a, b| a * b, T::from_f64))
    } else {
        fold(&x.to_dtype(DType::I64)?, axes, 1, i64::as_i64, i64::wrapping_mul, i64::from_i64)
    }
}

fn max(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    ensure_not_empty(axes)?;
    with_number!(x.dtype().widened(), T => if x.is_cuda() {
        on_cuda(x, axes, Fold::Max)
    } else {
        fold(x, axes, T::from_f64(f64::NEG_INFINITY), |x: T| x, larger, |x| x)
    })?
    .to_dtype(x.dtype())
}

fn min(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    ensure_not_empty(axes)?;
    with_number!(x.dtype().widened(), T => if x.is_cuda() {
        on_cuda(x, axes, Fold::Min)
    } else {
        fold(x, axes, T::from_f64(f64::INFINITY), |x: T| x, smaller, |x| x)
    })?
    .to_dtype(x.dtype())
}

fn ensure_not_empty(axes: &Reduction) -> Result<()> {
    ensure!(axes.count() > 0, Shape, "a reduced axis of the shape {} is empty", axes.input_shape());
    Ok(())
}

fn norm(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    square_sum(x, axes, 1.0, Finish::Root)
}

fn log_sum_exp(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    if axes.count() == 0 {
        return float_sum(x, axes, 1.0, Finish::Logarithm);
    }
    // An infinite maximum is not taken out, since ∞ − ∞ is NaN.
    let largest = x.max_over(Keep(axes))?.widened()?;
    let shift =
        elementwise!(with_float, [largest], |x| if x.is_finite() { x } else { 0.0 }, "is_finite(x) ? x : T(0)")?;
    float_sum(&(x - &shift)?.exp()?, axes, 1.0, Finish::Logarithm)? + shift.reshape(axes.output_shape())
}

fn variance(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    spread(x, axes, 1, Finish::Plain)
}

fn std(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    spread(x, axes, 1, Finish::Root)
}

/// Two passes, because E[x²] − E[x]² loses everything when the mean is large.
fn spread(x: &Tensor, axes: &Reduction, correction: usize, finish: Finish) -> Result<Tensor> {
    let degrees = axes.count().saturating_sub(correction) as f64;
    square_sum(&(x - x.mean_over(Keep(axes)))?, axes, degrees, finish)
}

fn any(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    if x.is_cuda() && x.dtype() == DType::Bool {
        return on_cuda(x, axes, Fold::Sum)?.to_dtype(DType::Bool);
    }
    fold(x, axes, 0u8, <u8 as From<bool>>::from, |a, b| a | b, |total| total != 0)
}

fn all(x: &Tensor, axes: &Reduction) -> Result<Tensor> {
    if x.is_cuda() && x.dtype() == DType::Bool {
        return on_cuda(x, axes, Fold::Product)?.to_dtype(DType::Bool);
    }
    fold(x, axes, 1u8, <u8 as From<bool>>::from, |a, b| a & b, |total| total != 0)
}
