//! Local normalised cross-correlation.
//!
//! A window's variance is the small difference of two large sums, which `f32` would lose on any bright and even tissue. So the sums
//! are taken in `f64`, a slab at a time, and only the two images are saved.

use std::ops::Range;

use autograd::{Backward, Fixed, Forward, One, Op, Region, Saved, Var, apply};
use tensor_core::{DType, Result, Tensor, ensure, located};

use crate::filter::filter;
use crate::layout::{pieces, spatial_rank};

/// The least sum of squared deviations in a window.
const LEAST_SPREAD: f64 = 1e-5;
/// The elements of a slab, unless the window is deeper.
const SLAB: usize = 1 << 19;

/// **Minus** the mean of the squared correlation between two images in the window around each voxel: MONAI's
/// `LocalNormalizedCrossCorrelationLoss`. It runs from −1, where they match up to local contrast, to 0.
///
/// The window is a cube with an odd side, usually 9. Zeros lie outside the images, and each channel is compared on its own.
#[located]
pub fn local_cross_correlation<'t>(x: Var<'t>, y: Var<'t>, window: usize) -> Result<Var<'t>> {
    apply(Correlation { window }, [x, y])
}

#[derive(Clone, Copy, Saved)]
struct Correlation {
    window: usize,
}

/// The windows around the voxels of some planes.
struct Slab {
    /// The planes that they cover, and those of their centres among these.
    covered: Range<usize>,
    centres: Range<usize>,
    /// Both images in the covered planes.
    images: [Tensor; 2],
    means: [Tensor; 2],
    /// Σ (x − mean)², at least [`LEAST_SPREAD`].
    spreads: [Tensor; 2],
    /// Σ (x − mean)·(y − mean), and that over both spreads.
    cross: Tensor,
    ratio: Tensor,
}

impl Correlation {
    fn slabs(self, images: &[Tensor; 2]) -> impl Iterator<Item = Result<Slab>> {
        let (depth, radius) = (images[0].shape()[2], self.window / 2);
        let planes = SLAB.div_ceil((images[0].len() / depth.max(1)).max(1)).max(radius.min(depth));
        pieces(0..depth, planes).map(move |planes| {
            let covered = planes.start.saturating_sub(radius)..depth.min(planes.end + radius);
            let centres = planes.start - covered.start..planes.end - covered.start;
            let [x, y] = images.each_ref().map(|image| image.narrow(2, covered.clone())?.to_dtype(DType::F64));
            let (x, y, size) = (x?, y?, (self.window as f64).powi(images[0].rank() as i32 - 2));
            let sum = |terms: &Tensor| self.sum_across(filter(terms, 2, radius, None)?.narrow(2, centres.clone())?);
            let means = [(sum(&x)? / size)?, (sum(&y)? / size)?];
            let centred =
                |a: &Tensor, b: &Tensor, [i, j]: [usize; 2]| sum(&(a * b)?)? - ((&means[i] * &means[j])? * size)?;
            let spreads =
                [centred(&x, &x, [0, 0])?.maximum(LEAST_SPREAD)?, centred(&y, &y, [1, 1])?.maximum(LEAST_SPREAD)?];
            let cross = centred(&x, &y, [0, 1])?;
            let ratio = ((&cross / &spreads[0])? / &spreads[1])?;
            Ok(Slab { covered, centres, images: [x, y], means, spreads, cross, ratio })
        })
    }

    /// The sums over the window within each plane.
    fn sum_across(self, x: Tensor) -> Result<Tensor> {
        (3..x.rank()).try_fold(x, |x, axis| filter(&x, axis, self.window / 2, None))
    }

    /// For each covered voxel, the sum of `terms` over the slab's windows that hold it.
    fn sum_back(self, slab: &Slab, terms: Tensor) -> Result<Tensor> {
        let mut padded = Tensor::zeros_on(slab.images[0].shape(), DType::F64, terms.device())?;
        padded.slice_assign(padded.shape().narrowing(2, slab.centres.clone())?, self.sum_across(terms)?)?;
        filter(&padded, 2, self.window / 2, None)
    }
}

impl Op for Correlation {
    const NAME: &str = "local_cross_correlation";
    type In = Fixed<2>;
    type Out = One;
    type Saved = (Self, [Tensor; 2]);

    fn forward(self, images: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let ([x, y], window) = (&images, self.window);
        spatial_rank(x, "images")?;
        x.ensure_like(y)?;
        ensure!(x.shape() == y.shape(), Shape, "the images must have one shape, got {} and {}", x.shape(), y.shape());
        ensure!(
            window % 2 == 1 && (3..1 << 20).contains(&window),
            Argument,
            "the window must be odd, at least 3 and below 2²⁰, got {window}"
        );
        let start = Tensor::zeros_on([0usize; 0], DType::F64, x.device())?;
        let total = self
            .slabs(&images)
            .try_fold(start, |total, slab| slab.and_then(|slab| total + (slab.cross * slab.ratio)?.sum()?))?;
        Ok(((total / -(x.len() as f64))?.to_dtype(x.dtype())?, (self, images)))
    }

    /// A window gives its voxel xᵢ the slope 2·ratio·((yᵢ − ȳ) − (xᵢ − x̄)·cross/spread), without the last term at the least spread.
    fn backward((op, images): Self::Saved, cotangent: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let (shape, dtype, device) = (images[0].shape(), images[0].dtype(), images[0].device());
        let zeros = |input: usize| cx.needs(input).then(|| Tensor::zeros_on(shape, dtype, device)).transpose();
        let (mut gradients, factor) = ([zeros(0)?, zeros(1)?], (cotangent * (-2.0 / images[0].len().max(1) as f64))?);
        for slab in op.slabs(&images) {
            let slab = slab?;
            let of_other = op.sum_back(&slab, slab.ratio.clone())?;
            for (own, gradient) in gradients.iter_mut().enumerate() {
                let Some(gradient) = gradient else { continue };
                let gain = ((&slab.ratio * &slab.cross)? / &slab.spreads[own])?
                    .masked_fill(&slab.spreads[own].equal(LEAST_SPREAD)?, 0.0)?;
                let constant = ((&gain * &slab.means[own])? - (&slab.ratio * &slab.means[1 - own])?)?;
                let slopes = ((op.sum_back(&slab, constant)? - (op.sum_back(&slab, gain)? * &slab.images[own])?)?
                    + (&of_other * &slab.images[1 - own])?)?;
                gradient.slice_add(
                    Region::whole(shape).with(2, slab.covered.clone()).items(),
                    (slopes.to_dtype(dtype)? * &factor)?,
                )?;
            }
        }
        Ok(gradients)
    }
}
