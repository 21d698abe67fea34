//! Runs the reference files of the robust losses and the DCT.

use std::process::ExitCode;

use autograd::{Module, Result, Tape, Tensor};
use harness::{Case, Tolerance, Verdict};
use losses_adaptive::{
    AdaptiveLoss, AdaptiveOptions, Channels, ColourSpace, ImageBasis, Wavelet, dct, general_loss, inverse_dct,
    log_partition, sample_residuals,
};
use tensor_core::{DType, RandomStream, bail};

fn main() -> ExitCode {
    harness::run_reference(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"), |case| {
        match case.text("kind") {
            Some("general") if case.dtype() == DType::F32 && !inputs_fit_f32(case)? => {
                return Ok(Verdict::Skipped("only f64 can hold its inputs"));
            }
            Some("general") => general(case),
            Some("log_partition") => partition(case),
            Some("cdf") => distribution(case),
            Some("dct") => cosine_transform(case),
            Some(kind @ ("adaptive" | "image" | "volume")) => adaptive(case, kind),
            _ => return Ok(Verdict::Unknown),
        }?;
        Ok(Verdict::Passed)
    })
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.to_dtype(DType::F64)?.to_vec()
}

fn inputs_fit_f32(case: &Case) -> Result<bool> {
    let fits = |name| Ok::<_, autograd::Error>(values(&case.input(name)?)? == values(&case.stored(name)?)?);
    Ok(fits("x")? && fits("alpha")? && fits("scale")?)
}

/// At α = 2 the true slope is infinite. Ours must be finite, and must not have the other sign.
fn expect_slope_by_alpha(case: &Case, name: &str, got: &Tensor, tolerance: Tolerance) -> Result<()> {
    let mut want = values(&case.stored(name)?)?;
    for ((want, got), alpha) in want.iter_mut().zip(values(got)?).zip(values(&case.stored("alpha")?)?) {
        if alpha == 2.0 && want.is_infinite() {
            let holds = got.is_finite() && got * want.signum() >= 0.0;
            case.require(holds, format_args!("`{name}` is {got} at α = 2, where it should stand for {want}"))?;
            *want = got;
        }
    }
    case.compare(name, got, &Tensor::from_vec(want, case.stored(name)?.shape())?, tolerance)
}

fn general(case: &Case) -> Result<()> {
    let tolerance = case.by_dtype(Tolerance::Relative(1e-11, 1e-200), Tolerance::Relative(2e-5, 1e-25));
    let tape = Tape::new();
    let watch = |name| case.input(name).map(|input| tape.watch(input));
    let (x, alpha, scale) = (watch("x")?, watch("alpha")?, watch("scale")?);
    let loss = general_loss(x.clone(), &alpha, &scale)?;
    case.expect("loss", loss.value(), tolerance)?;
    let gradients = loss.sum()?.backward()?;
    case.expect("d_x", &gradients.of(&x)?, tolerance)?;
    case.expect("d_scale", &gradients.of(&scale)?, tolerance)?;
    expect_slope_by_alpha(case, "d_alpha", &gradients.of(&alpha)?, tolerance)
}

fn partition(case: &Case) -> Result<()> {
    let (tape, tolerance) = (Tape::new(), Tolerance::Mixed(case.by_dtype(1e-10, 1e-6)));
    let alpha = tape.watch(case.input("alpha")?);
    let log_z = log_partition(alpha.clone())?;
    case.expect("log_z", log_z.value(), tolerance)?;
    expect_slope_by_alpha(case, "d_log_z", &log_z.sum()?.backward()?.of(&alpha)?, tolerance)
}

fn distribution(case: &Case) -> Result<()> {
    const DRAWS: usize = 40_000;
    let alpha = case.input("alpha")?.reshape([tensor_core::INFER, 1, 1])?;
    let scale = alpha.scalar_like(case.option::<Option<f64>>("scale")?.unwrap_or(1.0))?.expand([DRAWS])?;
    let draws = sample_residuals(&alpha, &scale, &mut RandomStream::new(0))?;
    let is_below = draws.less_equal(case.input("x")?.unsqueeze(1)?)?;
    let shares = is_below.to_dtype(DType::F64)?.mean_over(2)?;
    case.expect("cdf", &shares, Tolerance::Mixed(2.5 / (DRAWS as f64).sqrt()))
}

fn cosine_transform(case: &Case) -> Result<()> {
    let (tape, tolerance) = (Tape::inference(), Tolerance::Mixed(case.by_dtype(1e-11, 2e-5)));
    let x = case.input("x")?;
    // One copy and a batch of them take different kernels.
    for copies in [1, 40] {
        let batch = tape.input(Tensor::stack(&vec![&x; copies], 0)?);
        case.expect("dct2", &dct(batch.clone(), 1..)?.value().select(0, copies - 1)?, tolerance)?;
        case.expect("dct3", &inverse_dct(batch, 1..)?.value().select(0, copies - 1)?, tolerance)?;
    }
    Ok(())
}

