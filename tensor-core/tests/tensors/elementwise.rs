use proptest::prelude::*;
use tensor_core::ndarray::Zip;
use tensor_core::{DType, RandomStream, Result, Tensor};

use crate::support::*;

type Binary = (fn(Tensor, Tensor) -> Result<Tensor>, fn(f64, f64) -> f64);
type Unary = (fn(Tensor) -> Result<Tensor>, fn(f64) -> f64);

const BINARY: [Binary; 14] = [
    (|a, b| a + b, |a, b| a + b),
    (|a, b| a - b, |a, b| a - b),
    (|a, b| a * b, |a, b| a * b),
    (|a, b| a / b, |a, b| a / b),
    (|a, b| a.maximum(b), f64::max),
    (|a, b| a.minimum(b), f64::min),
    (|a, b| a.pow(b), f64::powf),
    (|a, b| a.log_add_exp(b), |a, b| (a.exp() + b.exp()).ln()),
    (|a, b| a.less(b), |a, b| (a < b).into()),
    (|a, b| a.greater_equal(b), |a, b| (a >= b).into()),
    (|a, b| a.keep_where(&a.greater(0)?, b), |a, b| if a > 0.0 { a } else { b }),
    (|a, b| a.greater(0)? & b.less_equal(0), |a, b| (a > 0.0 && b <= 0.0).into()),
    (|a, b| (!a.greater(0)?)? | b.equal(&b), |_, _| 1.0),
    (|a, b| a.zip_map(b, f64::atan2), f64::atan2),
];

const UNARY: [Unary; 20] = [
    (Tensor::abs, f64::abs),
    (Tensor::sign, |x| if x == 0.0 { 0.0 } else { x.signum() }),
    (Tensor::square, |x| x * x),
    (Tensor::recip, f64::recip),
    (Tensor::sqrt, f64::sqrt),
    (Tensor::floor, f64::floor),
    (Tensor::round, f64::round_ties_even),
    (Tensor::exp, f64::exp),
    (Tensor::exp_m1, f64::exp_m1),
    (Tensor::ln, f64::ln),
    (Tensor::ln_1p, f64::ln_1p),
    (Tensor::tanh, f64::tanh),
    (Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Tensor::sin, f64::sin),
    (Tensor::cos, f64::cos),
    (Tensor::atan, f64::atan),
    (|x| -x, |x| -x),
    (|x| x.clamp(-0.5, 1.0), |x| x.clamp(-0.5, 1.0)),
    (|x| 2.0 - (x * 3)?, |x| 2.0 - x * 3.0),
    (|x| x.pow(2)? + 1.0f32, |x| x * x + 1.0),
];

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn binary_ops_match_ndarray(shape in shapes(0..=8), seed: u64, is_owned: bool) {
        for (op, oracle) in BINARY {
            let random = &mut RandomStream::new(seed);
            let shapes = [narrower(random, &shape), narrower(random, &shape)];
            let (a, b) = (strided(random, &shapes[0])?, strided(random, &shapes[1])?);
            let (left, right) = (array(&a), array(&b));
            let zeros = &left * 0.0 + &right * 0.0;
            let want = Zip::from(&zeros).and_broadcast(&left).and_broadcast(&right).map_collect(|_, &a, &b| oracle(a, b));
            // Inputs that nobody else holds may be written over, and the others must not be.
            let kept = (!is_owned).then(|| (a.clone(), b.clone()));
            assert_near(&op(a, b)?, want.view(), 1e-14);
            prop_assert!(kept.is_none_or(|(a, b)| array(&a) == left && array(&b) == right));
        }
    }

    #[test]
    fn unary_ops_match_the_standard_library(shape in shapes(0..=5), seed: u64) {
        for (op, oracle) in UNARY {
            let x = strided(&mut RandomStream::new(seed), &shape)?;
            let single = x.to_dtype(DType::F32)?;
            assert_near(&op(single.clone())?, array(&single).mapv(oracle).view(), 1e-6);
            let want = array(&x).mapv(oracle);
            assert_near(&op(x)?, want.view(), 1e-14);
        }
    }
}

