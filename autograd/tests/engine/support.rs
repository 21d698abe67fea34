use autograd::{ErrorKind, Result, Tape, Tensor, Var};
use tensor_core::memory::Account;
use tensor_core::{DType, Device, RandomStream};

pub(crate) fn vector(values: &[f64]) -> Tensor {
    Tensor::from_slice(values, [values.len()]).unwrap()
}

pub(crate) fn normal(seed: u64, shape: &[usize]) -> Tensor {
    RandomStream::new(seed).normal(shape, DType::F64).unwrap()
}

/// The gradient of the sum of a function's result.
pub(crate) fn slope(x: &[f64], function: impl for<'t> Fn(Var<'t>) -> Result<Var<'t>>) -> Result<Tensor> {
    let tape = Tape::new();
    let x = tape.watch(vector(x));
    function(x.clone())?.sum()?.backward()?.of(&x)
}

/// Runs `work` under an account of its own, which must be empty afterwards.
pub(crate) fn accounted(work: impl FnOnce(&Account) -> Result<()>) -> Result<()> {
    let account = Account::new(Device::CPU);
    account.run(|| work(&account))?;
    assert_eq!(account.usage().live, 0, "bytes are still live");
    Ok(())
}

#[track_caller]
pub(crate) fn assert_values(got: Result<Tensor>, want: &[f64]) {
    let got = got.unwrap().to_dtype(DType::F64).unwrap().to_vec::<f64>().unwrap();
    let is_near = |(got, want): (&f64, &f64)| {
        got == want || (got - want).abs() <= 1e-12 * want.abs().clamp(1.0, f64::MAX) || (got.is_nan() && want.is_nan())
    };
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_near), "got {got:?}, want {want:?}");
}

#[track_caller]
pub(crate) fn assert_error<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let Err(error) = result else { panic!("there was no error about {cause:?}") };
    assert!(error.kind() == kind && error.to_string().contains(cause), "want {kind:?} and {cause:?}, got {error}");
}

/// The call must be on the line that failed.
#[track_caller]
pub(crate) fn assert_fails_here<T>(result: Result<T>) {
    let (Err(error), here) = (result, std::panic::Location::caller()) else { panic!("there was no error") };
    assert_eq!((error.line().file(), error.line().line()), (here.file(), here.line()), "{error:?}");
}
