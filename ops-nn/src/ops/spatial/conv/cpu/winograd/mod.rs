//! Winograd's method for kernels of 3 × 3, which takes a quarter of the multiplications.
//!
//! Each plane of the result is cut into squares of 4 × 4 pixels. A square's 6 × 6 inputs and the weights are
//! [transformed](transforms) into values at 36 points, where the convolution is one matrix product over the channels
//! for each point. The depth of a volume is not transformed: its taps lengthen those products.
//!
//! A transform mixes all pixels of a square, and would carry a NaN to windows that do not hold it. So both functions
//! tell whether their result is finite, and if not, the direct method starts again.

mod grid;
mod transforms;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use tensor_core::cpu::parallel;
use tensor_core::cpu::simd::{Arithmetic, Vector};
use tensor_core::memory::{Buffer, Reservation};
use tensor_core::ndarray::{Axis, Slice};
use tensor_core::{Float, Result, with_arithmetic};

use super::filter::{Filter, Part};
use super::partials::{Block, block_inputs, sum_blocks};
use super::product::{self, Panel, Place, Run, Start, load, store};
use super::{Pass, are_finite, even_part, line, padded};
use crate::ops::spatial::images::Images;
use crate::ops::spatial::window::Window;
use grid::{Grid, Points, Strip};
use transforms::{Cotangents, Half, Inputs, Outputs, WeightGradients, Weights, transform};

/// The side of a square of the result, and of the source that it reads.
const SIDE: usize = 4;
const SPAN: usize = 6;
const POINTS: usize = SPAN * SPAN;

/// With fewer inputs, the transforms cost about what they save.
const FEWEST_INPUTS: usize = 8;
/// What a transform of one vector costs, in multiply-adds of vectors, with its copies.
const TRANSFORM_COST: f64 = 250.0;
/// The depth is cut until there are this many jobs, but each cut transforms some planes twice.
const FEWEST_JOBS: usize = 16;
const FEWEST_PLANES: usize = 8;

/// Whether the method can compute this pass, and is clearly faster than the direct one.
pub(super) fn pays<T: Float>(pass: &Pass) -> bool {
    let [_, depth, height, width] = pass.windows;
    let is_dense = |window: Window| window.stride == 1 && window.dilation == 1;
    let fits = [depth, height, width].into_iter().all(is_dense)
        && depth.kernel <= 3
        && [height.kernel, width.kernel] == [3, 3];
    let (grid, width) = (Grid::new(pass), pass.panel_width::<T>());
    let [squares, pixels, input_vectors, output_vectors, rows] = [
        grid.squares.next_multiple_of(product::MOST_ROWS) * grid.planes,
        pass.result_lengths().iter().product(),
        pass.inputs.div_ceil(line::<T>()),
        width.div_ceil(line::<T>()),
        depth.kernel * pass.inputs,
    ]
    .map(|count| count as f64);
    let transforms = squares * (input_vectors + output_vectors) + rows * output_vectors;
    let cost = squares * POINTS as f64 * rows * output_vectors + TRANSFORM_COST * transforms;
    fits && pass.inputs >= FEWEST_INPUTS && cost < 0.8 * pixels * 9.0 * rows * output_vectors
}

/// The transformed planes of a source, as one batch of squares moves through the depth.
struct Sweep<T: Float> {
    grid: Grid,
    depth_taps: usize,
    points: Points<T>,
    patch: Buffer<T>,
    strips: Vec<Strip>,
    /// Each square's start in `points`, and in the points that it is multiplied with or into.
    places: Vec<Place>,
    /// The first plane that has not been transformed yet.
    next: usize,
}

impl<T: Float> Sweep<T> {
    fn new(pass: &Pass, inputs: usize) -> Result<Self> {
        let depth_taps = pass.windows[1].kernel;
        let (points, patch) = (Points::new(depth_taps, inputs)?, Points::patch(inputs)?);
        Ok(Self { grid: Grid::new(pass), depth_taps, points, patch, strips: Vec::new(), places: Vec::new(), next: 0 })
    }

    fn begin(&mut self, batch: usize, partner: &Points<T>) {
        let place = |square| Place { input: square * self.points.square_pitch, output: square * partner.square_pitch };
        self.places = (0..self.grid.batch(batch).len()).map(place).collect();
        (self.strips, self.next) = (self.grid.strips(self.grid.batch(batch)).collect(), 0);
    }

