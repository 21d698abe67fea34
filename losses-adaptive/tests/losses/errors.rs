//! Bad input gives an error that names the rule and what was received.

use std::fmt::Debug;

use autograd::{ErrorKind, Param, Result, Tape, Tensor};
use losses_adaptive::{
    AdaptiveLoss, AdaptiveOptions, Channels, ColourSpace, ImageBasis, SHARED_AXIS, Wavelet, dct, general_loss,
    general_nll, log_partition, sample_residuals, wavelet_transform,
};
use ops_nn::{Adam, Optimizer};
use tensor_core::{DType, RandomStream};

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

fn ones(shape: &[usize]) -> Tensor {
    Tensor::ones(shape, DType::F32).unwrap()
}

#[test]
fn forgetting_the_latents_names_the_line_that_made_the_loss() -> Result<()> {
    let weight = Param::new(ones(&[1, 3]));
    let (robust, line) = (AdaptiveLoss::new([3], AdaptiveOptions::new())?, line!());
    let gradients = || robust.mean(Tape::new().param(&weight)?)?.backward();
    assert_refused(Adam::new(&weight, 0.1).step(gradients()?), ErrorKind::Gradient, &format!("errors.rs:{line}:"));
    assert_eq!(weight.value().to_vec::<f32>()?, [1.0; 3]);
    Adam::new((&weight, &robust), 0.1).step(gradients()?)
}

#[test]
fn arguments_of_the_functions_are_checked() -> Result<()> {
    use ErrorKind::{Argument, DType as Type, Shape};
    let tape = Tape::new();
    let x = || tape.input(ones(&[2, 3]));
    let with_nan = Tensor::from_vec(vec![1.0, f32::NAN, 1.0], [3])?;
    assert_refused(general_loss(x(), 1.0, 0.0), Argument, "general_loss: the scale must be positive, got 0");
    assert_refused(general_loss(x(), 1.0, &with_nan), Argument, "got NaN");
    assert_refused(general_loss(x(), &with_nan, 1.0), Argument, "alpha must be a number");
    assert_refused(general_loss(x(), ones(&[2]), 1.0), Shape, "[2]");
    assert_refused(general_loss(x(), Tensor::scalar(1.0f64)?, 1.0), Type, "f32 and f64");
    assert_refused(general_loss(tape.input(Tensor::scalar(1i64)?), 1.0, 1.0), Type, "i64");
    assert_refused(general_nll(x(), -0.5, 1.0), Argument, "got -0.5");
    assert_refused(log_partition((x() * -1.0)?), Argument, "got -1");
    assert_refused(sample_residuals(&(ones(&[1]) * -2.0)?, &ones(&[1]), &mut RandomStream::new(0)), Argument, "got -2");
    assert_refused(dct(x(), 2), Shape, "dct: axis 2");
    assert_refused(dct(tape.input(ones(&[2, 0])), 1), Shape, "must not be empty");
    assert_refused(wavelet_transform(x(), Wavelet::cdf_9_7(2)), Argument, "at most 1 wavelet levels, got 2");
    assert_refused(wavelet_transform(tape.input(ones(&[4])), Wavelet::cdf_9_7(0)), Shape, "two axes");
    Ok(())
}

#[test]
fn options_are_checked() {
    let options = AdaptiveOptions::new();
    for (options, words) in [
        (options.alpha_between(-0.1, 1.0), "got -0.1 and 1.0"),
        (options.alpha_between(1.0, 0.5), "got 1.0 and 0.5"),
        (options.alpha_between(0.0, f64::INFINITY), "got 0.0 and inf"),
        (options.alpha_between(f64::NAN, 1.0), "got NaN"),
        (options.initial_alpha(1.999), "strictly between 0.001 and 1.999"),
        (options.scale_floor(0.0), "got 0.0"),
        (options.scale_floor(1e-60), "positive in f32, got 1e-60"),
        (options.initial_scale(1e-6), "floor of 1e-5, got 1e-6"),
        (options.initial_scale(f64::INFINITY), "got inf"),
        (AdaptiveOptions::students_t().fixed_alpha(1.0), "no alpha"),
    ] {
        assert_refused(AdaptiveLoss::new([2], options), ErrorKind::Argument, words);
    }
    let image = |sides, channels, wavelet| {
        AdaptiveLoss::image(sides, Channels::Last(channels), ColourSpace::Yuv, ImageBasis::Wavelet(wavelet), options)
    };
    assert_refused(image([16, 40], 3, Wavelet::default()), ErrorKind::Argument, "a side of 16 allows at most 4");
    assert_refused(image([32, 32], 1, Wavelet::default()), ErrorKind::Argument, "3 channels, got 1");
    assert_refused(image([32, 32], 3, Wavelet::default().scale_base(0.0)), ErrorKind::Argument, "scale base");
    assert_refused(AdaptiveLoss::volume([4, 0, 4], Channels::Last(1), options), ErrorKind::Shape, "[4, 0, 4]");
    assert_refused(AdaptiveLoss::volume([1 << 30; 3], Channels::Last(1), options), ErrorKind::Limit, "volume loss");
}

#[test]
fn residuals_and_weights_are_checked() -> Result<()> {
    use ErrorKind::{Argument, Shape};
    let (tape, options) = (Tape::new(), AdaptiveOptions::new());
    let x = |shape: &[usize]| tape.input(ones(shape));
    let image = AdaptiveLoss::image([4, 6], Channels::Last(3), ColourSpace::Rgb, ImageBasis::Dct, options)?;
    assert_refused(image.mean(x(&[1, 6, 4, 3])), Shape, "[any, 4, 6, 3], with 3 channels last, got [1, 6, 4, 3]");
    assert_refused(image.mean(x(&[1, 3, 4, 6])), Shape, "which has them first; declare `Channels::First`");
    assert_refused(image.weighted_mean(x(&[1, 4, 6, 3]), &ones(&[1, 4, 6, 1])), Argument, "masked_fill");
    let volume = AdaptiveLoss::volume([SHARED_AXIS; 3], Channels::First(2), options)?;
    assert_refused(
        volume.mean(x(&[1, 5, 5, 5, 2])),
        Shape,
        "2 channels first, got [1, 5, 5, 5, 2], which has them last",
    );
    assert_refused(volume.mean(x(&[1, 2, 5, 0, 5])), Shape, "must not be empty");

    let plain = AdaptiveLoss::new([3], options)?;
    assert_refused(plain.mean(x(&[3])), Shape, "[any, 3], with the batch first, got [3]");
    assert_refused(plain.mean(x(&[1, 3]).to_dtype(DType::F64)?), ErrorKind::DType, "`AdaptiveOptions::dtype`");
    assert_refused(plain.weighted_sum(x(&[3, 3]), &ones(&[3])), Shape, "got [3]");
    for (weight, words) in [(-1.0, "got -1"), (f64::NAN, "got NaN"), (f64::INFINITY, "finite")] {
        assert_refused(plain.weighted_sum(x(&[3, 3]), &(ones(&[3, 1]) * weight)?), Argument, words);
    }
    assert_refused(plain.degrees_of_freedom(), Argument, "use `alpha`");
    Ok(())
}
