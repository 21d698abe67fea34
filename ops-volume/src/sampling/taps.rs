//! The voxels that a run of places reads along one axis, with their weights.
//!
//! Finding them takes whole vectors, and only fetching the voxels goes one by one. A tap outside the image gets an offset past any
//! slice, so the check of the bounds is all that padding with zeros costs.

use std::hint::select_unpredictable;

use tensor_core::{Float, Result, ensure, with_simd};

use super::options::{Interpolation, Outside, Sampler};

/// The places that are handled at once.
pub(crate) const RUN: usize = 128;
const MOST_TAPS: usize = 4;
/// The offset of a tap outside the image.
const NOWHERE: f64 = (1u64 << 50) as f64;
/// An `f32` tells the voxels apart up to here.
const LONGEST_SIDE: usize = 1 << 24;
/// Keys' parameter a.
const SHARPNESS: f64 = -0.75;

pub(crate) fn ensure_addressable(shape: &[usize]) -> Result<()> {
    ensure!(
        shape.iter().rev().take(3).all(|&side| side <= LONGEST_SIDE),
        Limit,
        "a side has at most {LONGEST_SIDE} voxels, got the shape {shape:?}"
    );
    Ok(())
}

pub(crate) struct Taps<T> {
    pub offsets: [[usize; RUN]; MOST_TAPS],
    pub weights: [[T; RUN]; MOST_TAPS],
    /// The derivatives of the weights by the place.
    pub slopes: [[T; RUN]; MOST_TAPS],
}

impl<T: Float> Taps<T> {
    /// The one tap of an axis that an image lacks, for each axis.
    pub(crate) fn of_three_axes() -> [Self; 3] {
        [(); 3].map(|()| Self {
            offsets: [[0; RUN]; MOST_TAPS],
            weights: [[T::one(); RUN]; MOST_TAPS],
            slopes: [[T::zero(); RUN]; MOST_TAPS],
        })
    }

