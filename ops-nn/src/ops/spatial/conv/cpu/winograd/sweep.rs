//! Moving a batch of squares through the depth of a source.

use std::ops::Range;

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::ahead::Ahead;
use super::grid::{Grid, Points, Strip};
use super::magnitudes::{Magnitudes, Windows};
use super::outliers::DynamicRange;
use super::transforms::{Inputs, SPAN};
use crate::ops::spatial::conv::cpu::pass::Pass;
use crate::ops::spatial::conv::cpu::product::{Place, Run};
use crate::ops::spatial::images::Images;

/// The transformed planes of a source, as one batch of squares moves through the depth.
pub(super) struct Sweep<T: Float> {
    grid: Grid,
    pub depth_taps: usize,
    pub points: Points<T>,
    pub magnitudes: Magnitudes<T>,
    /// Scratch, which is free between two calls of [`Sweep::advance`].
    pub patch: Buffer<T>,
    pub strips: Vec<Strip>,
    /// Each square's start in `points`, and in the points that it is multiplied with or into.
    pub places: Vec<Place>,
    /// The planes of the source that the current plane of the result reads. No later one has been transformed.
    planes: Range<usize>,
}

impl<T: Float> Sweep<T> {
    pub(super) fn new(pass: &Pass, inputs: usize) -> Result<Self> {
        let depth_taps = pass.windows[1].kernel;
        Ok(Self {
            grid: Grid::new(pass),
            depth_taps,
            points: Points::new(depth_taps, inputs)?,
            magnitudes: Magnitudes::new(inputs)?,
            patch: Points::patch(inputs)?,
            strips: Vec::new(),
            places: Vec::new(),
            planes: 0..0,
        })
    }

    pub(super) fn begin(&mut self, batch: usize, partner: &Points<T>) {
        let place = |square| Place { input: square * self.points.square_pitch, output: square * partner.square_pitch };
        self.places = (0..self.grid.batch(batch).len()).map(place).collect();
        (self.strips, self.planes) = (self.grid.strips(self.grid.batch(batch)).collect(), 0..0);
    }

    /// Transforms what a plane of the result reads, and gives a run for each of its taps that meets the source.
    pub(super) fn advance(&mut self, source: Images<T>, plane: usize) -> Vec<Run> {
        let ([front, corner @ ..], (_, depth, _, _, channels)) = (self.grid.origin, source.dim());
        let first = plane as isize + front;
        let [start, end] =
            [first, first + self.depth_taps as isize].map(|plane| plane.clamp(0, depth as isize) as usize);
        for plane in start.max(self.planes.end)..end {
            let measure = |strip: &Strip, patch: &[T]| self.magnitudes.measure_source(plane, strip, patch);
            self.points.fill::<Inputs, SPAN>(source, plane, &self.strips, corner, &mut self.patch, measure);
        }
        self.planes = start..end;
        let tap = |plane: usize| (plane as isize - first) as usize;
        (start..end)
            .map(|plane| Run { input: self.points.start(plane), row: tap(plane) * channels, len: channels })
            .collect()
    }

    /// The rows that the next call of [`Sweep::advance`] will read.
    pub(super) fn ahead<'a>(&self, source: Images<'a, T>) -> Ahead<'a, T> {
        let ([_, corner @ ..], mut ahead) = (self.grid.origin, Ahead::new());
        ahead.add(source, self.planes.end, &self.strips, corner, SPAN);
        ahead
    }

    /// The range of what a square of the current plane reads.
    #[inline(always)]
    pub(super) fn range(&self, square: usize) -> DynamicRange<T> {
        self.magnitudes.range(self.planes.clone(), square)
    }

    /// The windows of a square of the current plane.
    pub(super) fn windows(&self, square: usize) -> Windows<T> {
        self.magnitudes.windows(self.planes.clone(), square)
    }
}
