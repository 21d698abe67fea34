//! Each op against an oracle, against finite differences, on awkward inputs and without memory.

use autograd::check::{GradientCheck, scrambled, sweep_op_allocations};
use autograd::{Result, Tape, Tensor};
use tensor_core::{DType, RandomStream};

use crate_name::softplus;

fn random_input() -> Result<Tensor> {
    RandomStream::new(0).normal([3, 4], DType::F64)
}

fn values(x: Tensor) -> Result<Vec<f64>> {
    softplus(Tape::inference().input(x))?.to_vec()
}

#[test]
fn values_follow_the_formula_for_any_strides() -> Result<()> {
    let x = random_input()?;
    for (x, y) in x.to_vec::<f64>()?.into_iter().zip(values(scrambled(&x)?)?) {
        assert!((y - (1.0 + x.exp()).ln()).abs() < 1e-14, "softplus({x}) gave {y}");
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    GradientCheck::new().run([random_input()?], |[x]| softplus(x))
}

#[test]
fn awkward_inputs_give_the_right_result_or_an_error() -> Result<()> {
    assert!(values(Tensor::zeros([0, 3], DType::F64)?)?.is_empty());
    assert!(values(Tensor::scalar(f64::NAN)?)?[0].is_nan());
    assert_eq!(values(Tensor::scalar(1e300)?)?, [1e300]);
    assert!(values(Tensor::scalar(1i64)?).is_err());
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error() -> Result<()> {
    let allocations = sweep_op_allocations([random_input()?], |[x]| softplus(x))?;
    assert!(allocations > 0);
    Ok(())
}