    /// Finds the taps of the first `count` places, in voxels, on an axis whose `length` voxels lie `stride` apart.
    pub(crate) fn set(&mut self, sampler: Sampler, [length, stride]: [usize; 2], places: &[T; RUN], count: usize) {
        let axis = Axis { sampler, last: T::from_f64((length - 1) as f64), stride: stride as f64 };
        // Whole vectors leave no scalar tail.
        let count = count.min(RUN).div_ceil(16) * 16;
        with_simd!(_ => match (sampler.interpolation, sampler.outside) {
            (Interpolation::Linear, Outside::Zeros) => self.set_linear(axis, places, count, #[inline(always)] |x| axis.limit(x)),
            (Interpolation::Linear, _) => self.set_linear(axis, places, count, #[inline(always)] |x| axis.pad(x)),
            (Interpolation::Nearest, _) => self.set_nearest(axis, places, count),
            (Interpolation::Cubic, _) => self.set_cubic(axis, places, count),
        });
    }

    #[inline(always)]
    fn set_nearest(&mut self, axis: Axis<T>, places: &[T; RUN], count: usize) {
        for (i, &place) in places.iter().enumerate().take(count) {
            let place = axis.pad(place).0;
            self.offsets[0][i] = axis.offset(T::from_f64(place.as_f64().round_ties_even()));
            self.weights[0][i] = if place.is_nan() { place } else { T::one() };
        }
    }

    #[inline(always)]
    fn set_linear(&mut self, axis: Axis<T>, places: &[T; RUN], count: usize, pad: impl Fn(T) -> (T, T)) {
        for (i, &place) in places[..count].iter().enumerate() {
            let (place, slope) = pad(place);
            let cell = place.floor();
            (self.offsets[0][i], self.offsets[1][i]) = (axis.offset(cell), axis.offset(cell + T::one()));
            (self.weights[0][i], self.weights[1][i]) = ((cell + T::one()) - place, place - cell);
            (self.slopes[0][i], self.slopes[1][i]) = (-slope, slope);
        }
    }

    /// Here each tap is padded, and not the place.
    #[inline(always)]
    fn set_cubic(&mut self, axis: Axis<T>, places: &[T; RUN], count: usize) {
        for tap in 0..MOST_TAPS {
            const A: f64 = SHARPNESS;
            let kernel =
                if matches!(tap, 1 | 2) { [1.0, 0.0, -(A + 3.0), A + 2.0] } else { [-4.0 * A, 8.0 * A, -5.0 * A, A] };
            let ([a, b, c, d], sign) = (kernel.map(T::from_f64), if tap < 2 { T::one() } else { -T::one() });
            for (i, &place) in places[..count].iter().enumerate() {
                let place = if axis.sampler.outside == Outside::Reflection { place } else { axis.limit(place).0 };
                let shift = T::from_f64(tap as f64 - 1.0);
                let t = ((place - place.floor()) - shift).abs();
                self.offsets[tap][i] = axis.offset(axis.pad(place.floor() + shift).0);
                self.weights[tap][i] = ((d * t + c) * t + b) * t + a;
                self.slopes[tap][i] = sign * (((d + d + d) * t + (c + c)) * t + b);
            }
        }
    }

    /// The least offset within the image and the greatest, which is less if there is none.
    pub(super) fn extremes(&self, taps: usize, count: usize) -> [usize; 2] {
        let inside = self.offsets[..taps]
            .iter()
            .flat_map(|offsets| &offsets[..count])
            .filter(|&&offset| offset < NOWHERE as usize);
        inside.fold([NOWHERE as usize, 0], |[least, greatest], &offset| [least.min(offset), greatest.max(offset)])
    }
}

#[derive(Clone, Copy)]
struct Axis<T> {
    sampler: Sampler,
    last: T,
    stride: f64,
}

// The functions of a place give the new place and its derivative. They let a NaN through.
impl<T: Float> Axis<T> {
    /// Brings a far place, even an infinite one, to where it still has no tap inside.
    #[inline(always)]
    fn limit(self, place: T) -> (T, T) {
        let margin = T::from_f64(MOST_TAPS as f64);
        let place = if place < -margin { -margin } else { place };
        (if place > self.last + margin { self.last + margin } else { place }, T::one())
    }

    #[inline(always)]
    fn pad(self, place: T) -> (T, T) {
        let (place, slope) = match self.sampler.outside {
            Outside::Zeros => return self.limit(place),
            Outside::Reflection if self.last > T::zero() => self.reflect(place),
            _ => (place, T::one()),
        };
        let (place, slope) = select_unpredictable(place <= T::zero(), (T::zero(), T::zero()), (place, slope));
        select_unpredictable(place >= self.last, (self.last, T::zero()), (place, slope))
    }

    #[inline(always)]
    fn reflect(self, place: T) -> (T, T) {
        let half = T::from_f64(0.5);
        let margin = if self.sampler.aligns_corners { T::zero() } else { half };
        let (span, from_mirror) = (self.last + margin + margin, place + margin);
        let (flips, sign) =
            ((from_mirror.abs() / span).floor(), if from_mirror < T::zero() { -T::one() } else { T::one() });
        let rest = from_mirror.abs() - flips * span;
        if (flips * half).floor() == flips * half { (rest - margin, sign) } else { (span - rest - margin, -sign) }
    }

    #[inline(always)]
    fn offset(self, cell: T) -> usize {
        whole_number(if (cell >= T::zero()) & (cell <= self.last) { cell.as_f64() * self.stride } else { NOWHERE })
    }
}

/// A whole number below 2⁵². Unlike `as`, this has a vector instruction everywhere.
#[inline(always)]
pub(crate) fn whole_number(value: f64) -> usize {
    const SHIFT: f64 = (1u64 << 52) as f64;
    ((value + SHIFT).to_bits() - SHIFT.to_bits()) as usize
}

/// Σ weight·voxel for place `i`, over `DEPTH` × `SIDE` × `SIDE` taps.
#[inline(always)]
pub(crate) fn blend<T: Float, const DEPTH: usize, const SIDE: usize>(taps: &[Taps<T>; 3], i: usize, data: &[T]) -> T {
    blend_with_slopes::<T, DEPTH, SIDE>(taps, i, data).0
}

/// [`blend`], and its derivative along each axis.
#[inline(always)]
pub(super) fn blend_with_slopes<T: Float, const DEPTH: usize, const SIDE: usize>(
    [x, y, z]: &[Taps<T>; 3],
    i: usize,
    data: &[T],
) -> (T, [T; 3]) {
    // Adding to −0 changes nothing, so the compiler leaves the first sum out.
    let zero = T::neg_zero();
    let (mut total, mut slopes) = (zero, [zero; 3]);
    for a in 0..DEPTH {
        let (mut plane, mut plane_by_y, mut plane_by_z) = (zero, zero, zero);
        for b in 0..SIDE {
            let (mut row, mut row_by_z) = (zero, zero);
            for c in 0..SIDE {
                let voxel = data.get(x.offsets[a][i] + y.offsets[b][i] + z.offsets[c][i]).copied().unwrap_or(T::zero());
                (row, row_by_z) = (row + z.weights[c][i] * voxel, row_by_z + z.slopes[c][i] * voxel);
            }
            plane += y.weights[b][i] * row;
            plane_by_y += y.slopes[b][i] * row;
            plane_by_z += y.weights[b][i] * row_by_z;
        }
        let weight = x.weights[a][i];
        total += weight * plane;
        slopes = [slopes[0] + x.slopes[a][i] * plane, slopes[1] + weight * plane_by_y, slopes[2] + weight * plane_by_z];
    }
    (total, slopes)
}

/// The adjoint of [`blend`], for the voxels that `data` holds from the offset `first` on.
#[inline(always)]
pub(super) fn spread<T: Float, const DEPTH: usize, const SIDE: usize>(
    [x, y, z]: &[Taps<T>; 3],
    i: usize,
    value: T,
    data: &mut [T],
    first: usize,
) {
    for a in 0..DEPTH {
        for b in 0..SIDE {
            let (row, share) =
                ((x.offsets[a][i] + y.offsets[b][i]).wrapping_sub(first), value * x.weights[a][i] * y.weights[b][i]);
            for c in 0..SIDE {
                if let Some(voxel) = data.get_mut(row.wrapping_add(z.offsets[c][i])) {
                    *voxel += share * z.weights[c][i];
                }
            }
        }
    }
}
