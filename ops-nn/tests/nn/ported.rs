//! What ported models need beyond the usual layers. The reference cases hold these to PyTorch's values.

use autograd::{Result, Tape, Tensor, Var};
use ops_nn::{
    Activate, BceWithLogits, Conv, ConvOptions, Embedding, SmoothL1, adaptive_avg_pool, adaptive_max_pool, conv, kl_div,
};
use tensor_core::{Padding, RandomStream, s};

use crate::support::{assert_close, assert_fails, check_op, normal, numbers, value_and_gradients};

type Function = for<'t> fn([Var<'t>; 2]) -> Result<Var<'t>>;

/// Functions of images, N × 2 × 5 × 6, and of a weight, 2 × 2 × 2 × 3.
pub(crate) const FUNCTIONS: [Function; 7] = [
    |[x, weight]| x.prelu(weight.slice(s![0, 0, 0, ..2])?),
    |[x, _]| x.glu(1),
    |[x, _]| adaptive_max_pool(x, [3, 7]),
    |[x, _]| adaptive_max_pool(x, [1, 3]),
    |[x, _]| adaptive_avg_pool(x, 4),
    |[x, weight]| conv(x, weight, None, ConvOptions::new().same_padding()),
    |[x, weight]| conv(x, weight, None, ConvOptions::new().same_padding().padding_mode(Padding::Circular)),
];

pub(crate) fn inputs() -> [Tensor; 2] {
    [normal(&[2, 2, 5, 6], 0), normal(&[2, 2, 2, 3], 1)]
}

#[test]
fn gradients_are_right_and_samples_stay_apart() -> Result<()> {
    let [x, weight] = inputs();
    let mut spoiled = x.clone();
    spoiled.slice_assign(s![1, 1, 2, 2], f64::NAN)?;
    for function in FUNCTIONS {
        check_op(2, inputs(), &function)?;
        let run = |x: Tensor| value_and_gradients(&[x, weight.clone()], &function).map(|mut results| results.remove(0));
        let (clean, got) = (run(x.clone())?, run(spoiled.clone())?);
        let half = clean.len() / 2;
        assert_close(&got[..half], &clean[..half], 1e-13);
        assert!(got[half..].iter().any(|value| value.is_nan()) && run(x.narrow(0, ..0)?)?.is_empty());
    }
    Ok(())
}

#[test]
fn circular_padding_makes_a_convolution_commute_with_rolling() -> Result<()> {
    let tape = Tape::new();
    let [x, weight] = inputs().map(|input| tape.input(input));
    let rolled = FUNCTIONS[6]([x.clone().roll(2, 2)?.roll(3, -1)?, weight.clone()])?;
    assert_close(
        &numbers(rolled.value()),
        &numbers(FUNCTIONS[6]([x, weight])?.roll(2, 2)?.roll(3, -1)?.value()),
        1e-13,
    );
    Ok(())
}

#[test]
fn the_first_of_equal_values_wins_an_adaptive_window() -> Result<()> {
    let x = Tensor::from_slice(&[0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0], [1, 1, 3, 3])?;
    let tape = Tape::new();
    let x = tape.watch(x);
    let gradient = adaptive_max_pool(x.clone(), 2)?.sum()?.backward()?.of(&x)?;
    assert_eq!(numbers(&gradient), [0.0, 2.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn a_padding_row_is_zero_and_a_target_of_zero_adds_nothing() -> Result<()> {
    let layer = Embedding::new(3, 2, &mut RandomStream::new(0))?.padding_index(1)?;
    assert_eq!(
        numbers(&layer.weight.value()).iter().map(|&value| value == 0.0).collect::<Vec<_>>(),
        [false, false, true, true, false, false]
    );
    let tape = Tape::new();
    let x = tape.watch(Tensor::from_slice(&[f64::NEG_INFINITY, -1.0], [2])?);
    let loss = kl_div(x.clone(), Tensor::from_slice(&[0.0, 1.0], [2])?)?;
    assert_eq!((loss.item::<f64>()?, numbers(&loss.backward()?.of(&x)?)), (0.5, vec![0.0, -0.5]));
    Ok(())
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let (tape, random) = (Tape::new(), &mut RandomStream::new(0));
    let x = || tape.input(normal(&[2, 3, 4], 0));
    assert_fails(x().prelu(tape.input(normal(&[4], 0))), &["prelu", "[2, 3, 4]", "[4]"]);
    assert_fails(x().glu(1), &["glu", "even", "3"]);
    assert_fails(adaptive_max_pool(x(), 0), &["adaptive_max_pool", "at least 1"]);
    assert_fails(adaptive_max_pool(x(), usize::MAX), &["adaptive_max_pool"]);
    assert_fails(
        Conv::new(3, 3, [3], ConvOptions::new().same_padding().stride(2), random),
        &["same padding", "stride"],
    );
    assert_fails(
        Conv::transposed(3, 3, [3], ConvOptions::new().padding_mode(Padding::Reflect), random),
        &["padding mode"],
    );
    assert_fails(Embedding::new(3, 2, random)?.padding_index(3), &["embedding", "below 3"]);
    assert_fails(SmoothL1::new().beta(-1.0).forward(x(), 0.0), &["smooth_l1", "-1"]);
    assert_fails(BceWithLogits::new().positive_weights(normal(&[3], 0)).forward(x(), 0.0), &["[2, 3, 4]", "[3]"]);
    Ok(())
}
