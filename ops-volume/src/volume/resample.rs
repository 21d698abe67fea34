//! Reading each voxel of a new volume from a place in an old one. Places are found a run at a time, so only the result takes memory.

use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::geometry::Affine;
use tensor_core::memory::Buffer;
use tensor_core::{Element, Float, Result, Shape, Tensor, with_float, with_number, with_simd};

use super::spline::Spline;
use crate::Sampler;
use crate::layout::{Layout, Part, pieces};
use crate::sampling::taps::{RUN, Taps, blend, whole_number};

/// The voxels of a job.
const JOB: usize = 1 << 14;
/// Rounding moves no place by this many voxels.
const NOISE: f64 = 1e-6;

/// Where the voxels of a new volume lie in an old one.
#[derive(Clone)]
pub(crate) struct Map<'a> {
    pub affine: Affine,
    pub sides: [usize; 3],
    /// Is added to each place.
    pub displacement: Option<&'a Spline>,
    /// Whether places outside take the border's values, and not 0.
    pub extends_border: bool,
}

/// For each axis, the places of a run within the old volume. Outside it, the first is negative.
type Places = [[f64; RUN]; 3];

impl Map<'_> {
    pub(crate) fn new(affine: Affine, sides: [usize; 3]) -> Self {
        let snapped = |entry: f64, reach: usize| {
            if (entry - entry.round()).abs() * reach as f64 <= NOISE { entry.round() } else { entry }
        };
        let affine = affine
            .map(|row| std::array::from_fn(|column| snapped(row[column], sides.get(column).copied().unwrap_or(1))));
        Self { affine, sides, displacement: None, extends_border: false }
    }

    /// `data` is contiguous, and its last three axes are the old volume's.
    pub(super) fn apply(&self, data: &Tensor, interpolates: bool) -> Result<Tensor> {
        let (leading, &old) = data.shape().split_last_chunk::<3>().expect("a volume has three axes");
        let is_whole =
            self.displacement.is_none() && self.affine.as_flattened().iter().all(|entry| entry.fract() == 0.0);
        let shape = [leading, &self.sides].concat();
        let is_diagonal = (0..3).all(|row| (0..3).all(|column| row == column || self.affine[row][column] == 0.0));
        if interpolates && !is_whole && is_diagonal && self.displacement.is_none() {
            with_float!(data.dtype(), T => Tensor::from_buffer(self.separable::<T>(data.as_slice()?, old)?, shape))
        } else if interpolates && !is_whole {
            with_float!(data.dtype(), T => Tensor::from_buffer(self.linear::<T>(data.as_slice()?, old)?, shape))
        } else {
            with_number!(data.dtype(), T => Tensor::from_buffer(self.nearest::<T>(data.as_slice()?, old)?, shape))
        }
    }

    fn linear<T: Float>(&self, data: &[T], old: [usize; 3]) -> Result<Buffer<T>> {
        let (voxels, strides) = (old.iter().product::<usize>(), [old[1] * old[2], old[2], 1]);
        self.fill(data.len() / voxels, old, Taps::of_three_axes, |taps, places, run, part| {
            for axis in 0..3 {
                let narrowed = with_simd!(_ => places[axis].map(#[inline(always)] |place| T::from_f64(place)));
                taps[axis].set(Sampler::new(), [old[axis], strides[axis]], &narrowed, run.len());
            }
            let values = &mut [T::zero(); RUN][..run.len()];
            for (channel, data) in data.chunks(voxels).enumerate() {
                for (i, value) in values.iter_mut().enumerate() {
                    *value = if places[0][i] < 0.0 { T::zero() } else { blend::<T, 2, 2>(taps, i, data) };
                }
                part.write(channel, run.start, values);
            }
        })
    }

    /// Where each axis is only stretched and shifted, four old rows blend into one, from which a new row is read.
    fn separable<T: Float>(&self, data: &[T], old: [usize; 3]) -> Result<Buffer<T>> {
        let ([depth, height, width], channels) = (self.sides, data.len() / old.iter().product::<usize>());
        let mut out = T::output_buffer(Shape::from([channels, depth, height, width]).element_count()?)?;
        // The two voxels around a place, and the second one's share.
        let neighbours = |axis: usize, index: usize| {
            let place = self.affine[axis][axis] * index as f64 + self.affine[axis][3];
            let within = place.clamp(0.0, (old[axis] - 1) as f64);
            let within = if (within - within.round()).abs() <= NOISE { within.round() } else { within };
            let pair = [within.floor(), within.ceil()].map(|index| index as usize);
            ((place - within).abs() <= self.reach()).then_some((pair, T::from_f64(within.fract())))
        };
        // A blended row ends with a 0, for the places outside.
        let columns = Vec::from_iter((0..width).map(|z| neighbours(2, z).unwrap_or(([old[2]; 2], T::zero()))));
        let (rows_per_job, mix) = (JOB.div_ceil(width), |a: T, b: T, share: T| a * (T::one() - share) + b * share);
        let jobs = out.chunks_mut(rows_per_job * width).enumerate();
        parallel::try_for_each_with(
            jobs,
            || Buffer::<T>::zeroed(old[2] + 1),
            |blended, (job, out)| {
                with_simd!(_ => for (out, row) in out.chunks_mut(width).zip(job * rows_per_job..) {
                    let Some((([front, back], of_back), ([top, bottom], of_bottom))) =
                        neighbours(0, row / height % depth).zip(neighbours(1, row % height))
                    else {
                        out.fill(T::zero());
                        continue;
                    };
                    let old_row = |x: usize, y: usize| &data[((row / height / depth * old[0] + x) * old[1] + y) * old[2]..][..old[2]];
                    let (a, b, c, d) = (old_row(front, top), old_row(front, bottom), old_row(back, top), old_row(back, bottom));
                    for (z, value) in blended[..old[2]].iter_mut().enumerate() {
                        *value = mix(mix(a[z], b[z], of_bottom), mix(c[z], d[z], of_bottom), of_back);
                    }
                    for (value, &([left, right], share)) in out.iter_mut().zip(&columns) {
                        *value = mix(blended[left], blended[right], share);
                    }
                });
                Ok(())
            },
        )?;
        Ok(out)
    }

    /// How far past the centre of a border voxel a place still has its value.
    fn reach(&self) -> f64 {
        if self.extends_border { f64::INFINITY } else { 0.5 + NOISE }
    }

    /// A tie goes to the later voxel, so that doubling the resolution doubles every run of labels.
    fn nearest<T: Element>(&self, data: &[T], old: [usize; 3]) -> Result<Buffer<T>> {
        let voxels: usize = old.iter().product();
        self.fill(
            data.len() / voxels,
            old,
            || [0; RUN],
            |offsets, [x, y, z], run, part| {
                with_simd!(_ => for i in 0..RUN {
                    let cell = |place: f64| (place + (0.5 + NOISE)).floor();
                    let offset = (cell(x[i]) * old[1] as f64 + cell(y[i])) * old[2] as f64 + cell(z[i]);
                    offsets[i] = whole_number(if x[i] < 0.0 { voxels as f64 } else { offset });
                });
                let values = &mut [T::default(); RUN][..run.len()];
                for (channel, data) in data.chunks(voxels).enumerate() {
                    values
                        .iter_mut()
                        .zip(&*offsets)
                        .for_each(|(value, &offset)| *value = data.get(offset).copied().unwrap_or_default());
                    part.write(channel, run.start, values);
                }
            },
        )
    }

    /// Has `write` fill each run of the new volume from its places.
    fn fill<T: Element, S>(
        &self,
        channels: usize,
        old: [usize; 3],
        make_scratch: impl Fn() -> S + Sync,
        write: impl Fn(&mut S, &Places, Range<usize>, &mut Part<T>) + Sync,
    ) -> Result<Buffer<T>> {
        let ([_, height, width], voxels) = (self.sides, self.sides.iter().product());
        let layout = Layout { samples: 1, channels, voxels, has_channels_last: false };
        let mut out = T::output_buffer(Shape::from([channels, voxels]).element_count()?)?;
        parallel::for_each(layout.parts(&mut out, JOB), |mut part| {
            let (mut scratch, mut places) = (make_scratch(), [[0.0; RUN]; 3]);
            for run in pieces(part.voxels.clone(), RUN) {
                with_simd!(_ => {
                    let mut done = 0;
                    while done < run.len() {
                        let (row, column) = ((run.start + done) / width, (run.start + done) % width);
                        let lanes = done..run.len().min(done + width - column);
                        done = lanes.end;
                        self.locate([row / height, row % height, column], lanes, &mut places);
                    }
                    self.confine(&mut places, old);
                });
                write(&mut scratch, &places, run, &mut part);
            }
        });
        Ok(out)
    }

    /// Fills some lanes with the places of a row's voxels from `first` on.
    #[inline(always)]
    fn locate(&self, first: [usize; 3], lanes: Range<usize>, places: &mut Places) {
        for (axis, (places, [by_x, by_y, by_z, offset])) in places.iter_mut().zip(self.affine).enumerate() {
            let (places, start) =
                (&mut places[lanes.clone()], offset + by_x * first[0] as f64 + by_y * first[1] as f64);
            for (place, column) in places.iter_mut().zip(first[2] as i32..i32::MAX) {
                *place = start + by_z * f64::from(column);
            }
            if let Some(displacement) = self.displacement {
                displacement.add_row(axis, first, places);
            }
        }
    }

    /// Takes places in the outer half of a border voxel to its centre, and marks those beyond.
    #[inline(always)]
    fn confine(&self, places: &mut Places, old: [usize; 3]) {
        let (lasts, reach) = (old.map(|side| (side - 1) as f64), self.reach());
        for i in 0..RUN {
            let mut is_inside = true;
            for (places, last) in places.iter_mut().zip(lasts) {
                let within = if places[i] > 0.0 { places[i] } else { 0.0 };
                let within = if within < last { within } else { last };
                is_inside &= (places[i] - within).abs() <= reach;
                places[i] = within;
            }
            places[0][i] = if is_inside { places[0][i] } else { -1.0 };
        }
    }
}
