//! Losses that learn their own shape and scale.

mod domain;
mod options;

use autograd::{Layer, Module, Param, Var, apply};
use tensor_core::{Context, DType, Device, Result, Shape, Tensor, bail, ensure, located};

use crate::family::{Family, Formula};
use crate::fused::{RobustLoss, cuda};
use domain::Domain;
pub use domain::{Channels, ColourSpace, ImageBasis, SHARED_AXIS};
pub use options::AdaptiveOptions;
use options::Plan;

/// The negative log-likelihood of residuals under a distribution whose shape and scale are learned with the model.
///
/// Each element of a sample, or each coefficient of an image or a volume, has two latents: `latent_alpha` (`log_df`
/// for Student's t) and `latent_scale`. They are params, so **give the loss to the optimiser** along with the model.
///
/// ```
/// use autograd::{Module, Tape};
/// use losses_adaptive::{AdaptiveLoss, AdaptiveOptions, Channels};
/// use tensor_core::{DType, RandomStream};
///
/// let robust = AdaptiveLoss::volume([8, 9, 7], Channels::First(1), AdaptiveOptions::new())?;
/// let tape = Tape::new();
/// let residual = tape.watch(RandomStream::new(0).normal([2, 1, 8, 9, 7], DType::F32)?);
/// let gradients = robust.mean(residual)?.backward()?;
/// assert_eq!(gradients.of(&robust.params()[0])?.shape(), [1, 8, 9, 7]);
/// # Ok::<(), autograd::Error>(())
/// ```
///
/// Every method that takes residuals gives an error unless they have the declared shape and the latents' dtype.
#[derive(Debug, Module)]
pub struct AdaptiveLoss {
    latent_alpha: Option<Param>,
    log_df: Option<Param>,
    latent_scale: Option<Param>,
    #[module(skip)]
    formula: Formula,
    #[module(skip)]
    domain: Domain,
    /// The dtype of the options, for reading back values when nothing is learned.
    dtype: DType,
}

#[located]
impl AdaptiveLoss {
    /// A loss for batches of samples of this shape. An axis of length [`SHARED_AXIS`] takes any length.
    ///
    /// So `[80]` takes `[N, 80]`, and `[80, SHARED_AXIS]` takes `[N, 80, T]` with the same 80 pairs of latents.
    ///
    /// # Errors
    /// If the options break one of their rules.
    pub fn new(sample: impl Into<Shape>, options: AdaptiveOptions) -> Result<Self> {
        Self::over(Domain::plain(&sample.into()), options).context("adaptive loss")
    }

    /// A loss for batches of images with these sides, after a change of colours and of basis.
    ///
    /// # Errors
    /// If the options break one of their rules, a side is empty or too short for the wavelet, or YUV does not get
    /// three channels.
    pub fn image(
        sides: [usize; 2],
        channels: Channels,
        colour_space: ColourSpace,
        basis: ImageBasis,
        options: AdaptiveOptions,
    ) -> Result<Self> {
        let domain = Domain::spatial(&sides, channels, colour_space, basis).context("image loss")?;
        Self::over(domain, options).context("image loss")
    }

    /// A loss for batches of volumes with these sides, after a three-dimensional [`dct`](crate::dct) of each channel.
    ///
    /// # Errors
    /// If the options break one of their rules, or a side is empty.
    pub fn volume(sides: [usize; 3], channels: Channels, options: AdaptiveOptions) -> Result<Self> {
        let domain = Domain::spatial(&sides, channels, ColourSpace::Rgb, ImageBasis::Dct).context("volume loss")?;
        Self::over(domain, options).context("volume loss")
    }

