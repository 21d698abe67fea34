//! How well predicted labels match the true ones, in millimetres and as MONAI defines it.

mod distance;

use std::collections::BTreeMap;
use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Context, Result, Tensor, ensure, located, with_simd};

use crate::Labels;
use crate::volume::reframe::include;
use crate::volume::with_labels;
use distance::distances;

/// The scores of one label.
///
/// A label's *surface* is its voxels that have another label or the volume's end beyond a face. An axis of one voxel does not count, so
/// a slice has the scores of an image. Distances are between the centres of voxels, and take the grid's axes as perpendicular.
///
/// If only one side has the label, both Dice scores are 0 and all distances infinite. If neither has, all are NaN.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Score {
    /// The label.
    pub label: u32,
    /// Its voxels in the prediction.
    pub predicted_voxels: usize,
    /// Its voxels in the truth.
    pub true_voxels: usize,
    /// Those in both.
    pub shared_voxels: usize,
    /// From each voxel of the predicted surface to the true one and the other way round, in ascending order.
    distances: [Tensor; 2],
}

/// The score of each label but 0 that the prediction or the truth has, in ascending order. The two must lie on one grid.
#[located]
pub fn scores(prediction: &Labels, truth: &Labels) -> Result<Vec<Score>> {
    let all = bounds([prediction, truth]).context("scores")?;
    all.into_iter()
        .map(|(label, bounds)| Score::new([prediction, truth], label, bounds))
        .collect::<Result<_>>()
        .context("scores")
}

/// The score of one label, which need not occur. It must not be the background.
#[located]
pub fn score(prediction: &Labels, truth: &Labels, label: u32) -> Result<Score> {
    ensure!(label != 0, Argument, "score: the label must not be the background's, got 0");
    bounds([prediction, truth])
        .and_then(|mut all| Score::new([prediction, truth], label, all.remove(&label).flatten()))
        .context("score")
}

type Bounds = [Range<usize>; 3];

/// The box around each label in both.
fn bounds(both: [&Labels; 2]) -> Result<BTreeMap<u32, Option<Bounds>>> {
    both[0].grid().ensure_matches(both[1].grid(), "the prediction and the truth")?;
    let mut all = BTreeMap::new();
    both.iter().try_for_each(|labels| {
        labels.for_each_run(|label, row, columns| include(all.entry(label).or_default(), row, columns))
    })?;
    Ok(all)
}

#[located]
impl Score {
    fn new(both: [&Labels; 2], label: u32, bounds: Option<Bounds>) -> Result<Self> {
        let (grid, bounds) = (both[1].grid(), bounds.unwrap_or([0..1, 0..1, 0..1]));
        let sides = bounds.clone().map(|range| range.len());
        let mask = |labels: &Labels| with_labels!(labels, voxels => mask_of(voxels, grid.sides(), label, &bounds));
        let masks = [mask(both[0])?, mask(both[1])?];
        let count = |[a, b]: [usize; 2]| masks[a].iter().zip(masks[b].iter()).map(|(&a, &b)| usize::from(a & b)).sum();
        let [predicted_voxels, true_voxels, shared_voxels] = [[0, 0], [1, 1], [0, 1]].map(count);
        let [predicted, real] = masks.map(|mask| surface_of(&mask, sides, grid.sides().map(|side| side > 1)));
        let (predicted, real) = (predicted?, real?);
        let between = |from: &[bool], to: &[bool]| {
            let mut distances = distances(to, Some(from), sides, grid.spacing())?;
            let count = distances.len();
            distances.sort_unstable_by_key(|distance| distance.to_bits());
            Tensor::from_buffer(distances, [count])
        };
        Ok(Self {
            label,
            predicted_voxels,
            true_voxels,
            shared_voxels,
            distances: [between(&predicted, &real)?, between(&real, &predicted)?],
        })
    }

    /// Twice the shared voxels, over the sum of the predicted and the true ones.
    pub fn dice(&self) -> f64 {
        2.0 * self.shared_voxels as f64 / (self.predicted_voxels + self.true_voxels) as f64
    }

    /// The greatest distance from a voxel of either surface to the other surface.
    pub fn hausdorff(&self) -> f64 {
        self.greater_percentile(100.0)
    }

    /// [`Score::hausdorff_percentile`] at 95, which a few stray voxels do not change.
    pub fn hausdorff_95(&self) -> f64 {
        self.greater_percentile(95.0)
    }

