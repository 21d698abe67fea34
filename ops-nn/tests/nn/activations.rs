use autograd::{Layer, Result, Tape, Tensor};
use ops_nn::{Activation, gelu, leaky_relu, log_softmax, softmax, softplus_with};
use tensor_core::DType;

use crate::support::{assert_close, assert_fails, check_op, normal, numbers, value_and_gradients};

const ALL: [Activation; 10] = {
    use Activation::*;
    [Relu, LeakyRelu(0.2), LeakyRelu(-0.5), Elu(1.5), Gelu, GeluTanh, Silu, Softplus, Sigmoid, Tanh]
};

#[test]
fn activations_differentiate_three_times() -> Result<()> {
    for activation in ALL {
        check_op(3, [normal(&[3, 23], 1)], &|[x]| activation.forward(x))?;
    }
    check_op(3, [normal(&[3, 23], 1)], &|[x]| softplus_with(x, 2.5, 1.0))
}

#[test]
fn activations_pass_nan_and_empty_inputs_on() -> Result<()> {
    let tape = Tape::new();
    for (activation, dtype) in
        ALL.into_iter().flat_map(|activation| [(activation, DType::F32), (activation, DType::F64)])
    {
        assert!(activation.forward(tape.input(Tensor::full([1], f64::NAN, dtype)?))?.item::<f64>()?.is_nan());
        let empty = [Tensor::zeros([0, 3], dtype)?];
        assert_eq!(value_and_gradients(&empty, &|[x]| activation.forward(x))?, [[0.0; 0]; 2]);
        let huge = [Tensor::from_vec(vec![-1e30, 1e30], [2])?.to_dtype(dtype)?];
        let results = value_and_gradients(&huge, &|[x]| activation.forward(x))?.concat();
        assert!(results.iter().all(|value| value.is_finite()), "{activation:?} gives {results:?}");
    }
    Ok(())
}

#[test]
fn rectifiers_and_softmax_overwrite_their_input() -> Result<()> {
    let tape = Tape::new();
    let fresh = || (tape.watch(normal(&[4, 100], 1)) + 1.0).map(|x| (x.value().storage_id(), x));
    for activation in [Activation::Relu, Activation::LeakyRelu(0.1)] {
        let (storage, x) = fresh()?;
        assert!(activation.forward(x)?.value().storage_id() == storage);
    }
    let (storage, x) = fresh()?;
    assert!(log_softmax(softmax(x, 0)?.stop_gradient(), 1)?.value().storage_id() == storage);
    Ok(())
}

#[test]
fn gelu_keeps_its_relative_accuracy_in_the_tail() -> Result<()> {
    let (tape, x) = (Tape::inference(), Tensor::arange(-12.0, 8.0, 1.0 / 64.0, DType::F32)?);
    let (got, want) = (gelu(tape.input(x.clone()))?, gelu(tape.input(x.to_dtype(DType::F64)?))?);
    for (got, want) in numbers(got.value()).into_iter().zip(numbers(want.value())) {
        assert!((got - want).abs() <= 1e-6 * want.abs(), "{got} ≠ {want}");
    }
    Ok(())
}

#[test]
fn softmax_works_along_every_axis() -> Result<()> {
    for axis in [0, 1, -1] {
        check_op(2, [normal(&[2, 3, 19], 2)], &|[x]| softmax(x, axis))?;
        check_op(2, [normal(&[2, 3, 19], 2)], &|[x]| log_softmax(x, axis))?;
        let empty = [Tensor::zeros([2, 0], DType::F32)?];
        assert_eq!(value_and_gradients(&empty, &|[x]| log_softmax(softmax(x, axis)?, axis))?, [[0.0; 0]; 2]);
    }
    let tape = Tape::new();
    let x = Tensor::from_vec(vec![f64::NEG_INFINITY, 1e4, 1e4, f64::NAN, 0.0, 0.0], [2, 3])?;
    let y = softmax(tape.input(x), 1)?.to_vec::<f64>()?;
    assert_close(&y[..3], &[0.0, 0.5, 0.5], 1e-15);
    assert!(y[3..].iter().all(|y| y.is_nan()));
    Ok(())
}

#[test]
fn bad_arguments_name_the_op() -> Result<()> {
    let tape = Tape::new();
    let x = || tape.input(normal(&[2], 0));
    assert_fails(softmax(x(), 1), &["softmax", "1"]);
    assert_fails(leaky_relu(x(), f64::NAN), &["leaky_relu", "NaN"]);
    assert_fails(softplus_with(x(), 0.0, 20.0), &["softplus", "beta"]);
    assert_fails(Activation::Elu(-1.0).forward(x()), &["elu", "-1"]);
    assert_fails(ops_nn::relu(tape.input(Tensor::zeros([2], DType::I64)?)), &["relu", "i64"]);
    Ok(())
}

#[test]
fn softmax_is_the_same_for_both_layouts() -> Result<()> {
    let mut x = (normal(&[900, 41], 3) * 10.0)?;
    for (row, special) in [f64::NEG_INFINITY, f64::INFINITY, f64::NAN].into_iter().enumerate() {
        x.as_slice_mut::<f64>()?[row * 41 + 20] = special;
    }
    let by_columns = x.transpose(0, 1)?.contiguous()?.transpose(0, 1)?;
    for is_log in [false, true] {
        let [got, want] = [&x, &by_columns].map(|x| {
            let results = value_and_gradients(std::array::from_ref(x), &|[x]| {
                if is_log { log_softmax(x, 1) } else { softmax(x, 1) }
            });
            results
                .unwrap()
                .concat()
                .into_iter()
                .map(|value| if value.is_nan() { 1e9 } else { value })
                .collect::<Vec<_>>()
        });
        assert_close(&got, &want, 1e-13);
    }
    Ok(())
}
