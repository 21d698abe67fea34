//! Masks: making them, combining them and choosing by them.

use std::ops::{BitAnd, BitOr, Not};

use crate::cpu::map::{Plan, map};
use crate::cpu::parallel::{self, GRAIN};
use crate::cpu::walk::BLOCK;
use crate::cuda::{self, kernels};
use crate::dtype::with_any;
use crate::element::is_nan;
use crate::{Context, DType, Element, Result, Tensor, TensorOperand, ensure, located, with_element};

const MASKS: &[DType] = &[DType::Bool];

cuda::formula! {
    static COMPARE: cuda::ELEMENTS = |a, b; less, equal, greater, unordered| -> bool
        "(a < b ? less : a == b ? equal : a > b ? greater : unordered) != T(0)";
    static IS_FINITE: cuda::ELEMENTS = |x| -> bool "is_finite(x)";
    static AND: MASKS = |a, b| "a && b";
    static OR: MASKS = |a, b| "a || b";
    static NOT: MASKS = |a| "!a";
}

#[derive(Clone, Copy)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

macro_rules! comparisons {
    ($($(#[$doc:meta])+ $name:ident $comparison:ident;)+) => {
        #[located]
        impl Tensor {$(
            $(#[$doc])+
            pub fn $name(&self, other: impl TensorOperand) -> Result<Tensor> {
                let other = other.into_tensor(self);
                other.and_then(|other| self.compare(other, Comparison::$comparison)).context(stringify!($name))
            }
        )+}
    };
}

comparisons! {
    /// The mask of `self == other`.
    equal Equal;
    /// The mask of `self != other`. It is true for NaN.
    not_equal NotEqual;
    /// The mask of `self < other`.
    less Less;
    /// The mask of `self <= other`.
    less_equal LessEqual;
    /// The mask of `self > other`.
    greater Greater;
    /// The mask of `self >= other`.
    greater_equal GreaterEqual;
}

#[located]
impl Tensor {
    pub(crate) fn compare(&self, other: Tensor, comparison: Comparison) -> Result<Tensor> {
        // One kernel serves all six: each is true for some of the four ways in which two values can relate.
        let [less, equal, greater, unordered] = match comparison {
            Comparison::Equal => [false, true, false, false],
            Comparison::NotEqual => [true, false, true, true],
            Comparison::Less => [true, false, false, false],
            Comparison::LessEqual => [true, true, false, false],
            Comparison::Greater => [false, false, true, false],
            Comparison::GreaterEqual => [false, true, true, false],
        };
        // A plain number is rounded as it would have been in the tensor, so that they can be equal.
        let other = if self.dtype().is_half() && other.rank() == 0 { self.conform(&other)? } else { other };
        if self.is_cuda() {
            return COMPARE.apply([self.clone(), other], [less, equal, greater, unordered].map(f64::from));
        }
        with_element!(self.dtype().widened(), T => map([self.clone(), other], #[inline(always)] move |[a, b]: [T; 2]| {
            less & a.lt(&b) | equal & (a == b) | greater & a.gt(&b) | unordered & (is_nan(a) | is_nan(b))
        }))
    }

    /// The mask of the NaNs.
    pub fn is_nan(&self) -> Result<Tensor> {
        self.not_equal(self)
    }

    /// The mask of the elements that are neither NaN nor infinite.
    pub fn is_finite(&self) -> Result<Tensor> {
        if self.is_cuda() {
            return IS_FINITE.apply([self.clone()], []);
        }
        with_element!(self.dtype().widened(), T => map([self.clone()], |[x]: [T; 1]| x.as_f64().is_finite()))
    }

    /// This tensor's element where `mask` is true and `other`'s elsewhere, all three broadcast. NumPy calls it
    /// `where(mask, self, other)`.
    pub fn keep_where(&self, mask: &Tensor, other: impl TensorOperand) -> Result<Tensor> {
        let keep = || {
            let other = other.into_tensor(self)?;
            let dtype = Tensor::common_dtype([self, &other])?;
            with_any!(dtype, T => choose::<T>(&[self.to_dtype(dtype)?, other.to_dtype(dtype)?, mask.clone()]))
        };
        keep().context("keep_where")
    }

    /// `value` where `mask` is true, and this tensor's element elsewhere.
    pub fn masked_fill(&self, mask: &Tensor, value: f64) -> Result<Tensor> {
        self.scalar_like(value)?.keep_where(mask, self)
    }
}

fn choose<T: Element>(inputs: &[Tensor; 3]) -> Result<Tensor> {
    let [kept, other, mask] = inputs;
    kept.ensure_same_device(mask)?;
    if kept.is_cuda() {
        ensure!(mask.dtype() == DType::Bool, DType, "the mask: the dtype must be bool, got {}", mask.dtype());
        return kernels::choose(inputs);
    }
    let plan = Plan::new(inputs, None)?;
    let [kept_walk, other_walk, mask_walk] = inputs.each_ref().map(|input| plan.walk(input));
    let (kept, other, mask) =
        (kept.storage::<T>()?, other.storage::<T>()?, mask.storage::<bool>().context("the mask")?);
    let mut out = T::output_buffer(plan.layout.len())?;
    parallel::for_each(out.chunks_mut(GRAIN).enumerate(), |(job, chunk)| {
        let (mut spare_values, mut spare_flags) = ([T::default(); BLOCK], [false; BLOCK]);
        for (out, first) in chunk.chunks_mut(BLOCK).zip((job * GRAIN..).step_by(BLOCK)) {
            other_walk.copy(other, 0, first, out);
            let values = kept_walk.read(kept, 0, first, &mut spare_values[..out.len()]);
            let flags = mask_walk.read(mask, 0, first, &mut spare_flags[..out.len()]);
            for ((out, &value), &flag) in out.iter_mut().zip(values).zip(flags) {
                *out = if flag { value } else { *out };
            }
        }
    });
    Ok(Tensor::from_parts(out, plan.layout))
}

#[located]
impl<O: TensorOperand> BitAnd<O> for Tensor {
    type Output = Result<Tensor>;

    fn bitand(self, other: O) -> Result<Tensor> {
        let other = other.into_tensor(&self)?;
        if self.is_cuda() { AND.apply([self, other], []) } else { map([self, other], |[a, b]: [bool; 2]| a & b) }
            .context("and")
    }
}

#[located]
impl<O: TensorOperand> BitOr<O> for Tensor {
    type Output = Result<Tensor>;

    fn bitor(self, other: O) -> Result<Tensor> {
        let other = other.into_tensor(&self)?;
        if self.is_cuda() { OR.apply([self, other], []) } else { map([self, other], |[a, b]: [bool; 2]| a | b) }
            .context("or")
    }
}

#[located]
impl Not for Tensor {
    type Output = Result<Tensor>;

    fn not(self) -> Result<Tensor> {
        if self.is_cuda() { NOT.apply([self], []) } else { map([self], |[a]: [bool; 1]| !a) }.context("not")
    }
}
