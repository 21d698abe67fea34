//! The adaptive loss in all its forms.

use autograd::check::GradientCheck;
use autograd::{Module, Result, Tape, Tensor, Var};
use losses_adaptive::{
    AdaptiveLoss, AdaptiveOptions, Channels, ColourSpace, ImageBasis, SHARED_AXIS, Wavelet, general_loss,
    sample_residuals,
};
use ops_nn::{Adam, Optimizer};
use tensor_core::cpu::{parallel, simd};
use tensor_core::{DType, RandomStream, s};

use crate::{assert_close, normal, perturbed, values};

fn families() -> [AdaptiveOptions; 2] {
    [AdaptiveOptions::new().alpha_between(0.1, 3.0), AdaptiveOptions::students_t()]
        .map(|options| options.dtype(DType::F64))
}

/// A scalar loss, its gradient for `x`, and those for the latents.
fn results(robust: &AdaptiveLoss, x: &Tensor, loss: impl Fn(Var) -> Result<Var>) -> Result<Vec<Tensor>> {
    let tape = Tape::new();
    let x = tape.watch(x.clone());
    let loss = loss(x.clone())?;
    let (value, gradients) = (loss.detach(), loss.backward()?);
    [value, gradients.of(&x)].into_iter().chain(robust.params().iter().map(|latent| gradients.of(latent))).collect()
}

#[track_caller]
fn assert_all_close(got: &[Tensor], want: &[Tensor], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    got.iter().zip(want).for_each(|(got, want)| assert_close(got, want, tolerance));
}

/// The default likelihood in basic ops, straight from its definition.
fn by_definition<'t>(robust: &AdaptiveLoss, x: Var<'t>) -> Result<Var<'t>> {
    let [p, q] = [0, 1].map(|index| x.tape().param(&robust.params()[index]));
    let alpha = ((p?.sigmoid()? * 1.998)? + 0.001)?;
    let scale = (((q?.exp()? * 1f64.exp_m1())?.ln_1p()? * (1.0 - 1e-5))? + 1e-5)?;
    let b = ((&alpha * -1.0)? + 2.0)?;
    let power = (((x / &scale)?.square()? / &b)? + 1.0)?.pow((&alpha * 0.5)?)?;
    ((power - 1.0)? * b / &alpha + scale.ln()?)? + losses_adaptive::log_partition(alpha)?
}

#[test]
fn every_layout_of_the_kernel_matches_the_definition() -> Result<()> {
    // Joined short rows with a short last one, several bands, several tiles, several blocks, and a shared inner axis.
    let layouts = [
        ([3, 1], [101, 3, 1]),
        ([1, 1], [2, 1, 20_001]),
        ([1, 301], [131, 1, 301]),
        ([17_001, 1], [1, 17_001, 1]),
        ([5, 1], [3, 5, 70]),
    ];
    for (sample, shape) in layouts {
        let sample = sample.map(|length| if length == 1 { SHARED_AXIS } else { length });
        let (robust, x) =
            (perturbed(AdaptiveLoss::new(sample, AdaptiveOptions::new().dtype(DType::F64))), normal(0, shape));
        let want = results(&robust, &x, |x| by_definition(&robust, x)?.sum())?;
        assert_all_close(&results(&robust, &x, |x| robust.sum(x))?, &want, 1e-9);
        // A product that nothing else holds is overwritten in place.
        assert_all_close(&results(&robust, &x, |x| robust.forward((x * 1.0)?)?.sum())?, &want, 1e-9);
        let tape = Tape::inference();
        let want = by_definition(&robust, tape.input(x.clone()))?;
        assert_close(robust.forward(tape.input(x.copy()?))?.value(), want.value(), 1e-11);
    }
    Ok(())
}

#[test]
fn f32_matches_f64_on_every_instruction_set_and_any_number_of_threads() -> Result<()> {
    let x = (normal(0, [200, 300]) * 3.0)?.to_dtype(DType::F32)?;
    for options in families() {
        let [narrow, wide] =
            [DType::F32, DType::F64].map(|dtype| perturbed(AdaptiveLoss::new([300], options.dtype(dtype))));
        let want = results(&wide, &x.to_dtype(DType::F64)?, |x| wide.mean(x)? * 300.0)?;
        let run = || results(&narrow, &x, |x| narrow.mean(x)? * 300.0);
        for level in simd::levels() {
            assert_all_close(&simd::with_level(level, run)?, &want, 2e-5);
        }
        assert_all_close(&parallel::with_threads(1, run)?, &run()?, 0.0);
    }
    Ok(())
}

