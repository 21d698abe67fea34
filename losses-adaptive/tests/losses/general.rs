//! The general loss, its likelihood and its sampler.

use std::f64::consts::{PI, SQRT_2};

use autograd::check::GradientCheck;
use autograd::{Result, Tape, Tensor};
use losses_adaptive::{general_loss, general_nll, log_partition, sample_residuals};
use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, RandomStream};

use crate::{assert_close, normal, values};

const INFINITY: f64 = f64::INFINITY;

/// ρ and its derivatives by x, α and c.
fn with_slopes(inputs: [&Tensor; 3], dtype: DType) -> Result<[Vec<f64>; 4]> {
    let tape = Tape::new();
    let [x, alpha, scale] = inputs.map(|input| tape.watch(input.to_dtype(dtype).unwrap()));
    let loss = general_loss(x.clone(), &alpha, &scale)?;
    let gradients = loss.clone().sum()?.backward()?;
    Ok([loss.value(), &gradients.of(&x)?, &gradients.of(&alpha)?, &gradients.of(&scale)?].map(values))
}

fn at(dtype: DType, x: f64, alpha: f64) -> Result<[f64; 4]> {
    let [x, alpha, scale] = [x, alpha, 1.0].map(|value| Tensor::scalar(value).unwrap());
    Ok(with_slopes([&x, &alpha, &scale], dtype)?.map(|values| values[0]))
}

#[test]
fn it_is_right_where_the_textbook_formula_cancels_or_overflows() -> Result<()> {
    use DType::{F32, F64};
    let [loss, by_x, by_alpha, by_scale] = [0, 1, 2, 3];
    let rows: [(_, _, _, &[(usize, f64)]); 13] = [
        (F32, 1.0, 0.001, &[(by_alpha, 0.0050389)]),
        (F32, 0.01, 0.001, &[(loss, 4.99988e-5)]),
        (F32, 1e-4, 1.0, &[(loss, 5e-9)]),
        (F32, 1.0, 1e-6, &[(loss, 0.4054651), (by_alpha, 0.0050346)]),
        (F64, 1.0, 1e-9, &[(loss, 0.4054651), (by_alpha, 0.0050346)]),
        (F64, 3.0, 0.0, &[(by_alpha, 0.2832584)]),
        (F64, 3.0, 2.0 - 1e-9, &[(by_alpha, 47.0711)]),
        (F32, 0.01, 1.999, &[(by_alpha, 3.78397e-8)]),
        (F32, 1e20, 1.0, &[(loss, 1e20), (by_x, 1.0), (by_alpha, 4.45517e21)]),
        (F32, 1e20, 0.0, &[(loss, 91.41026)]),
        (F32, 1.0, -1e8, &[(loss, 0.3934693)]),
        (F64, 1.0, -INFINITY, &[(by_x, 0.6065307), (by_alpha, 0.0), (by_scale, -0.6065307)]),
        (F64, 14.0, INFINITY, &[(loss, 3.637971e42)]),
    ];
    for (dtype, x, alpha, expected) in rows {
        let got = at(dtype, x, alpha)?;
        for &(quantity, want) in expected {
            // The shortest of the expected values have five digits.
            assert!((got[quantity] - want).abs() <= 1e-5 * want.abs(), "x = {x}, α = {alpha}: {got:?}");
        }
    }
    Ok(())
}

#[test]
fn at_two_the_slope_by_alpha_is_that_of_the_number_below() -> Result<()> {
    let below = at(DType::F64, 3.0, 2.0 - f64::EPSILON)?[2];
    for dtype in [DType::F32, DType::F64] {
        let [loss, by_x, by_alpha, _] = at(dtype, 3.0, 2.0)?;
        assert!((loss - 4.5).abs() < 1e-6 && (by_x - 3.0).abs() < 1e-6);
        assert!(below > 47.0 && below.is_finite() && (by_alpha / below - 1.0).abs() < 1e-6);
    }
    Ok(())
}

#[test]
fn plain_numbers_give_the_named_losses() -> Result<()> {
    let named: [(_, fn(f64) -> _); 6] = [
        (2.0, |z| z / 2.0),
        (1.0, |z| (1.0 + z).sqrt() - 1.0),
        (0.0, |z| (z / 2.0).ln_1p()),
        (-2.0, |z| 2.0 * z / (z + 4.0)),
        (-INFINITY, |z| -(-z / 2.0).exp_m1()),
        (INFINITY, |z| (z / 2.0).exp_m1()),
    ];
    let (tape, x) = (Tape::inference(), normal(0, [700]));
    for (alpha, loss) in named {
        let want = x.clone().map(|x| loss(4.0 * x * x))?;
        assert_close(general_loss(tape.input(x.clone()), alpha, 0.5)?.value(), &want, 1e-13);
    }
    Ok(())
}

