//! The operators `+ - * /`, and the other functions of two tensors.
//!
//! Every operator gives a `Result` and takes one on one side, so `(a * b + c)?` needs one `?`.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::dispatch::elementwise;
use crate::cpu::map::{map, map_to};
use crate::cpu::math;
use crate::cuda::{self, kernels};
use crate::element::is_nan;
use crate::{Context, DType, Element, Number, Result, Tensor, TensorOperand, ensure, located, with_float, with_number};

const INTEGERS: &[DType] = &[DType::I64];

cuda::formula! {
    static INTEGER_REMAINDER: INTEGERS = |a, b| "b == -1 ? T(0) : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : T(0))";
    static CLAMP: cuda::NUMBERS = |x; low, high| "smaller(larger(x, low), high)";
}

fn add(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_number, [left, right], |a, b| a.plus(b), "plus(a, b)").context("add")
}

fn sub(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_number, [left, right], |a, b| a.minus(b), "minus(a, b)").context("sub")
}

fn mul(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_number, [left, right], |a, b| a.times(b), "times(a, b)").context("mul")
}

fn div(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_float, [left, right], |a, b| a / b, "a / b").context("div")
}

fn maximum(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_number, [left, right], |a, b| larger(a, b), "larger(a, b)").context("maximum")
}

fn minimum(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_number, [left, right], |a, b| smaller(a, b), "smaller(a, b)").context("minimum")
}

fn log_add_exp(left: Tensor, right: Tensor) -> Result<Tensor> {
    elementwise!(with_float, [left, right], |a, b| math::log_add_exp(a, b), "log_add_exp(a, b)").context("log_add_exp")
}

fn atan2(y: Tensor, x: Tensor) -> Result<Tensor> {
    elementwise!(with_float, [y, x], |y, x| y.atan2(x), "atan2(y, x)")
}

fn remainder(left: Tensor, right: Tensor) -> Result<Tensor> {
    let dtype = Tensor::common_dtype([&left, &right])?;
    if dtype.is_float() {
        return elementwise!(
            with_float,
            [left, right],
            |a, b| with_sign_of(b, a % b),
            "fmod(a, b) + (fmod(a, b) != 0 && (fmod(a, b) < 0) != (b < 0) ? b : T(0))"
        );
    }
    ensure!(!right.equal(0)?.any()?.item::<bool>()?, Argument, "an integer has no remainder by 0");
    let inputs = [left.to_dtype(DType::I64)?, right.to_dtype(DType::I64)?];
    match left.is_cuda() {
        true => INTEGER_REMAINDER.apply(inputs, []),
        false => map(inputs, |[a, b]: [i64; 2]| with_sign_of(b, a.wrapping_rem(b))),
    }?
    .to_dtype(dtype)
}

/// From the remainder of a division that rounds towards 0, that of one that rounds down.
#[inline(always)]
fn with_sign_of<T: Number>(divisor: T, rest: T) -> T {
    let zero = T::default();
    if rest != zero && (rest < zero) != (divisor < zero) { rest.plus(divisor) } else { rest }
}

fn pow(base: Tensor, exponent: Tensor) -> Result<Tensor> {
    Tensor::common_dtype([&base, &exponent]).context("pow")?;
    // The commonest exponents have vectorised forms with the same results.
    match exponent.uniform_value().filter(|_| exponent.rank() == 0 && base.dtype().is_float()) {
        Some(1.0) => Ok(base),
        Some(2.0) => base.square(),
        Some(-1.0) => base.recip(),
        _ => elementwise!(with_float, [base, exponent], |a, b| a.powf(b), "pow(a, b)").context("pow"),
    }
}

/// NaN wins.
#[inline(always)]
pub(super) fn larger<T: Element>(a: T, b: T) -> T {
    if a > b || is_nan(a) { a } else { b }
}

/// NaN wins.
#[inline(always)]
pub(super) fn smaller<T: Element>(a: T, b: T) -> T {
    if a < b || is_nan(a) { a } else { b }
}

#[located]
impl Tensor {
    /// The larger of each pair. NaN wins.
    pub fn maximum(self, other: impl TensorOperand) -> Result<Tensor> {
        other.into_tensor(&self).context("maximum").and_then(|other| maximum(self, other))
    }

    /// The smaller of each pair. NaN wins.
    pub fn minimum(self, other: impl TensorOperand) -> Result<Tensor> {
        other.into_tensor(&self).context("minimum").and_then(|other| minimum(self, other))
    }

