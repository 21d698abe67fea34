use autograd::{Param, Result, Tensor};
use ops_nn::Init;
use tensor_core::{DType, RandomStream};

#[test]
fn each_initialiser_has_its_mean_and_deviation() -> Result<()> {
    let (fan_in, fan_out) = (50.0 * 9.0, 200.0 * 9.0);
    for (init, mean, variance) in [
        (Init::Constant(0.5), 0.5, 0.0),
        (Init::Uniform { low: 1.0, high: 4.0 }, 2.5, 0.75),
        (Init::Normal { mean: -1.0, deviation: 2.0 }, -1.0, 4.0),
        (Init::XavierUniform { gain: 2.0 }, 0.0, 8.0 / (fan_in + fan_out)),
        (Init::XavierNormal { gain: 2.0 }, 0.0, 8.0 / (fan_in + fan_out)),
        (Init::KaimingUniform { gain: 3.0 }, 0.0, 9.0 / fan_in),
        (Init::KaimingNormal { gain: 3.0 }, 0.0, 9.0 / fan_in),
        (Init::by_fan_in(&[200, 50, 3, 3]), 0.0, 1.0 / (3.0 * fan_in)),
    ] {
        let values = init.tensor([200, 50, 3, 3], &mut RandomStream::new(1))?;
        let got_variance = (&values - mean)?.square()?.mean()?.item::<f64>()?;
        assert!((values.mean()?.item::<f64>()? - mean).abs() <= 0.02 * f64::sqrt(variance), "{init:?}");
        assert!((got_variance - variance).abs() <= 0.02 * variance, "{init:?}");
    }
    Ok(())
}

#[test]
fn a_param_keeps_its_dtype_and_bad_options_are_errors() -> Result<()> {
    let (param, random) = (Param::new(Tensor::zeros([2], DType::F64)?), &mut RandomStream::new(1));
    Init::Constant(0.1).apply(&param, random)?;
    assert_eq!(param.value().to_vec::<f64>()?, [0.1, 0.1]);
    assert!(Init::XavierNormal { gain: 1.0 }.apply(&param, random).is_err());
    assert!(Init::Uniform { low: 1.0, high: 0.0 }.apply(&param, random).is_err());
    assert!(Init::Normal { mean: 0.0, deviation: f64::NAN }.apply(&param, random).is_err());
    Ok(())
}
