//! The robust losses and the DCT.

use autograd::Module;
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions, Channels, ColourSpace, ImageBasis, Wavelet};
use pyo3::prelude::*;
use tensor_core::{DType, Result, bail};

use crate::function::{Function, choose, raise};

/// The fields of the Python class of this name.
#[derive(FromPyObject)]
pub struct Settings {
    /// The shape of one sample. An image or a volume has its channels last, unless `channels_first` is set.
    sample: Vec<usize>,
    channels_first: bool,
    students_t: bool,
    alpha_lo: f64,
    alpha_hi: f64,
    alpha_init: Option<f64>,
    scale_lo: f64,
    scale_init: f64,
    color_space: String,
    representation: String,
    wavelet_num_levels: usize,
    wavelet_scale_base: f64,
}

impl Settings {
    /// What makes the loss for a dtype.
    fn maker(self) -> PyResult<impl Fn(DType) -> Result<AdaptiveLoss>> {
        let options = match self.students_t {
            true => AdaptiveOptions::students_t(),
            false => AdaptiveOptions::new().alpha_between(self.alpha_lo, self.alpha_hi),
        };
        let options = self.alpha_init.into_iter().fold(options, AdaptiveOptions::initial_alpha);
        let options = options.scale_floor(self.scale_lo).initial_scale(self.scale_init);
        let colours =
            choose("color_space", &*self.color_space, [("RGB", ColourSpace::Rgb), ("YUV", ColourSpace::Yuv)])?;
        let wavelet = |of: fn(usize) -> Wavelet| {
            ImageBasis::Wavelet(of(self.wavelet_num_levels).scale_base(self.wavelet_scale_base))
        };
        let bases = [
            ("CDF9/7", wavelet(Wavelet::cdf_9_7)),
            ("LeGall5/3", wavelet(Wavelet::le_gall_5_3)),
            ("DCT", ImageBasis::Dct),
            ("PIXEL", ImageBasis::Pixels),
        ];
        let basis = choose("representation", &*self.representation, bases)?;
        let Self { sample, channels_first, .. } = self;
        Ok(move |dtype| match (&sample[..], options.dtype(dtype)) {
            (&[length], options) => AdaptiveLoss::new([length], options),
            (&[x, y, count], options) => AdaptiveLoss::image([x, y], Channels::Last(count), colours, basis, options),
            (&[count, x, y, z], options) if channels_first => {
                AdaptiveLoss::volume([x, y, z], Channels::First(count), options)
            }
            (&[x, y, z, count], options) => AdaptiveLoss::volume([x, y, z], Channels::Last(count), options),
            _ => bail!(Shape, "a sample is a vector, an image or a volume, got the shape {sample:?}"),
        })
    }
}

/// Checks the settings, and gives the name and the first value of each latent that is learnt.
#[pyfunction]
pub fn initial_latents(settings: Settings, is_f64: bool) -> PyResult<Vec<(String, f64)>> {
    let loss = settings.maker()?(if is_f64 { DType::F64 } else { DType::F32 }).map_err(raise)?;
    let latents = loss.named_params().into_iter();
    latents.map(|(name, latent)| Ok((name, latent.value().max()?.item()?))).collect::<Result<_>>().map_err(raise)
}

/// It takes the residuals and then the latents, in the order of [`initial_latents`].
#[pyfunction]
pub fn adaptive(settings: Settings, takes_mean: bool) -> PyResult<Function> {
    let make = settings.maker()?;
    Ok(Function::new(move |inputs| {
        let residuals = inputs.var()?;
        let loss = make(residuals.dtype())?;
        loss.params().into_iter().try_for_each(|latent| inputs.fill(latent))?;
        Ok((vec![if takes_mean { loss.mean(residuals) } else { loss.forward(residuals) }?], Vec::new()))
    }))
}

#[pyfunction]
pub fn general_loss() -> Function {
    Function::new(|inputs| {
        Ok((vec![losses_adaptive::general_loss(inputs.var()?, inputs.var()?, inputs.var()?)?], Vec::new()))
    })
}

#[pyfunction]
pub fn dct(axes: Vec<isize>, is_inverse: bool) -> Function {
    Function::new(move |inputs| {
        let transform = if is_inverse { losses_adaptive::inverse_dct } else { losses_adaptive::dct };
        Ok((vec![transform(inputs.var()?, &axes[..])?], Vec::new()))
    })
}
