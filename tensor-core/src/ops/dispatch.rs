//! One elementwise function for every device.

/// Applies a function that is given twice: in Rust for the dtypes of a `with_…` macro, and as a CUDA formula.
macro_rules! elementwise {
    (with_float, $($rest:tt)+) => { elementwise!(@ with_float FLOATS, $($rest)+) };
    (with_number, $($rest:tt)+) => { elementwise!(@ with_number NUMBERS, $($rest)+) };
    (@ $with:ident $dtypes:ident, $inputs:expr, |$($x:ident),+| $rust:expr, $cuda:literal) => {{
        $crate::cuda::formula! {
            static FORMULA: $crate::cuda::$dtypes = |$($x),+| $cuda;
        }
        let inputs = $inputs;
        if inputs[0].is_cuda() {
            FORMULA.apply(inputs, [])
        } else {
            $crate::$with!(inputs[0].dtype().widened(), T => {
                $crate::cpu::map::map(inputs, #[inline(always)] |[$($x),+]: [T; _]| $rust)
            })
        }
    }};
}

pub(super) use elementwise;
