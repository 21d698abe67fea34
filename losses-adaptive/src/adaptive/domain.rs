//! What a loss takes: the shape of its residuals, and the transform that turns them into coefficients.

use autograd::Var;
use tensor_core::{Result, Shape, Tensor, bail, ensure};

use crate::dct::dct;
use crate::wavelet::{Wavelet, wavelet_transform};

/// In place of a length: the axis may have any length, and the same latents serve all along it.
pub const SHARED_AXIS: usize = usize::MAX;

/// From RGB to YUV, row by row.
const YUV: [f64; 9] = [0.299, 0.587, 0.114, -0.14714119, -0.28886916, 0.43601035, 0.61497538, -0.51496512, -0.10001026];
/// Gives that matrix the determinant 1, so that likelihoods in the two spaces can be compared.
const YUV_GAIN: f64 = 1.580227820074;

/// Where the channels of an image or a volume are, and how many there are. The count may be [`SHARED_AXIS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Channels {
    /// Right after the batch axis, as convolutions have them.
    First(usize),
    /// In the last axis.
    Last(usize),
}

/// The colours in which an image loss sees its residuals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColourSpace {
    /// The channels as they come, however many there are.
    Rgb,
    /// Brightness and two colour differences, from three RGB channels.
    #[default]
    Yuv,
}

/// The basis in which an image loss sees each channel. The default is the default [`Wavelet`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ImageBasis {
    /// The pixels themselves.
    Pixels,
    /// The [`dct`] of the whole image.
    Dct,
    /// A [`wavelet_transform`].
    Wavelet(Wavelet),
}

impl Default for ImageBasis {
    fn default() -> Self {
        Self::Wavelet(Wavelet::default())
    }
}

#[derive(Debug)]
pub(super) struct Domain {
    /// The lengths of the axes after the batch axis.
    lengths: Vec<usize>,
    /// Only images and volumes have channels.
    channels: Option<Channels>,
    colour_space: ColourSpace,
    basis: ImageBasis,
}

impl Domain {
    pub(super) fn plain(lengths: &[usize]) -> Self {
        Self { lengths: lengths.to_vec(), channels: None, colour_space: ColourSpace::Rgb, basis: ImageBasis::Pixels }
    }

    pub(super) fn spatial(
        sides: &[usize],
        channels: Channels,
        colour_space: ColourSpace,
        basis: ImageBasis,
    ) -> Result<Self> {
        ensure!(!sides.contains(&0), Shape, "no side may be empty, got [{}]", describe(sides));
        let (lengths, count) = match channels {
            Channels::First(count) => ([&[count], sides].concat(), count),
            Channels::Last(count) => ([sides, &[count]].concat(), count),
        };
        ensure!(
            colour_space == ColourSpace::Rgb || count == 3 || count == SHARED_AXIS,
            Argument,
            "YUV needs 3 channels, got {count}; `ColourSpace::Rgb` takes any number"
        );
        if let (ImageBasis::Wavelet(wavelet), &[height, width]) = (basis, sides) {
            wavelet.ensure_fits([height, width])?;
        }
        Ok(Self { lengths, channels: Some(channels), colour_space, basis })
    }

    pub(super) fn name(&self) -> &'static str {
        match (self.channels, self.lengths.len()) {
            (None, _) => "adaptive loss",
            (_, 3) => "image loss",
            _ => "volume loss",
        }
    }

    pub(super) fn latent_shape(&self) -> Shape {
        self.lengths.iter().map(|&length| if length == SHARED_AXIS { 1 } else { length }).collect()
    }

    /// Whether each coefficient depends on one place of the residual alone.
    pub(super) fn is_local(&self) -> bool {
        self.basis == ImageBasis::Pixels
    }

    pub(super) fn coefficients<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.ensure_fits(x.shape())?;
        let (channel_axis, sides) = match self.channels {
            None => return Ok(x),
            Some(Channels::First(_)) => (1, 2..x.rank()),
            Some(Channels::Last(_)) => (x.rank() - 1, 1..x.rank() - 1),
        };
        let x = match self.colour_space {
            ColourSpace::Rgb => x,
            ColourSpace::Yuv => to_yuv(x.move_axis(channel_axis, 1)?)?.move_axis(1, channel_axis)?,
        };
        match self.basis {
            ImageBasis::Pixels => Ok(x),
            ImageBasis::Dct => dct(x, sides),
            ImageBasis::Wavelet(wavelet) => {
                wavelet_transform(x.move_axis(channel_axis, 1)?, wavelet)?.move_axis(1, channel_axis)
            }
        }
    }

    fn ensure_fits(&self, shape: &Shape) -> Result<()> {
        let fits = |lengths: &[usize]| {
            shape.len() == lengths.len() + 1
                && lengths.iter().zip(&shape[1..]).all(|(&want, &got)| want == SHARED_AXIS || want == got)
        };
        if fits(&self.lengths) {
            return Ok(());
        }
        let rule =
            format!("the residuals must have the shape [{}]", describe(&[&[SHARED_AXIS], &self.lengths[..]].concat()));
        let mut moved = self.lengths.clone();
        let (count, place, other_place, other) = match self.channels {
            None => bail!(Shape, "{rule}, with the batch first, got {shape}"),
            Some(Channels::First(count)) => {
                moved.rotate_left(1);
                (count, "first", "last", "Last")
            }
            Some(Channels::Last(count)) => {
                moved.rotate_right(1);
                (count, "last", "first", "First")
            }
        };
        let advice = if fits(&moved) {
            format!(", which has them {other_place}; declare `Channels::{other}` or move the axis")
        } else {
            String::new()
        };
        let noun = if count == 1 { "channel" } else { "channels" };
        bail!(Shape, "{rule}, with {} {noun} {place}, got {shape}{advice}", describe(&[count]))
    }
}

/// Converts images with their channels first.
fn to_yuv(x: Var<'_>) -> Result<Var<'_>> {
    let shape @ [batch, channels, height, width] = x.shape().to_array()?;
    ensure!(channels == 3, Shape, "YUV needs 3 channels, got {channels}");
    let matrix = Tensor::from_fn([3, 3], |index| YUV_GAIN * YUV[index])?.to_dtype(x.dtype())?.to_device(x.device())?;
    let dtype = x.dtype();
    x.tape().input(matrix).matmul_to(x.reshape([batch, 3, height * width])?, dtype)?.reshape(shape)
}

fn describe(lengths: &[usize]) -> String {
    let word = |&length: &usize| if length == SHARED_AXIS { "any".to_owned() } else { length.to_string() };
    lengths.iter().map(word).collect::<Vec<_>>().join(", ")
}