#[test]
fn gradients_hold_for_every_kind_of_loss() -> Result<()> {
    let weights = normal(1, [2, 1, 5, 4]).abs()?;
    let wavelet = ImageBasis::Wavelet(Wavelet::cdf_9_7(2).scale_base(0.7));
    for options in families() {
        let plain = perturbed(AdaptiveLoss::new([3, SHARED_AXIS, 4], options));
        let image = perturbed(AdaptiveLoss::image([5, 4], Channels::First(3), ColourSpace::Yuv, wavelet, options));
        let (check, x) = (GradientCheck::new().with_params(&plain), [normal(0, [2, 3, 5, 4])]);
        check.run(x.clone(), |[x]| plain.forward(x))?;
        check.run(x.clone(), |[x]| plain.mean(x))?;
        check.run(x.clone(), |[x]| plain.weighted_mean(x, &weights))?;
        GradientCheck::new().run(x.clone(), |[x]| plain.rho(x))?;
        GradientCheck::new().with_params(&image).run(x, |[x]| image.forward(x))?;
        // With this many rows, the forward pass computes the gradients.
        check.run([normal(0, [2, 3, 9, 4])], |[x]| plain.weighted_mean(x, &weights.narrow(2, ..1)?))?;
        let volume = perturbed(AdaptiveLoss::volume([3, SHARED_AXIS, 2], Channels::Last(2), options));
        GradientCheck::new().with_params(&volume).run([normal(0, [1, 3, 4, 2, 2])], |[x]| volume.sum(x))?;
    }
    Ok(())
}

#[test]
fn masked_padding_changes_nothing_even_if_it_is_nan() -> Result<()> {
    let x = normal(0, [2, 3, 5]);
    let padded = Tensor::cat(&[x.clone(), Tensor::full([2, 3, 4], f64::NAN, DType::F64)?], 2)?;
    let mask = Tensor::from_fn([1, 1, 9], |place| place < 5)?;
    for options in families() {
        let robust = perturbed(AdaptiveLoss::new([3, SHARED_AXIS], options));
        let mut got = results(&robust, &padded, |x| robust.weighted_mean(x, &mask))?;
        assert_eq!(values(&got[1].slice(s![.., .., 5..])?), [0.0; 24]);
        got[1] = got[1].slice(s![.., .., ..5])?;
        assert_all_close(&got, &results(&robust, &x, |x| robust.mean(x))?, 1e-13);

        let weights = normal(1, [2, 1, 5]).abs()?;
        let want = results(&robust, &x, |x| (robust.forward(x)? * &weights)?.sum())?;
        assert_all_close(&results(&robust, &x, |x| robust.weighted_sum(x, &weights))?, &want, 1e-13);
        let nothing = results(&robust, &padded, |x| robust.weighted_mean(x, &mask.full_like(0.0)?))?;
        assert!(nothing.iter().flat_map(values).all(|value| value == 0.0));
    }
    Ok(())
}

#[test]
fn channels_first_and_last_agree() -> Result<()> {
    type Make<'a> = dyn Fn(Channels) -> Result<AdaptiveLoss> + 'a;
    let (tape, options) = (Tape::inference(), AdaptiveOptions::new().dtype(DType::F64));
    let image = |basis| move |channels| AdaptiveLoss::image([18, 17], channels, ColourSpace::Yuv, basis, options);
    let volume = |channels| AdaptiveLoss::volume([4, 5, 6], channels, options);
    let kinds: [(&Make, &[usize]); 3] = [
        (&image(ImageBasis::default()), &[2, 3, 18, 17]),
        (&image(ImageBasis::Dct), &[2, 3, 18, 17]),
        (&volume, &[2, 3, 4, 5, 6]),
    ];
    for (make, shape) in kinds {
        let (first, last, x) =
            (perturbed(make(Channels::First(3))), make(Channels::Last(3))?, tape.input(normal(0, shape)));
        for (last, first) in last.params().iter().zip(first.params()) {
            last.set(first.value().move_axis(0, -1)?)?;
        }
        let permuted = last.forward(x.clone().move_axis(1, -1)?)?.move_axis(-1, 1)?;
        assert_close(permuted.value(), first.forward(x)?.value(), 1e-12);
    }
    Ok(())
}

#[test]
fn rho_is_the_general_loss_and_trains_no_latent() -> Result<()> {
    let (tape, robust) = (Tape::new(), perturbed(AdaptiveLoss::new([4], families()[0])));
    let x = tape.watch(normal(0, [3, 4]));
    let rho = robust.rho(x.clone())?;
    assert_close(rho.value(), general_loss(x, robust.alpha()?, robust.scale()?)?.value(), 1e-13);
    assert_eq!(rho.sum()?.backward()?.params().count(), 0);
    Ok(())
}