    /// Transforms what a plane of the result reads, and gives a run for each of its taps that meets the source.
    fn advance(&mut self, source: Images<T>, plane: usize) -> Vec<Run> {
        let ([front, corner @ ..], (_, planes, _, _, channels)) = (self.grid.origin, source.dim());
        let mut runs = Vec::with_capacity(self.depth_taps);
        for tap in 0..self.depth_taps {
            let Some(plane) = (plane + tap).checked_add_signed(front).filter(|&plane| plane < planes) else {
                continue;
            };
            if plane >= self.next {
                self.points.fill::<Inputs, SPAN>(source, plane, &self.strips, corner, &mut self.patch);
                self.next = plane + 1;
            }
            runs.push(Run { input: self.points.start(plane), row: tap * channels, len: channels });
        }
        runs
    }
}

/// Fills `result`, whose channels are last, and tells whether all of it is finite.
pub(super) fn convolve<T: Float>(pass: &Pass, source: Images<T>, filter: &Filter<T>, result: &mut [T]) -> Result<bool> {
    let (inputs, channels) = (pass.inputs, pass.groups * pass.outputs);
    let (pitch, is_finite) = (padded::<T>(pass.panel_width::<T>()), AtomicBool::new(true));
    let point_len = pass.windows[1].kernel * inputs * pitch + line::<T>();
    // Transformed weights take four times the room, so they are made for one panel at a time.
    let mut transformed = Buffer::dirty(POINTS * point_len)?;
    let (mut jobs, _lists) = jobs(pass, result)?;
    for Part { group, channel, weights, bias } in filter.parts() {
        let tap_len = inputs * pitch;
        for (tap, from) in weights.values.chunks(9 * tap_len).enumerate() {
            let to = (&mut transformed[tap * tap_len..], [pitch, SPAN * point_len, point_len]);
            transform::<Weights, T, 3, SPAN>((from, [pitch, 3 * tap_len, tap_len]), to, inputs, pitch);
        }
        let source = source.slice_axis(Axis(4), Slice::from(group * inputs..(group + 1) * inputs));
        let make_scratch = || Ok((Sweep::new(pass, inputs)?, Points::new(1, pitch)?));
        parallel::try_for_each_with(
            jobs.iter_mut(),
            make_scratch,
            |(sweep, products), Job { batch, planes, rows }| {
                sweep.begin(*batch, products);
                let mut rows = &mut rows[..];
                for plane in planes.clone() {
                    let runs = sweep.advance(source, plane);
                    for (point, values) in transformed.chunks(point_len).enumerate() {
                        let (out, patch) =
                            (&mut products.values[point * pitch..], &sweep.points.values[point * sweep.points.pitch..]);
                        let panel = Panel { values, pitch, columns: padded::<T>(weights.columns) };
                        product::multiply(out, &sweep.places, patch, &runs, panel, Start::Zero);
                    }
                    for strip in &sweep.strips {
                        let height = SIDE.min(pass.result_lengths()[2] - strip.top);
                        let rows = rows.split_off_mut(..height).expect("a job has the rows of its strips");
                        let range = channel..channel + weights.columns;
                        if !with_arithmetic!(simd => finish(simd, products, strip, bias, rows, range, channels)) {
                            is_finite.store(false, Ordering::Relaxed);
                        }
                    }
                }
                Ok(())
            },
        )?;
    }
    Ok(is_finite.into_inner())
}

/// A batch of squares in some planes.
struct Job<'a, T> {
    batch: usize,
    planes: Range<usize>,
    /// Its part of the result: each row of each strip of each plane.
    rows: Vec<&'a mut [T]>,
}

/// Deals out the rows of `result`. The reservation covers their lists.
fn jobs<'a, T>(pass: &Pass, result: &'a mut [T]) -> Result<(Vec<Job<'a, T>>, Reservation)> {
    let (grid, [samples, planes, height, width], channels) =
        (Grid::new(pass), pass.result_lengths(), pass.groups * pass.outputs);
    let depth = even_part(planes, planes.div_ceil(FEWEST_JOBS.div_ceil(grid.batches())).max(FEWEST_PLANES));
    let most_rows = planes * (samples * height + SIDE * grid.batches());
    // A growing list may have twice the room that it needs, and `lines` is a third.
    let reservation = Reservation::new(3 * most_rows * size_of::<&[T]>())?;
    let mut lines: Vec<&mut [T]> = result.chunks_mut(width * channels).collect();
    let mut jobs = Vec::new();
    for front in (0..planes).step_by(depth) {
        for batch in 0..grid.batches() {
            let (own, mut rows) = (front..planes.min(front + depth), Vec::new());
            for plane in own.clone() {
                for Strip { sample, top, left, count, .. } in grid.strips(grid.batch(batch)) {
                    let (first, len) =
                        ((sample * planes + plane) * height, (count * SIDE).min(width - left) * channels);
                    let lines = &mut lines[first + top..first + height.min(top + SIDE)];
                    rows.extend(
                        lines.iter_mut().map(|line| line.split_off_mut(..len).expect("strips come from left to right")),
                    );
                }
            }
            jobs.push(Job { batch, planes: own, rows });
        }
    }
    Ok((jobs, reservation))
}