#[test]
fn special_values_follow_the_standard_library() -> Result<()> {
    let x = vector(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, -1.0, 1e-310, 1e300, -1e300]);
    for (op, oracle) in UNARY {
        assert_near(&op(x.clone())?, array(&x).mapv(oracle).view(), 1e-14);
    }
    let (nan, one) = (vector(&[f64::NAN, 1.0]), vector(&[1.0, f64::NAN]));
    assert_values(nan.clone().maximum(&one), &[f64::NAN; 2]);
    assert_values(nan.clone().minimum(&one), &[f64::NAN; 2]);
    assert_values(nan.equal(&nan), &[0.0, 1.0]);
    assert_values(x.is_nan()?.narrow(0, ..3), &[1.0, 0.0, 0.0]);
    assert_values(x.is_finite()?.narrow(0, ..4), &[0.0, 0.0, 0.0, 1.0]);
    let extremes = [f64::NEG_INFINITY, f64::INFINITY, 1000.0];
    assert_values(vector(&extremes).log_add_exp(vector(&extremes)), &[extremes[0], extremes[1], 1000.0 + 2f64.ln()]);
    Ok(())
}

/// The values are those of SciPy and mpmath.
#[test]
fn special_functions_match_known_values() {
    let x = || vector(&[0.5, 3.7, -2.3]);
    assert_values(x().erf(), &[0.5204998778130465, 0.9999998328489421, -0.9988568234026434]);
    assert_values(x().ln_gamma(), &[0.5723649429247, 1.428072326665388, 0.36956666345500805]);
    assert_values(x().polygamma(0), &[-1.9635100260214235, 1.1671535393615113, 3.3173231575618227]);
    assert_values(x().polygamma(1), &[4.934802200544679, 0.3100378576700383, 14.725912160961292]);
    assert_values(x().polygamma(2), &[-16.82879664423432, -0.09539530872855403, 68.71379252927031]);
    assert_values(x().polygamma(5), &[7691.113548602436, 0.06393975390203979, 165660.05361165272]);
    assert_values(vector(&[0.0, -1.0, -1e300]).polygamma(0), &[f64::NEG_INFINITY, f64::NAN, f64::NAN]);
}

#[test]
fn an_unshared_input_is_written_over_and_keeps_its_axis_order() -> Result<()> {
    let channels_last = counting(&[2, 9, 9, 3]).move_axis(-1, 1)?;
    let (storage, strides) = (channels_last.storage_id(), channels_last.strides().to_vec());
    let y = (counting(&[3, 1, 1]) - channels_last)?.tanh()?;
    assert_eq!((y.storage_id(), y.strides()), (storage, &strides[..]));
    assert_eq!((&y + 1)?.strides(), strides);
    Ok(())
}

#[test]
fn integers_wrap_and_casts_truncate() -> Result<()> {
    let bytes = Tensor::from_vec(vec![250u8, 3], [2])?;
    assert_eq!((&bytes + 10)?.to_vec::<u8>()?, [4, 13]);
    assert_eq!(bytes.sum()?.to_vec::<i64>()?, [253]);
    assert_eq!(vector(&[-1.9, 2.9]).to_dtype(DType::I64)?.to_vec::<i64>()?, [-1, 2]);
    assert_eq!(vector(&[-0.9, 255.9]).to_dtype(DType::U8)?.to_vec::<u8>()?, [0, 255]);
    assert_eq!(vector(&[0.0, f64::NAN]).to_dtype(DType::Bool)?.to_vec::<bool>()?, [false, true]);
    assert_eq!(Tensor::scalar(i64::MAX)?.item::<i64>()?, i64::MAX);
    Ok(())
}

#[test]
fn add_scaled_leaves_clones_alone() -> Result<()> {
    let mut x = counting(&[2, 2]);
    let clone = x.clone();
    x.add_scaled(&vector(&[1.0, 2.0]), -2.0)?;
    assert!(x.add_scaled(&counting(&[3]), 1.0).is_err());
    assert_values(Ok(x), &[-2.0, -3.0, 0.0, -1.0]);
    assert_values(Ok(clone), &[0.0, 1.0, 2.0, 3.0]);
    Ok(())
}