    /// Each float raised to `exponent`.
    pub fn pow(self, exponent: impl TensorOperand) -> Result<Tensor> {
        exponent.into_tensor(&self).context("pow").and_then(|exponent| pow(self, exponent))
    }

    /// ln(eᵃ + eᵇ) of each pair, without overflow.
    pub fn log_add_exp(self, other: impl TensorOperand) -> Result<Tensor> {
        other.into_tensor(&self).context("log_add_exp").and_then(|other| log_add_exp(self, other))
    }

    /// The angle of each point (`x`, this), from −π to π.
    pub fn atan2(self, x: impl TensorOperand) -> Result<Tensor> {
        x.into_tensor(&self).and_then(|x| atan2(self, x)).context("atan2")
    }

    /// What is left of a division that rounds down, so it has the divisor's sign, as Python's `%` does. An integer divisor
    /// of 0 is an error, and looking for one waits for a GPU.
    pub fn remainder(self, divisor: impl TensorOperand) -> Result<Tensor> {
        divisor.into_tensor(&self).and_then(|divisor| remainder(self, divisor)).context("remainder")
    }

    /// Limits each element to `low..=high`. Either bound may be infinite, and NaN stays NaN.
    pub fn clamp(self, low: f64, high: f64) -> Result<Tensor> {
        ensure!(low <= high, Argument, "clamp: the lower bound must not pass the upper, got {low} and {high}");
        let is_whole = |bound: f64| bound.trunc() == bound;
        ensure!(
            self.dtype().is_float() || (is_whole(low) && is_whole(high)),
            Argument,
            "clamp: the bounds for {} must be whole numbers, got {low} and {high}",
            self.dtype()
        );
        if self.is_cuda() {
            return CLAMP.apply([self], [low, high]).context("clamp");
        }
        with_number!(self.dtype().widened(), T => {
            let (low, high) = (T::from_f64(low), T::from_f64(high));
            map([self], move |[x]: [T; 1]| smaller(larger(x, low), high))
        })
        .context("clamp")
    }

    /// Adds `factor · other` to this tensor, in place if it is not shared. It keeps its dtype, and an error leaves it
    /// unchanged.
    pub fn add_scaled(&mut self, other: &Tensor, factor: f64) -> Result<()> {
        let mut update = || {
            Tensor::common_dtype([self, other])?;
            let (other, dtype) = (other.expand(self.shape())?, self.dtype());
            with_float!(dtype.widened(), T => {
                if !self.can_hold(dtype) {
                    *self = self.copy()?;
                }
                if self.is_cuda() {
                    let whole = self.layout().clone();
                    return kernels::add(self, &whole, &other.to_dtype(dtype)?, factor);
                }
                // The kernel now writes over its first input, so it has nothing to allocate and cannot fail.
                let (own, factor) = (std::mem::replace(self, Tensor::zeros([0], DType::U8)?), T::from_f64(factor));
                *self = map_to(dtype, [own, other], move |[a, b]: [T; 2]| a + factor * b)?;
                Ok(())
            })
        };
        update().context("add_scaled")
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),+) => {$(
        #[located]
        impl<O: TensorOperand> $trait<O> for Tensor {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, other: O) -> Result<Tensor> {
                let other = other.into_tensor(&self)?;
                $method(self, other)
            }
        }

        #[located]
        impl<O: TensorOperand> $trait<O> for &Tensor {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, other: O) -> Result<Tensor> {
                self.clone().$method(other)
            }
        }

        // `f32` cannot join these: with two float types on the left, `(2.0 * x)?.sum()` would not infer.
        operators!(@left $trait $method f64);
        operators!(@left $trait $method Result<Tensor>);
    )+};
    (@left $trait:ident $method:ident $left:ty) => {
        #[located]
        impl $trait<Tensor> for $left {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, tensor: Tensor) -> Result<Tensor> {
                $method(self.into_tensor(&tensor)?, tensor)
            }
        }

        #[located]
        impl $trait<&Tensor> for $left {
            type Output = Result<Tensor>;

            #[inline]
            fn $method(self, tensor: &Tensor) -> Result<Tensor> {
                self.$method(tensor.clone())
            }
        }
    };
}

operators!(Add add, Sub sub, Mul mul, Div div);

#[located]
impl Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        let dtype = self.dtype();
        ensure!(dtype.is_float() || dtype == DType::I64, DType, "neg: the dtype must have a sign, got {dtype}");
        elementwise!(with_number, [self], |x| x.times(T::from_i64(-1)), "times(x, T(-1))").context("neg")
    }
}

#[located]
impl Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        -self.clone()
    }
}