/// Turns a strip's products into `range` of the channels of its rows, and tells whether they are finite.
#[inline(always)]
fn finish<S: Arithmetic, T: Float>(
    simd: S,
    products: &Points<T>,
    strip: &Strip,
    bias: &[T],
    rows: &mut [&mut [T]],
    range: Range<usize>,
    channels: usize,
) -> bool {
    let (lanes, pitch) = (S::Vector::<T>::LEN, products.pitch);
    let (mut total, mut half) = (S::Vector::<T>::splat(simd, T::zero()), Half::new(simd));
    for square in 0..strip.count {
        let values = &products.values[(strip.first + square) * products.square_pitch..];
        // The last vector overlaps its neighbour, so that it too is stored whole.
        let width = lanes.min(range.len());
        for left in (0..range.len()).step_by(lanes).map(|left| left.min(range.len() - width)) {
            let [bias] = load(simd, &bias[left..]);
            half.load::<Outputs>(&values[left..], [SPAN * pitch, pitch]);
            for (y, row) in rows.iter_mut().enumerate() {
                let pixels = half.row::<Outputs>(y);
                total += (pixels[0] + pixels[1]) + (pixels[2] + pixels[3]);
                for (x, &pixel) in pixels.iter().enumerate() {
                    let start = (square * SIDE + x) * channels + range.start + left;
                    if let Some(out) = row.get_mut(start..start + width) {
                        store(simd, pixel + bias, out, false);
                    }
                }
            }
        }
    }
    total.as_slice().iter().all(|sum| sum.is_finite())
}

/// Fills `gradient`, which has the weight's layout, and tells whether all of it is finite.
pub(super) fn weight_gradient<'a, T: Float>(
    pass: &Pass,
    source: Images<'a, T>,
    cotangent: Images<'a, T>,
    gradient: &mut [T],
) -> Result<bool> {
    let (grid, most_inputs, pitch) = (Grid::new(pass), block_inputs(pass), padded::<T>(pass.panel_width::<T>()));
    let point_len = pass.windows[1].kernel * most_inputs * pitch + line::<T>();
    let make_scratch = || {
        Ok((
            Sweep::new(pass, most_inputs)?,
            Points::new(1, pitch)?,
            Points::patch(pitch)?,
            Buffer::dirty(POINTS * point_len)?,
        ))
    };
    let work = |(sweep, cotangents, patch, sums): &mut (Sweep<T>, Points<T>, Buffer<T>, Buffer<T>), block: Block<T>| {
        let (inputs, columns) = (block.source.dim().4, block.cotangent.dim().4);
        sums.fill(T::zero());
        for piece in block.pieces.clone() {
            let (batch, plane) = (piece / grid.planes, piece % grid.planes);
            if plane == 0 || piece == block.pieces.start {
                sweep.begin(batch, cotangents);
            }
            let runs = sweep.advance(block.source, plane);
            cotangents.fill::<Cotangents, SIDE>(block.cotangent, plane, &sweep.strips, [0, 0], patch);
            for (point, sums) in sums.chunks_mut(point_len).enumerate() {
                let panel = Panel { values: &cotangents.values[point * pitch..], pitch, columns };
                product::correlate(
                    sums,
                    &sweep.places,
                    &sweep.points.values[point * sweep.points.pitch..],
                    &runs,
                    panel,
                );
            }
        }
        let tap_len = inputs * pitch;
        for (tap, to) in block.sums.chunks_mut(9 * tap_len).take(sweep.depth_taps).enumerate() {
            let from = (&sums[tap * tap_len..], [pitch, SPAN * point_len, point_len]);
            transform::<WeightGradients, T, SPAN, 3>(from, (to, [pitch, 3 * tap_len, tap_len]), inputs, columns);
        }
    };
    sum_blocks(pass, [source, cotangent], grid.batches() * grid.planes, gradient, make_scratch, work)?;
    Ok(are_finite(gradient))
}