fn adaptive(case: &Case, kind: &str) -> Result<()> {
    let (tape, tolerance) = (Tape::new(), Tolerance::Mixed(case.by_dtype(1e-8, 2e-4)));
    let (x, options) = (tape.watch(case.input("x")?), options(case)?);
    let robust = match (kind, &x.shape()[..]) {
        ("adaptive", &[_, columns]) => AdaptiveLoss::new([columns], options)?,
        ("image", &[_, height, width, channels]) => {
            let (channels, colour_space) = (Channels::Last(channels), colour_space(case)?);
            AdaptiveLoss::image([height, width], channels, colour_space, basis(case)?, options)?
        }
        ("volume", &[_, depth, width, height, channels]) => {
            AdaptiveLoss::volume([depth, width, height], Channels::Last(channels), options)?
        }
        _ => bail!(Format, "the shape {} does not fit the kind `{kind}`", x.shape()),
    };
    robust.set_device(case.device())?;
    let latents = robust.named_params();
    for name in ["latent_alpha", "log_df", "latent_scale"] {
        let latent = latents.iter().find(|(own, _)| own == name);
        case.require(latent.is_some() == case.has(name), format_args!("only one side has `{name}`"))?;
        latent.map_or(Ok(()), |(_, latent)| latent.set(case.input(name)?))?;
    }
    match case.has("df") {
        true => case.expect("df", &robust.degrees_of_freedom()?, tolerance)?,
        false => case.expect("alpha", &robust.alpha()?, tolerance)?,
    }
    case.expect("scale", &robust.scale()?, tolerance)?;
    if case.has("coeffs") {
        case.expect("coeffs", robust.coefficients(x.clone())?.value(), tolerance)?;
    }
    let loss = robust.forward(x.clone())?;
    case.expect("loss", loss.value(), tolerance)?;
    if case.has("anchor_loss") && case.dtype() == DType::F64 {
        case.expect("anchor_loss", loss.value(), Tolerance::Mixed(1e-5))?;
    }
    let gradients = tape.backward_from([(loss, case.input("upstream")?)])?;
    case.expect("grad_x", &gradients.of(&x)?, tolerance)?;
    latents
        .iter()
        .try_for_each(|(name, latent)| case.expect(&format!("grad_{name}"), &gradients.of(latent)?, tolerance))
}

fn options(case: &Case) -> Result<AdaptiveOptions> {
    let mut options = match case.text("family") {
        Some("students_t") => AdaptiveOptions::students_t(),
        None | Some("general") => {
            let (low, high): (Option<f64>, Option<f64>) = (case.option("alpha_lo")?, case.option("alpha_hi")?);
            AdaptiveOptions::new().alpha_between(low.unwrap_or(0.001), high.unwrap_or(1.999))
        }
        Some(other) => bail!(Format, "the family `{other}` is unknown"),
    };
    let setters = [
        ("alpha_init", AdaptiveOptions::initial_alpha as fn(AdaptiveOptions, f64) -> AdaptiveOptions),
        ("scale_lo", AdaptiveOptions::scale_floor),
        ("scale_init", AdaptiveOptions::initial_scale),
    ];
    for (key, set) in setters {
        options = case.option::<Option<f64>>(key)?.into_iter().fold(options, set);
    }
    Ok(options.dtype(case.dtype()))
}

fn colour_space(case: &Case) -> Result<ColourSpace> {
    match case.text("color_space") {
        None | Some("YUV") => Ok(ColourSpace::Yuv),
        Some("RGB") => Ok(ColourSpace::Rgb),
        Some(other) => bail!(Format, "the colour space `{other}` is unknown"),
    }
}

fn basis(case: &Case) -> Result<ImageBasis> {
    let levels = case.option::<Option<usize>>("wavelet_num_levels")?.unwrap_or(5);
    let wavelet = match case.text("representation") {
        Some("PIXEL") => return Ok(ImageBasis::Pixels),
        Some("DCT") => return Ok(ImageBasis::Dct),
        None | Some("CDF9/7") => Wavelet::cdf_9_7(levels),
        Some("LeGall5/3") => Wavelet::le_gall_5_3(levels),
        Some(other) => bail!(Format, "the representation `{other}` is unknown"),
    };
    let base = case.option::<Option<f64>>("wavelet_scale_base")?;
    Ok(ImageBasis::Wavelet(base.into_iter().fold(wavelet, Wavelet::scale_base)))
}