    #[track_caller]
    fn over(domain: Domain, options: AdaptiveOptions) -> Result<Self> {
        let Plan { formula, shape_latent, scale_latent } = options.plan()?;
        let (shape, dtype) = (domain.latent_shape(), options.dtype);
        shape.element_count()?;
        let mut latents = [None, None];
        // No closure may stand between the caller and `Param::new`, which notes the caller's line.
        for (latent, start) in latents.iter_mut().zip([shape_latent, scale_latent]) {
            if let Some(start) = start {
                *latent = Some(Param::new(Tensor::full(&shape, start, dtype)?));
            }
        }
        let [of_shape, latent_scale] = latents;
        let (latent_alpha, log_df) =
            if matches!(formula.family, Family::StudentsT) { (None, of_shape) } else { (of_shape, None) };
        Ok(Self { latent_alpha, log_df, latent_scale, formula, domain, dtype })
    }

    /// The negative log-likelihood of each element, or of each coefficient of an image or a volume.
    ///
    /// It is not 0 at a perfect fit, and it may be negative. [`AdaptiveLoss::rho`] is the part that measures the fit.
    pub fn forward<'t>(&self, residuals: Var<'t>) -> Result<Var<'t>> {
        self.run(RobustLoss::elementwise(self.formula), residuals)
    }

    /// The mean of [`AdaptiveLoss::forward`], without ever storing the losses. That of no elements is NaN.
    pub fn mean<'t>(&self, residuals: Var<'t>) -> Result<Var<'t>> {
        self.run(RobustLoss::summed(self.formula, (residuals.value().len() as f64).recip(), None), residuals)
    }

    /// The sum of [`AdaptiveLoss::forward`], without ever storing the losses.
    pub fn sum<'t>(&self, residuals: Var<'t>) -> Result<Var<'t>> {
        self.run(RobustLoss::summed(self.formula, 1.0, None), residuals)
    }

    /// [`AdaptiveLoss::weighted_sum`] over the sum of the weights as broadcast, or 0 if all of them are 0.
    pub fn weighted_mean<'t>(&self, residuals: Var<'t>, weights: &Tensor) -> Result<Var<'t>> {
        self.weighted(residuals.widened()?, weights, true).context(self.domain.name())
    }

    /// Σ weight·loss. The weights are numbers or a `bool` mask, with the residuals' shape or a 1 in place of any length.
    ///
    /// A residual of weight 0 is never looked at, so padding may hold anything, NaN included.
    ///
    /// # Errors
    /// If a weight is negative or not finite, or the loss has a DCT or a wavelet, whose coefficients belong to no one
    /// place. For those, set the residuals outside the mask to 0 with [`Var::masked_fill`].
    pub fn weighted_sum<'t>(&self, residuals: Var<'t>, weights: &Tensor) -> Result<Var<'t>> {
        self.weighted(residuals.widened()?, weights, false).context(self.domain.name())
    }

    /// The loss of each element without the normalising terms: never negative, and 0 at a perfect fit.
    ///
    /// It is for logging. The latents are constants in it, since they could only learn to make it vanish.
    pub fn rho<'t>(&self, residuals: Var<'t>) -> Result<Var<'t>> {
        let evaluate = || {
            let [x, shape, scale] = self.inputs(residuals)?;
            let op = RobustLoss::elementwise(Formula { is_likelihood: false, ..self.formula });
            apply(op, [x, shape.stop_gradient(), scale.stop_gradient()])
        };
        evaluate().context(self.domain.name())
    }

    /// The residuals as the latents see them: for an image or a volume, after the transforms.
    pub fn coefficients<'t>(&self, residuals: Var<'t>) -> Result<Var<'t>> {
        self.domain.coefficients(residuals.widened()?).context(self.domain.name())
    }

    /// α, in the shape of one sample with 1 for each shared axis. For Student's t, it is an error.
    pub fn alpha(&self) -> Result<Tensor> {
        let Family::Bounded { .. } = self.formula.family else {
            bail!(Argument, "{}: Student's t has no alpha; use `degrees_of_freedom`", self.domain.name())
        };
        self.read_back(&self.latent_alpha, false)
    }

    /// The degrees of freedom of Student's t, shaped as [`AdaptiveLoss::alpha`] is. For the other family, it is an error.
    pub fn degrees_of_freedom(&self) -> Result<Tensor> {
        let Family::StudentsT = self.formula.family else {
            bail!(Argument, "{}: only Student's t has degrees of freedom; use `alpha`", self.domain.name())
        };
        self.read_back(&self.log_df, false)
    }

    /// The scale, shaped as [`AdaptiveLoss::alpha`] is.
    pub fn scale(&self) -> Result<Tensor> {
        self.read_back(&self.latent_scale, true)
    }

    fn read_back(&self, latent: &Option<Param>, is_scale: bool) -> Result<Tensor> {
        let Formula { family, scale, .. } = self.formula;
        let value = |latent| if is_scale { scale.at(latent).0 } else { family.shape_at(latent) };
        if let Some(latent) = latent.as_ref().map(Param::value) {
            return if latent.is_cuda() { cuda::read_back(self.formula, &latent, is_scale) } else { latent.map(value) };
        }
        let other = self.params().first().map(Param::value);
        let (dtype, device) = other.map_or((self.dtype, Device::CPU), |other| (other.dtype(), other.device()));
        Tensor::full_on(self.domain.latent_shape(), value(0.0), dtype, device)
    }

    fn run<'t>(&self, op: RobustLoss, residuals: Var<'t>) -> Result<Var<'t>> {
        self.inputs(residuals).and_then(|inputs| apply(op, inputs)).context(self.domain.name())
    }

    /// The coefficients and the two latents. What is fixed gets a 0, which the formula then ignores.
    fn inputs<'t>(&self, residuals: Var<'t>) -> Result<[Var<'t>; 3]> {
        let residuals = residuals.widened()?;
        let (tape, dtype) = (residuals.tape(), residuals.dtype());
        ensure!(dtype.is_float(), DType, "the residuals must be bf16, f16, f32 or f64, got {dtype}");
        let latent = |latent: Option<&Param>| {
            let Some(latent) = latent else { return Ok(tape.input(residuals.value().scalar_like(0.0)?)) };
            let latent = tape.param(latent)?;
            let own = latent.dtype();
            ensure!(
                own == dtype,
                DType,
                "the latents are {own}, got residuals of {dtype}; set `AdaptiveOptions::dtype`"
            );
            Ok(latent)
        };
        let (shape, scale) =
            (latent(self.latent_alpha.as_ref().or(self.log_df.as_ref()))?, latent(self.latent_scale.as_ref())?);
        Ok([self.domain.coefficients(residuals)?, shape, scale])
    }

    fn weighted<'t>(&self, residuals: Var<'t>, weights: &Tensor, is_mean: bool) -> Result<Var<'t>> {
        ensure!(
            self.domain.is_local(),
            Argument,
            "weights would fall on coefficients and not on places; set the residuals outside a mask to 0 with `masked_fill`"
        );
        let (shape, own) = (residuals.shape(), weights.shape());
        ensure!(
            own.len() == shape.len() && own.iter().zip(shape.iter()).all(|(&own, &length)| own == 1 || own == length),
            Shape,
            "the weights must have the residuals' shape {shape}, or 1 in place of a length, got {own}"
        );
        residuals.value().ensure_same_device(weights)?;
        let (weights, mut factor) = (weights.to_dtype(residuals.dtype())?, 1.0);
        if !weights.is_empty() {
            let (least, total): (f64, f64) = (weights.min()?.item()?, weights.sum()?.item()?);
            ensure!(least >= 0.0, Argument, "the weights must not be negative, got {least}");
            ensure!(total.is_finite(), Argument, "the weights must be finite, got a sum of {total}");
            let total = total * (residuals.value().len() / weights.len()) as f64;
            factor = if is_mean && total > 0.0 { total.recip() } else { 1.0 };
        }
        self.run(RobustLoss::summed(self.formula, factor, Some(weights)), residuals)
    }
}

#[located]
impl Layer for AdaptiveLoss {
    fn forward<'t>(&self, residuals: Var<'t>) -> Result<Var<'t>> {
        Self::forward(self, residuals)
    }
}
