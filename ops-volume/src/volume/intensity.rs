//! Changing a scan's intensities. Each channel goes on its own, and a scan that is not shared is changed in place.

use tensor_core::cpu::{math, parallel};
use tensor_core::{
    Context, DType, Element, Float, Padding, RandomStream, Result, Tensor, ensure, located, with_float, with_simd,
};

use super::percentile::percentiles;
use super::spline::Spline;
use super::{Labels, Scan};
use crate::filter::filter;

const JOB: usize = 1 << 16;
/// A Gaussian is cut off at this many deviations, as in SciPy.
const TRUNCATION: f64 = 4.0;
const WIDEST_BLUR: f64 = 250.0;

#[located]
impl Scan {
    /// (x − mean)/deviation, by the voxels at which `mask` is not 0. The others become 0. Without a mask, all count.
    ///
    /// Values that are not finite do not count, and stay so. A channel without any spread is only centred.
    pub fn z_scores<'a>(self, mask: impl Into<Option<&'a Labels>>) -> Result<Self> {
        let mask = self.mask(mask.into()).context("z_scores")?;
        let mask = mask.as_ref().map(Tensor::as_slice).transpose()?;
        with_float!(self.data.dtype(), T => self.change_channels(|values: &mut [T]| {
            let [count, total] = sums(values, mask, |value| value)?;
            ensure!(count > 0.0, Argument, "z_scores: the mask must keep a finite voxel, got none");
            let deviation = (sums(values, mask, |value| (value - total / count).powi(2))?[1] / count).sqrt();
            let (mean, scale) = (total / count, if deviation > 0.0 { deviation.recip() } else { 1.0 });
            change(values, mask, #[inline(always)] |value| ((value.as_f64() - mean) * scale) as T);
            Ok(())
        }))
    }

    /// The values below which `percents` of the finite voxels within `mask` lie, as NumPy's `percentile` gives them, for each channel.
    /// Nothing is sorted or copied. Without such voxels they are NaN.
    pub fn percentiles<'a>(&self, percents: &[f64], mask: impl Into<Option<&'a Labels>>) -> Result<Vec<Vec<f64>>> {
        ensure_percents(percents)?;
        let mask = self.mask(mask.into()).context("percentiles")?;
        let mask = mask.as_ref().map(Tensor::as_slice).transpose()?;
        with_float!(self.data.dtype(), T => self.data.as_slice::<T>()?.chunks(self.grid.voxels()).map(|values| percentiles(values, mask, percents)).collect())
    }

    /// Takes the percentiles `low` and `high` within `mask` to 0 and 1, and limits all values to that range. Voxels outside the mask
    /// become 0.
    pub fn percentile_window<'a>(self, low: f64, high: f64, mask: impl Into<Option<&'a Labels>>) -> Result<Self> {
        ensure_percents(&[low, high])?;
        ensure!(low < high, Argument, "percentile_window: the percentiles must ascend, got {low} and {high}");
        let mask = self.mask(mask.into()).context("percentile_window")?;
        let mask = mask.as_ref().map(Tensor::as_slice).transpose()?;
        with_float!(self.data.dtype(), T => self.change_channels(|values: &mut [T]| {
            let ends = percentiles(values, mask, &[low, high])?;
            ensure!(!ends[0].is_nan(), Argument, "percentile_window: the mask must keep a finite voxel, got none");
            // Equal percentiles make the window a step.
            let scale = (ends[1] - ends[0]).max(f64::MIN_POSITIVE).recip();
            change(values, mask, #[inline(always)] |value| ((value.as_f64() - ends[0]) * scale).clamp(0.0, 1.0) as T);
            Ok(())
        }))
    }

    /// Adds normal noise with this deviation.
    pub fn add_noise(mut self, deviation: f64, random: &mut RandomStream) -> Result<Self> {
        ensure_size("add_noise: the deviation", deviation)?;
        let noise = random.normal(self.data.shape(), self.data.dtype())?;
        self.data.add_scaled(&noise, deviation).map(|()| self)
    }

    /// Smooths by a Gaussian with this deviation in millimetres. Past the border, its values go on.
    pub fn blur(mut self, deviation: f64) -> Result<Self> {
        ensure_size("blur: the deviation", deviation)?;
        for (axis, (size, side)) in self.grid.spacing().into_iter().zip(self.grid.sides()).enumerate() {
            let (voxels, radius) = (deviation / size, (TRUNCATION * deviation / size).round() as usize);
            if radius == 0 || side == 1 {
                continue;
            }
            ensure!(voxels <= WIDEST_BLUR, Limit, "blur: the deviation is at most {WIDEST_BLUR} voxels, got {voxels}");
            let taps = Tensor::from_fn([2 * radius + 1], |tap| {
                math::exp(-0.5 * (tap.abs_diff(radius) as f64 / voxels).powi(2))
            })?;
            let (taps, mut margins) = ((&taps / taps.sum()?)?.to_dtype(self.data.dtype())?, [[0; 2]; 3]);
            margins[axis] = [radius; 2];
            self.data = self.data.pad(&margins, Padding::Replicate)?;
            self.data = filter(&self.data, axis + 1, radius, Some(&taps))?.narrow(axis + 1, radius..radius + side)?;
        }
        self.data = self.data.contiguous()?.compact()?;
        Ok(self)
    }

    /// Raises each value's share of its channel's range to the power γ: MONAI's `AdjustContrast`. The least and the greatest stay.
    pub fn gamma(self, gamma: f64) -> Result<Self> {
        ensure!(gamma.is_finite() && gamma > 0.0, Argument, "gamma must be finite and positive, got {gamma}");
        with_float!(self.data.dtype(), T => self.change_channels(|values: &mut [T]| {
            let finite = values.iter().filter(|value| value.is_finite());
            let (least, greatest) = finite.fold((T::INFINITY, T::NEG_INFINITY), |(least, greatest), &value| (least.min(value), greatest.max(value)));
            if greatest > least {
                let range = greatest - least;
                change(values, None, #[inline(always)] |value| least + range * math::exp(gamma as T * math::ln((value - least) / range)));
            }
            Ok(())
        }))
    }

    /// Multiplies each channel by the exponential of its own smooth random field, as an uneven coil does. The field is a spline whose
    /// knots have the deviation `strength`, and lie half of the volume apart.
    pub fn bias_field(self, strength: f64, random: &mut RandomStream) -> Result<Self> {
        ensure_size("bias_field: the strength", strength)?;
        let sides @ [_, height, width] = self.grid.sides();
        with_float!(self.data.dtype(), T => self.change_channels(|values: &mut [T]| {
            let field = Spline::random(sides, sides.map(|side| side as f64 / 2.0), &[strength], random)?;
            parallel::for_each(values.chunks_mut(height * width).enumerate(), |(x, plane)| {
                let mut exponents = vec![0.0; width];
                with_simd!(_ => for (y, row) in plane.chunks_mut(width).enumerate() {
                    exponents.fill(0.0);
                    field.add_row(0, [x, y, 0], &mut exponents);
                    for (value, &exponent) in row.iter_mut().zip(&exponents) {
                        *value *= math::exp(exponent as T);
                    }
                });
            });
            Ok(())
        }))
    }

    fn mask(&self, mask: Option<&Labels>) -> Result<Option<Tensor>> {
        let Some(mask) = mask else { return Ok(None) };
        self.grid.ensure_matches(&mask.grid, "a scan and its mask")?;
        mask.data.to_dtype(DType::Bool).map(Some)
    }

    fn change_channels<T: Float>(mut self, change: impl FnMut(&mut [T]) -> Result<()>) -> Result<Self> {
        self.data.as_slice_mut()?.chunks_mut(self.grid.voxels()).try_for_each(change)?;
        Ok(self)
    }
}

fn ensure_size(name: &str, size: f64) -> Result<()> {
    ensure!((0.0..f64::INFINITY).contains(&size), Argument, "{name} must be finite and not negative, got {size}");
    Ok(())
}

fn ensure_percents(percents: &[f64]) -> Result<()> {
    ensure!(
        percents.iter().all(|percent| (0.0..=100.0).contains(percent)),
        Argument,
        "a percentile must be from 0 to 100, got {percents:?}"
    );
    Ok(())
}

/// The number of finite values that `mask` keeps, and the sum of `term` over them.
fn sums<T: Float>(values: &[T], mask: Option<&[bool]>, term: impl Fn(f64) -> f64 + Sync) -> Result<[f64; 2]> {
    let parts = parallel::try_map(values.chunks(JOB).enumerate(), |(job, values)| {
        let kept = values
            .iter()
            .zip(job * JOB..)
            .filter(|&(value, index)| value.is_finite() && mask.is_none_or(|mask| mask[index]));
        Ok(kept.fold([0.0; 2], |[count, total], (value, _)| [count + 1.0, total + term(value.as_f64())]))
    })?;
    Ok([0, 1].map(|index| parts.iter().map(|part| part[index]).sum()))
}

/// Applies `function` where `mask` keeps a value, and writes 0 elsewhere.
fn change<T: Float>(values: &mut [T], mask: Option<&[bool]>, function: impl Fn(T) -> T + Sync) {
    parallel::for_each(values.chunks_mut(JOB).enumerate(), |(job, values)| {
        with_simd!(_ => {
            for value in &mut *values {
                *value = function(*value);
            }
            for (value, &is_kept) in values.iter_mut().zip(mask.map_or(&[][..], |mask| &mask[job * JOB..])) {
                *value = if is_kept { *value } else { T::zero() };
            }
        });
    });
}