#[test]
fn it_starts_where_the_options_say_and_has_latents_only_for_what_it_learns() -> Result<()> {
    let names = |robust: &AdaptiveLoss| robust.named_params().into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    let cases: [(AdaptiveOptions, [f64; 2], &[&str]); 5] = [
        (AdaptiveOptions::new(), [1.0, 1.0], &["latent_alpha", "latent_scale"]),
        (AdaptiveOptions::new().initial_alpha(1.7).initial_scale(0.05), [1.7, 0.05], &["latent_alpha", "latent_scale"]),
        (AdaptiveOptions::new().fixed_alpha(2.0), [2.0, 1.0], &["latent_scale"]),
        (AdaptiveOptions::new().fixed_alpha(0.0).fixed_scale(3.0), [0.0, 3.0], &[]),
        (AdaptiveOptions::students_t().fixed_scale(0.1), [1.0, 0.1], &["log_df"]),
    ];
    for (options, start, latents) in cases {
        let robust = AdaptiveLoss::new([1], options.dtype(DType::F64))?;
        let shape = robust.alpha().or_else(|_| robust.degrees_of_freedom())?;
        assert_close(&Tensor::cat(&[shape, robust.scale()?], 0)?, &Tensor::from_slice(&start, [2])?, 1e-15);
        assert_eq!(names(&robust), latents);
        GradientCheck::new().with_params(&robust).run([normal(0, [3, 1])], |[x]| robust.forward(x))?;
    }
    Ok(())
}

#[test]
fn students_t_is_right_for_huge_degrees_of_freedom_and_residuals() -> Result<()> {
    let robust = AdaptiveLoss::new([1], AdaptiveOptions::students_t())?;
    let at = |log_df: f32, x: f32| {
        robust.params()[0].set(Tensor::from_vec(vec![log_df], [1])?)?;
        let results = results(&robust, &Tensor::from_vec(vec![x], [1, 1])?, |x| robust.sum(x))?;
        Ok::<_, autograd::Error>(results.iter().flat_map(values).collect::<Vec<_>>())
    };
    for log_df in [1e6f32.ln(), 200.0] {
        let results = at(log_df, 1.0)?;
        assert!((results[0] - 1.418939).abs() < 1e-6 && results[2].abs() < 1e-6, "{results:?}");
    }
    // With one degree of freedom the loss is ln(π·(1 + x²)).
    let results = at(0.0, 1e30)?;
    assert!((results[0] - (std::f64::consts::PI * 1e60).ln()).abs() < 1e-4 && (results[1] / 2e-30 - 1.0).abs() < 1e-6);
    Ok(())
}

#[test]
fn it_recovers_the_distribution_that_drew_the_data() -> Result<()> {
    let (alpha, scale) = (Tensor::from_vec(vec![0.3f32, 1.4], [2])?, Tensor::from_vec(vec![2.0f32, 0.5], [2])?);
    let x = sample_residuals(&alpha, &scale.expand([10_000, 2])?, &mut RandomStream::new(0))?;
    let robust = AdaptiveLoss::new([2], AdaptiveOptions::new())?;
    let mut optimizer = Adam::new(&robust, 0.1);
    for _ in 0..150 {
        optimizer.step(robust.mean(Tape::new().input(x.clone()))?.backward()?)?;
    }
    assert_close(&robust.alpha()?, &alpha, 0.05);
    assert_close(&robust.scale()?, &scale, 0.05);
    Ok(())
}

#[test]
fn nan_spreads_through_its_own_channel_and_an_empty_batch_is_harmless() -> Result<()> {
    for options in families() {
        let (tape, robust) = (Tape::inference(), AdaptiveLoss::volume([3, 4, 5], Channels::Last(2), options)?);
        let mut x = normal(0, [1, 3, 4, 5, 2]);
        x.as_slice_mut::<f64>()?[30] = f64::NAN;
        let losses = values(robust.forward(tape.input(x))?.value());
        assert!(losses.chunks(2).all(|channels| channels[0].is_nan() && channels[1].is_finite()));

        let empty = normal(0, [0, 3, 4, 5, 2]);
        assert!(results(&robust, &empty, |x| robust.sum(x))?.iter().flat_map(values).all(|value| value == 0.0));
        assert!(robust.mean(tape.input(empty))?.item::<f64>()?.is_nan());
    }
    let robust = AdaptiveLoss::new([1], AdaptiveOptions::new())?;
    robust.params()[0].set(Tensor::full([1], f64::NAN, DType::F32)?)?;
    assert!(robust.sum(Tape::new().input(Tensor::ones([1, 1], DType::F32)?))?.item::<f64>()?.is_nan());
    Ok(())
}