#[test]
fn f32_keeps_five_digits_on_every_instruction_set() -> Result<()> {
    let mut random = RandomStream::new(1);
    let mut draw = |shape: fn(f64) -> f64| random.uniform([20_000], DType::F32)?.map(shape);
    let x = draw(|u| 10f64.powf(9.0 * u - 4.0))?;
    let near_special = draw(|u| [0.0, 2.0][(u * 1e4) as usize % 2] + (2.0 * u - 1.0).powi(9))?;
    let scale = draw(|u| 0.5 + u)?;
    for alpha in [draw(|u| 7.0 * u - 2.5)?, near_special] {
        let want = with_slopes([&x, &alpha, &scale], DType::F64)?;
        for level in simd::levels() {
            let got = simd::with_level(level, || with_slopes([&x, &alpha, &scale], DType::F32))?;
            for (got, want) in got.iter().flatten().zip(want.iter().flatten()) {
                assert!((got - want).abs() <= 1e-5 * want.abs().max(1e-25), "{level:?}: {got} is not {want}");
            }
            assert!(got[2].iter().all(|&by_alpha| by_alpha >= 0.0));
        }
    }
    Ok(())
}

#[test]
fn gradients_hold_under_any_broadcast() -> Result<()> {
    let shapes: [[&[usize]; 3]; 5] = [
        [&[3, 4], &[3, 4], &[3, 4]],
        [&[5, 3], &[], &[]],
        [&[2, 3, 4], &[3, 1], &[4]],
        [&[4], &[3, 1], &[1, 1, 1]],
        [&[2, 3, 4], &[2, 1, 4], &[]],
    ];
    for [x, alpha, scale] in shapes {
        let (x, alpha, scale) = ((normal(1, x) * 2.0)?, (normal(2, alpha) * 2.0)?, (normal(3, scale).abs()? + 0.5)?);
        GradientCheck::new().run([x.clone(), alpha.clone(), scale.clone()], |[x, a, c]| general_loss(x, a, c))?;
        GradientCheck::new().run([x, alpha.abs()?, scale], |[x, a, c]| general_nll(x, a, c))?;
    }
    GradientCheck::new().run([(normal(4, [6]) * 2.0)?.abs()?], |[alpha]| log_partition(alpha))
}

#[test]
fn the_likelihood_integrates_to_one() -> Result<()> {
    // With x = sinh y, the trapezoid rule converges quickly even for heavy tails.
    let (tape, y) = (Tape::inference(), Tensor::linspace(-30.0, 30.0, 6001, DType::F64)?);
    for alpha in [0.0, 0.3, 1.0, 1.999, 2.0, 2.6, 9.0, INFINITY] {
        let loss = general_nll(tape.input(y.clone().map(f64::sinh)?), alpha, 0.7)?.detach()?;
        let mass: f64 = loss.zip_map(y.clone(), |loss, y| 0.01 * y.cosh() * (-loss).exp())?.sum()?.item()?;
        assert!((mass - 1.0).abs() < 1e-9, "α = {alpha}: {mass}");
    }
    let at_zero: f64 = log_partition(tape.input(Tensor::scalar(0.0)?))?.item()?;
    assert!((at_zero - (PI * SQRT_2).ln()).abs() < 1e-12);
    Ok(())
}

#[test]
fn nan_and_infinity_stay_in_their_own_element() -> Result<()> {
    let x = Tensor::from_vec(vec![f64::NAN, 1.0, INFINITY], [3])?;
    for dtype in [DType::F32, DType::F64] {
        for (alpha, limit) in [(-INFINITY, 1.0), (-2.0, 2.0), (0.0, INFINITY), (2.0, INFINITY), (INFINITY, INFINITY)] {
            let results = with_slopes([&x, &x.full_like(alpha)?, &x.full_like(1.0)?], dtype)?;
            assert!(results.iter().all(|result| result[0].is_nan() && result[1].is_finite()), "α = {alpha}");
            assert_eq!(results[0][2], limit);
        }
    }
    Ok(())
}

#[test]
fn empty_inputs_give_empty_losses_and_zero_gradients() -> Result<()> {
    let (one, none) = (Tensor::ones([1], DType::F64)?, Tensor::ones([0], DType::F64)?);
    let (rows, columns) = (Tensor::ones([0, 3], DType::F64)?, Tensor::ones([3], DType::F64)?);
    assert_eq!(with_slopes([&rows, &columns, &one], DType::F32)?, [vec![], vec![], vec![0.0; 3], vec![0.0]]);
    assert_eq!(with_slopes([&one, &none, &one], DType::F32)?, [vec![], vec![0.0], vec![], vec![0.0]]);
    assert_eq!(sample_residuals(&none, &one, &mut RandomStream::new(0))?.shape(), [0]);
    Ok(())
}

#[test]
fn draws_follow_the_scale_and_the_stream_alone() -> Result<()> {
    let (alpha, scale) = (Tensor::scalar(2.0f32)?, Tensor::scalar(3.0f32)?.expand([20_000])?);
    let mut random = RandomStream::new(5);
    let alone = parallel::with_threads(1, || sample_residuals(&alpha, &scale, &mut random.clone()))?;
    assert_eq!(values(&sample_residuals(&alpha, &scale, &mut random)?), values(&alone));
    assert_ne!(values(&sample_residuals(&alpha, &scale, &mut random)?), values(&alone));
    // At α = 2 the scale is the standard deviation, whose estimate has a standard error of 0.015 here.
    assert!((alone.std()?.item::<f64>()? - 3.0).abs() < 0.06);
    Ok(())
}
