//! What the tests of several topics share.

use autograd::check::{GradientCheck, sweep_op_allocations};
use autograd::{Module, Result, Tape, Tensor, Var};
use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, Device, RandomStream};

pub(crate) fn normal(shape: &[usize], seed: u64) -> Tensor {
    RandomStream::new(seed).normal(shape, DType::F64).unwrap()
}

pub(crate) fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor
        .to_device(Device::CPU)
        .and_then(|tensor| tensor.to_dtype(DType::F64))
        .and_then(|tensor| tensor.to_vec())
        .unwrap()
}

/// Every param and buffer, in order.
pub(crate) fn contents(module: &dyn Module) -> Vec<Vec<f64>> {
    module.named_params().iter().map(|(_, param)| numbers(&param.value())).collect()
}

#[track_caller]
pub(crate) fn assert_close(got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(got == want || (got - want).abs() <= tolerance * want.abs().max(1.0), "{got} ≠ {want} at {index}");
    }
}

/// Like [`assert_close`], but relative to each wanted value however small it is.
#[track_caller]
pub(crate) fn assert_relatively_close(got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(got == want || (got - want).abs() <= tolerance * want.abs(), "{got:e} ≠ {want:e} at {index}");
    }
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("there is no error that says {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{parts:?} is not in: {error}");
}

/// The value of a function, and then its gradients for a fixed random cotangent.
pub(crate) fn value_and_gradients<const N: usize>(
    inputs: &[Tensor; N],
    function: &dyn for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<Vec<Vec<f64>>> {
    let tape = Tape::seeded(0, 0);
    let inputs = inputs.clone().map(|input| tape.watch(input));
    let y = function(inputs.clone())?;
    let gradients = tape.backward_from([(y.clone(), normal(y.shape(), 99).to_dtype(y.dtype())?)])?;
    Ok([y.value()].into_iter().chain(inputs.iter().filter_map(|input| gradients.get(input))).map(numbers).collect())
}

/// Checks derivatives up to `order`, running out of memory, and that `f32` agrees with `f64` on every instruction set.
pub(crate) fn check_op<const N: usize>(
    order: usize,
    inputs: [Tensor; N],
    function: &dyn for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<()> {
    GradientCheck::new().order(order).run(inputs.clone(), function)?;
    check_levels(&inputs, function)?;
    sweep_op_allocations(inputs, function).map(drop)
}

pub(crate) fn check_levels<const N: usize>(
    inputs: &[Tensor; N],
    function: &dyn for<'t> Fn([Var<'t>; N]) -> Result<Var<'t>>,
) -> Result<()> {
    let want = value_and_gradients(inputs, function)?;
    assert!(parallel::with_threads(1, || value_and_gradients(inputs, function))? == want);
    let singles = inputs.clone().map(|input| input.to_dtype(DType::F32).unwrap());
    for level in simd::levels() {
        assert_close(
            &simd::with_level(level, || value_and_gradients(&singles, function))?.concat(),
            &want.concat(),
            2e-5,
        );
    }
    Ok(())
}