    /// The greater of the two directions' percentiles. Some tools pool the directions first, which gives less.
    pub fn hausdorff_percentile(&self, percent: f64) -> Result<f64> {
        ensure!((0.0..=100.0).contains(&percent), Argument, "a percentile must be from 0 to 100, got {percent}");
        Ok(self.greater_percentile(percent))
    }

    /// The mean distance from the voxels of both surfaces to the other surface: MONAI's `symmetric=True`.
    pub fn mean_surface_distance(&self) -> f64 {
        mean(&self.directions())
    }

    /// The same from the predicted surface alone, which is MONAI's default.
    pub fn directed_mean_surface_distance(&self) -> f64 {
        mean(&self.directions()[..if self.predicted_voxels == 0 { 2 } else { 1 }])
    }

    /// The share of both surfaces' voxels that are within `tolerance` of the other surface.
    pub fn surface_dice(&self, tolerance: f64) -> Result<f64> {
        ensure!(
            (0.0..f64::INFINITY).contains(&tolerance),
            Argument,
            "the tolerance must be finite and not negative, got {tolerance}"
        );
        let [there, back] = self.directions();
        let near =
            |distances: &[f32]| distances.partition_point(|&distance| distance <= (tolerance as f32).min(f32::MAX));
        Ok((near(there) + near(back)) as f64 / (there.len() + back.len()) as f64)
    }

    fn directions(&self) -> [&[f32]; 2] {
        self.distances.each_ref().map(|distances| distances.as_slice().expect("they are contiguous f32 on the CPU"))
    }

    fn greater_percentile(&self, percent: f64) -> f64 {
        let percentile = |sorted: &[f32]| {
            let place = percent / 100.0 * sorted.len().checked_sub(1)? as f64;
            let [low, high] = [place.floor(), place.ceil()].map(|rank| f64::from(sorted[rank as usize]));
            Some(if low == high { low } else { low + (high - low) * place.fract() })
        };
        self.directions().into_iter().filter_map(percentile).fold(f64::NAN, f64::max)
    }
}

fn mean(directions: &[&[f32]]) -> f64 {
    let distances = || directions.iter().copied().flatten();
    distances().map(|&distance| f64::from(distance)).sum::<f64>() / distances().count() as f64
}

/// Where a box of the voxels has `label`.
fn mask_of<L: Copy + Into<u32> + Sync>(
    voxels: &[L],
    [_, height, width]: [usize; 3],
    label: u32,
    [planes, rows, columns]: &Bounds,
) -> Result<Buffer<bool>> {
    let mut mask = Buffer::zeroed(planes.len() * rows.len() * columns.len())?;
    parallel::for_each(mask.chunks_mut(rows.len() * columns.len()).zip(planes.clone()), |(mask, plane)| {
        with_simd!(_ => for (mask, row) in mask.chunks_mut(columns.len()).zip(rows.clone()) {
            for (is_own, &voxel) in mask.iter_mut().zip(&voxels[(plane * height + row) * width + columns.start..]) {
                *is_own = voxel.into() == label;
            }
        });
    });
    Ok(mask)
}

/// The voxels of a mask that lack a neighbour along one of the axes that count.
fn surface_of(mask: &[bool], sides @ [_, height, width]: [usize; 3], counts: [bool; 3]) -> Result<Buffer<bool>> {
    let (mut surface, strides) = (Buffer::zeroed(mask.len())?, [height * width, width]);
    parallel::for_each(surface.chunks_mut(height * width).enumerate(), |(plane, surface)| {
        with_simd!(_ => for (row, surface) in surface.chunks_mut(width).enumerate() {
            let start = (plane * height + row) * width;
            let (own, place) = (&mask[start..][..width], [plane, row]);
            surface.copy_from_slice(own);
            let is_inner = (0..2).all(|axis| !counts[axis] || (1..sides[axis] - 1).contains(&place[axis]));
            let ends = usize::from(counts[2]);
            if is_inner && width > 2 * ends && counts.contains(&true) {
                let [a, b] = [0, 1].map(|axis| strides[axis] * usize::from(counts[axis]));
                let (first, inner) = (start + ends, &mut surface[ends..width - ends]);
                let [p, q, r, s, t, u] = [first - a, first + a, first - b, first + b, first - ends, first + ends].map(|first| &mask[first..][..inner.len()]);
                for i in 0..inner.len() {
                    inner[i] &= !(p[i] & q[i] & r[i] & s[i] & t[i] & u[i]);
                }
            }
        });
    });
    Ok(surface)
}
