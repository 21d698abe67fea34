//! Values and derivatives that are tiny, and that a difference of two numbers near 1 would lose.

use autograd::{Layer, Result, Tape, Tensor, Var};
use ops_nn::{Activation, Dice, bce_with_logits, cross_entropy, softmax};
use tensor_core::{DType, Device};

use crate::support::{assert_relatively_close, numbers};

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn sigmoid_slope(x: f64) -> f64 {
    sigmoid(x) * sigmoid(-x)
}

/// A scalar function's value, and its first two derivatives by the first element of `x`.
fn derivatives(x: Tensor, function: &dyn for<'t> Fn(Var<'t>) -> Result<Var<'t>>) -> Result<[f64; 3]> {
    let tape = Tape::new();
    let x = tape.watch(x);
    let y = function(x.clone())?;
    let (plain, recorded) = (y.backward_keeping_graph()?.of(&x)?, y.vjp(1.0, &[&x])?.remove(0));
    assert_relatively_close(&numbers(recorded.value()), &numbers(&plain), 1e-5);
    let second = recorded.flatten(0, -1)?.select(0, 0)?.backward()?.of(&x)?;
    Ok([y.value(), &plain, &second].map(|result| numbers(result)[0]))
}

pub(crate) fn check_losses(device: Device) -> Result<()> {
    for (dtype, gap) in [(DType::F32, 17.0), (DType::F32, 60.0), (DType::F64, 60.0)] {
        let place = |x: Result<Tensor>| x?.to_dtype(dtype)?.to_device(device);
        let (value, slope, second) = (f64::exp(-gap).ln_1p(), sigmoid(-gap), sigmoid_slope(gap));
        for (sign, target) in [(1.0, 1.0), (-1.0, 0.0)] {
            let got = derivatives(place(Tensor::from_slice(&[sign * gap], [1]))?, &|x| bce_with_logits(x, target))?;
            assert_relatively_close(&got, &[value, -sign * slope, second], 1e-5);
        }
        // The other classes together have the logit 0. The two counts take different kernels on the CPU.
        for classes in [2, 17] {
            let rest = -(classes as f64 - 1.0).ln();
            let x = place(Tensor::from_fn([1, classes], |class| if class == 0 { gap } else { rest }))?;
            let label = Tensor::zeros([1], DType::I64)?;
            for target in [label.clone(), label.one_hot(classes, dtype)?.to_device(device)?] {
                let got = derivatives(x.clone(), &|x| cross_entropy(x, &target))?;
                assert_relatively_close(&got, &[value, -slope, second], 1e-5);
            }
            let got = derivatives(x, &|x| softmax(x, 1)?.select(1, 0)?.sum())?;
            assert_relatively_close(&got, &[sigmoid(gap), second, -second], 1e-5);
        }
    }
    let place = |values: [f32; 2]| Tensor::from_slice(&values, [1, 1, 2])?.to_device(device);
    let tape = Tape::new();
    let loss = Dice::new().forward(tape.input(place([1.0, 3e-9])?), place([1.0, 0.0])?)?;
    assert_relatively_close(&numbers(loss.value()), &[1e-9], 1e-6);
    Ok(())
}

pub(crate) fn check_activations(device: Device) -> Result<()> {
    let at = |activation: Activation, x: f32| {
        derivatives(Tensor::from_slice(&[x], [1])?.to_device(device)?, &|x| activation.forward(x)?.sum())
    };
    let tail = 2.0 * f64::exp(-20.0);
    assert_relatively_close(&at(Activation::Elu(2.0), -20.0)?, &[tail - 2.0, tail, tail], 1e-5);
    for x in [-18.0f64, 18.0] {
        let want = [x.exp().ln_1p(), sigmoid(x), sigmoid_slope(x)];
        assert_relatively_close(&at(Activation::Softplus, x as f32)?, &want, 1e-5);
        let want = [x * sigmoid(x), sigmoid(x) + x * sigmoid_slope(x), sigmoid_slope(x) * (2.0 - x * (x / 2.0).tanh())];
        assert_relatively_close(&at(Activation::Silu, x as f32)?, &want, 1e-5);
    }
    for gelu in [Activation::Gelu, Activation::GeluTanh] {
        // f(x) − f(−x) = x, so the second derivative is even.
        assert_relatively_close(&[at(gelu, 6.0)?[2]], &[at(gelu, -6.0)?[2]], 1e-5);
        assert_eq!(at(gelu, 1e30)?[1..], [1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn confident_losses_keep_their_relative_accuracy() -> Result<()> {
    check_losses(Device::CPU)
}

#[test]
fn saturated_activations_keep_their_relative_accuracy() -> Result<()> {
    check_activations(Device::CPU)
}
