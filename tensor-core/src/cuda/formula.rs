//! Elementwise kernels from one line of CUDA.

use smallvec::SmallVec;

use super::kernels::{Operand, form};
use super::storage::{dirty_in, word};
use super::{ByValue, Grid, Program, Strided};
use crate::cpu::map::Plan;
use crate::{DType, Element, Result, Tensor, ensure, located, with_element};

/// Declares [`Formula`]s: elementwise functions of tensors and, after a semicolon, of plain numbers.
///
/// The formula is a CUDA expression in which every name has the type `T`. Write `T(0.5)`, since a bare `0.5` makes the
/// arithmetic `f64`. The result is a `T`, or a mask with `-> bool`. `using` lists texts with functions for it to call.
///
/// ```
/// use tensor_core::cuda::{self, FLOATS};
///
/// cuda::formula! {
///     static LEAKY_GRADIENT: FLOATS = |dy, x; slope| "x > 0 ? dy : slope * dy";
///     static IS_NEAR: FLOATS = |a, b; tolerance| -> bool "fabs(a - b) <= tolerance";
///     static CUBE: FLOATS = |x| "cube(x)", using ["__device__ T cube(T x) { return x * x * x; }"];
/// }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __cuda_formula {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis static $name:ident: $dtypes:path =
            |$($input:ident),+ $(; $($number:ident),+)?| $(-> $mask:ident)? $formula:literal
            $(, using [$($text:expr),+ $(,)?])?;
    )+) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::cuda::Formula<
            { [$(::std::stringify!($input)),+].len() },
            { <[&str]>::len(&[$($(::std::stringify!($number)),+)?]) },
        > = $crate::cuda::Formula::__new(
            $crate::cuda::Program::__new(
                ::std::concat!(::std::module_path!(), "::", ::std::stringify!($name)),
                $dtypes,
                &[
                    $($($text,)+)?
                    ::std::concat!(
                        "enum { ", $("INPUT_", ::std::stringify!($input), ", ",)+ "INPUTS };\n",
                        "enum { ", $($("NUMBER_", ::std::stringify!($number), ", ",)+)? "NUMBERS };\n",
                        "__device__ inline ", $crate::__cuda_result_type!($($mask)?),
                        " formula(const T* inputs_, const T* numbers_) {\n",
                        $("const T ", ::std::stringify!($input), " = *inputs_++;\n",)+
                        $($("const T ", ::std::stringify!($number), " = *numbers_++;\n",)+)?
                        "return ", $formula, ";\n}",
                    ),
                    $crate::cuda::Formula::<0, 0>::__KERNEL,
                ],
                &[""],
            ),
            !<[$crate::DType]>::is_empty(&[$(<$mask as $crate::Element>::DTYPE)?]),
        );
        $crate::__cuda_register!($name.__program());
    )+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __cuda_result_type {
    () => {
        "T"
    };
    (bool) => {
        "bool"
    };
}

/// An elementwise function of `INPUTS` tensors and `NUMBERS` numbers, from [`formula!`](crate::cuda::formula). It is
/// to CUDA what [`Tensor::elementwise`] is to the CPU.
#[derive(Debug)]
pub struct Formula<const INPUTS: usize, const NUMBERS: usize> {
    program: Program,
    gives_mask: bool,
}

#[located]
impl<const INPUTS: usize, const NUMBERS: usize> Formula<INPUTS, NUMBERS> {
    #[doc(hidden)]
    pub const __KERNEL: &'static str = concat!(include_str!("kernels/operand.cu"), include_str!("formula.cu"));

    #[doc(hidden)]
    pub const fn __new(program: Program, gives_mask: bool) -> Self {
        Self { program, gives_mask }
    }

    #[doc(hidden)]
    pub const fn __program(&self) -> &Program {
        &self.program
    }

    /// Applies the formula to inputs of one dtype and device, which broadcast. It writes over an input whose storage
    /// is not shared, and keeps the inputs' order of axes. The numbers are converted to the inputs' dtype.
    ///
    /// A formula for `f32` takes halves too, and rounds its result to their [common dtype](Tensor::common_dtype).
    pub fn apply(&self, inputs: [Tensor; INPUTS], numbers: [f64; NUMBERS]) -> Result<Tensor> {
        let common = Tensor::common_dtype(&inputs)?;
        self.apply_to(if self.gives_mask { DType::Bool } else { common }, inputs, numbers)
    }

    /// [`Formula::apply`] with a result in `dtype`, which may be any of `f32` and the halves if the inputs are.
    pub fn apply_to(&self, dtype: DType, inputs: [Tensor; INPUTS], numbers: [f64; NUMBERS]) -> Result<Tensor> {
        let computed = Tensor::common_dtype(&inputs)?.widened();
        let own = if self.gives_mask { DType::Bool } else { computed };
        ensure!(dtype.widened() == own, DType, "a formula that gives {own} cannot give {dtype}");
        apply(&self.program, [computed, dtype], inputs.into_iter().collect(), &numbers)
    }
}

fn apply(
    program: &Program,
    [computed, dtype]: [DType; 2],
    mut inputs: SmallVec<[Tensor; 4]>,
    numbers: &[f64],
) -> Result<Tensor> {
    program.ensure_takes(computed)?;
    let (kernel, device) = (program.widened_kernel("apply_formula", &inputs[0])?, inputs[0].device());
    let mut layout = Plan::new(&inputs, None)?.layout;
    let reused = inputs.iter().position(|input| *input.shape() == layout.shape && input.can_hold(dtype));
    if let Some(index) = reused {
        layout = inputs[index].layout().clone();
    }

    let (mut words, mut copies) = (SmallVec::<[u64; 128]>::new(), Vec::new());
    for input in &inputs {
        words.extend_from_slice(&Operand::along(input, &layout, &mut copies)?.0);
    }
    // The numbers follow, each in a word of its own, with one to spare because C has no empty arrays.
    for &number in numbers.iter().chain(&[0.0]) {
        words.push(with_element!(computed, T => Ok(u64::from_ne_bytes(word(T::from_f64(number)))))?);
    }
    let count = layout.len();
    let mut out = match reused {
        Some(index) => inputs.remove(index),
        None => dirty_in(layout, dtype, device)?,
    };
    kernel.launch(Grid::cover(count.div_ceil(4)), (Strided(&mut out), form(dtype), count, ByValue(&words[..])))?;
    Ok(out)
}
