//! The convolution and its transpose.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use tensor_core::cpu::parallel;
use tensor_core::cpu::simd::{Arithmetic, Vector};
use tensor_core::memory::{Buffer, Reservation};
use tensor_core::ndarray::{Axis, Slice};
use tensor_core::{Float, Result, with_arithmetic};

use super::grid::{Grid, Points, Strip, pixels};
use super::magnitudes::largest_weights;
use super::outliers::DynamicRange;
use super::sweep::Sweep;
use super::transforms::{Half, Outputs, POINTS, SIDE, SPAN, Weights, transform};
use crate::ops::spatial::conv::cpu::filter::{Filter, Part};
use crate::ops::spatial::conv::cpu::pass::{Pass, even_part, line, padded};
use crate::ops::spatial::conv::cpu::patch::Patch;
use crate::ops::spatial::conv::cpu::product::{self, Panel, Start, load, store};
use crate::ops::spatial::images::Images;

/// The depth is cut until there are this many jobs, but each cut transforms some planes twice.
const FEWEST_JOBS: usize = 16;
const FEWEST_PLANES: usize = 8;

/// Fills `result`, whose channels are last, and tells whether all of it is finite.
pub(in crate::ops::spatial::conv::cpu) fn convolve<T: Float>(
    pass: &Pass,
    source: Images<T>,
    filter: &Filter<T>,
    result: &mut [T],
) -> Result<bool> {
    let (inputs, channels) = (pass.inputs, pass.groups * pass.outputs);
    let (pitch, is_finite) = (padded::<T>(pass.panel_width::<T>()), AtomicBool::new(true));
    let point_len = pass.windows[1].kernel * inputs * pitch + line::<T>();
    // Transformed weights take four times the room, so they are made for one panel at a time.
    let mut transformed = Buffer::dirty(POINTS * point_len)?;
    let (mut jobs, _lists) = jobs(pass, result)?;
    for part @ Part { group, channel, weights, bias } in filter.parts() {
        let factors = largest_weights(weights, inputs)?;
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
                sweep.magnitudes.weigh_by(&factors);
                let mut rows = &mut rows[..];
                for plane in planes.clone() {
                    let runs = sweep.advance(source, plane);
                    let mut ahead = sweep.ahead(source);
                    if part.weights.columns == channels {
                        rows[..sweep.strips.iter().map(|strip| strip.height).sum()]
                            .iter()
                            .for_each(|row| ahead.add_row(row));
                    }
                    for (point, values) in transformed.chunks(point_len).enumerate() {
                        ahead.fetch();
                        let (out, patch) =
                            (&mut products.values[point * pitch..], &sweep.points.values[point * sweep.points.pitch..]);
                        let panel = Panel { values, pitch, columns: padded::<T>(weights.columns) };
                        product::multiply(out, &sweep.places, patch, &runs, panel, Start::Zero);
                    }
                    for index in 0..sweep.strips.len() {
                        let strip = sweep.strips[index];
                        let rows = rows.split_off_mut(..strip.height).expect("a job has the rows of its strips");
                        let range = channel..channel + weights.columns;
                        if !with_arithmetic!(simd => finish(simd, products, &strip, bias, rows, range, channels)) {
                            is_finite.store(false, Ordering::Relaxed);
                        }
                        let used = &mut products.values[strip.first * products.square_pitch..];
                        repair((pass, source, &part), sweep, (plane, strip), rows, used);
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
                for strip in grid.strips(grid.batch(batch)) {
                    let (first, len) = ((strip.sample * planes + plane) * height + strip.top, strip.width * channels);
                    let lines = &mut lines[first..first + strip.height];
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

/// Rewrites the squares of a strip that the transforms have rounded too much. `scratch` holds one square of the result.
fn repair<T: Float>(
    (pass, source, part): (&Pass, Images<T>, &Part<T>),
    sweep: &mut Sweep<T>,
    (plane, strip): (usize, Strip),
    rows: &mut [&mut [T]],
    scratch: &mut [T],
) {
    let (channels, columns) = (pass.groups * pass.outputs, part.weights.columns);
    for (square, extent @ [height, width]) in strip.squares() {
        let range = sweep.range(square);
        if range.is_even() {
            continue;
        }
        let offset = (square - strip.first) * SIDE;
        let mut write = |[y, x]: [usize; 2], values: &[T]| {
            rows[y][(offset + x) * channels + part.channel..][..columns].copy_from_slice(&values[..columns]);
        };
        // A window of zeros, as in a scan's background, needs no sum: its result is the bias.
        let windows = sweep.windows(square);
        let is_zero = |&[y, x]: &[usize; 2]| windows[y][x] == T::zero();
        let is_even = |[y, x]: [usize; 2]| DynamicRange { floor: windows[y][x], ..range }.is_even();
        if pixels(extent).all(|pixel| is_zero(&pixel) || is_even(pixel)) {
            pixels(extent).filter(is_zero).for_each(|pixel| write(pixel, part.bias));
            continue;
        }
        let (sample, top, left) = (strip.sample, strip.top, strip.left + offset);
        let tile = [sample..sample + 1, plane..plane + 1, top..top + height, left..left + width];
        let patch = Patch::new(pass, &tile, sweep.points.pitch);
        patch.fill(source, &mut sweep.patch);
        for (places, runs) in patch.phases(pass.inputs, columns) {
            product::multiply(scratch, &places, &sweep.patch, &runs, part.weights, Start::Bias(part.bias));
        }
        pixels(extent).zip(scratch.chunks(columns)).for_each(|(pixel, values)| write(pixel, values));
    }
}
