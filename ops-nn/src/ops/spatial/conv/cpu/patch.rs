//! The part of the source that one tile reads, and where each pixel and tap finds its values there.

use std::ops::Range;

use tensor_core::ndarray::{ArrayView2, Axis, Slice};
use tensor_core::{Float, with_simd};

use super::pass::{AXES, Pass};
use super::product::{Place, Run};
use super::tiles::Tile;
use crate::ops::spatial::images::{Images, copy_pixels, row};
use crate::ops::spatial::window::Window;

/// Evenly spaced cells along one axis of the source. Those outside it are zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub first: isize,
    pub step: usize,
    pub count: usize,
}

impl Stretch {
    fn cell(&self, index: usize) -> isize {
        self.first + (index * self.step) as isize
    }

    /// The indices of the cells that lie in a source of this length.
    fn inside(&self, length: usize) -> Range<usize> {
        let below = |end: isize| ((end - self.first).max(0) as usize).div_ceil(self.step).min(self.count);
        below(0)..below(length as isize)
    }

    /// Copies these pixels of a row into `out`, `pitch` apart.
    pub(super) fn copy<T: Float>(&self, row: ArrayView2<T>, out: &mut [T], pitch: usize) {
        let inside = self.inside(row.nrows());
        // Even an empty fill calls `memset`, which is slow to do nothing.
        for outside in [0..inside.start, inside.end..self.count].into_iter().filter(|cells| !cells.is_empty()) {
            out[outside.start * pitch..outside.end * pitch].fill(T::zero());
        }
        if !inside.is_empty() {
            let cells = Slice::new(self.cell(inside.start), Some(self.cell(inside.end - 1) + 1), self.step as isize);
            let (pixels, out) = (row.slice_axis(Axis(0), cells), &mut out[inside.start * pitch..]);
            with_simd!(simd => copy_pixels(simd, pixels, out, pitch));
        }
    }
}

/// Along one axis, the results that have the same taps.
///
/// A plain convolution has one phase. In a transposed one only every stride-th tap meets the source, so results
/// that are a stride apart form a phase, and no zero between them is ever multiplied.
#[derive(Debug)]
struct Phase {
    /// The first result, counted from the tile's.
    first: usize,
    count: usize,
    /// The index of each tap in the filter, and the cell that it reads for the first result.
    taps: Vec<(usize, isize)>,
}

/// What a tile reads along one axis.
#[derive(Debug)]
struct Reach {
    /// The cells of the patch, one stretch after another.
    stretches: Vec<Stretch>,
    phases: Vec<Phase>,
    /// From one result of a phase to the next, in the patch and in the tile.
    steps: Place,
}

impl Reach {
    fn new(window: &Window, is_transposed: bool, results: Range<usize>) -> Self {
        let Window { kernel, stride, .. } = *window;
        let (length, source_step, result_step) =
            if is_transposed { (window.output, 1, stride) } else { (window.input, stride, 1) };
        // A transposed filter is mirrored, so that in both directions later taps read later cells.
        let cell = |result: usize, tap: usize| {
            if is_transposed {
                let distance = result as isize - window.source(0, kernel - 1 - tap);
                (distance % stride as isize == 0).then(|| distance / stride as isize)
            } else {
                Some(window.source(result, tap))
            }
        };
        let (mut phases, mut stretches) = (Vec::new(), Vec::new());
        for first in 0..result_step.min(results.len()) {
            let (count, mut taps) = ((results.len() - first).div_ceil(result_step), Vec::new());
            for (tap, cell) in (0..kernel).filter_map(|tap| Some((tap, cell(results.start + first, tap)?))) {
                let stretch = Stretch { first: cell, step: source_step, count };
                if !stretch.inside(length).is_empty() {
                    stretches.push(stretch);
                    taps.push((tap, cell));
                }
            }
            phases.push(Phase { first, count, taps });
        }

        // Taps share one stretch, unless a wide stride or dilation makes it longer than a stretch for each.
        let start = stretches.iter().map(|stretch| stretch.first).min().unwrap_or(0);
        let end = stretches.iter().map(|stretch| stretch.cell(stretch.count - 1) + 1).max().unwrap_or(0);
        let shared = Stretch { first: start, step: 1, count: (end - start) as usize };
        let is_shared = shared.count <= stretches.iter().map(|stretch| stretch.count).sum();
        let mut next = 0;
        for Phase { count, taps, .. } in &mut phases {
            for (_, cell) in taps {
                *cell = if is_shared { *cell - start } else { next };
                next += *count as isize;
            }
        }
        let steps = Place { input: if is_shared { source_step } else { 1 }, output: result_step };
        Self { stretches: if is_shared { vec![shared] } else { stretches }, phases, steps }
    }

    fn len(&self) -> usize {
        self.stretches.iter().map(|stretch| stretch.count).sum()
    }

    /// Each cell's place in a source of this length, or `None` in the padding.
    fn cells(&self, length: usize) -> impl Iterator<Item = Option<usize>> {
        let cells = self.stretches.iter().flat_map(|stretch| (0..stretch.count).map(|index| stretch.cell(index)));
        cells.map(move |cell| usize::try_from(cell).ok().filter(|&cell| cell < length))
    }
}

/// The layout of a tile's patch.
#[derive(Debug)]
pub(super) struct Patch {
    reaches: [Reach; AXES],
    kernel: [usize; AXES],
    extent: [usize; AXES],
    /// From one pixel of the patch to the next.
    pitch: usize,
}

impl Patch {
    pub(super) fn new(pass: &Pass, tile: &Tile, pitch: usize) -> Self {
        let reach = |axis: usize| Reach::new(&pass.windows[axis], pass.is_transposed, tile[axis].clone());
        let (kernel, extent) = (pass.windows.map(|window| window.kernel), tile.each_ref().map(Range::len));
        Self { reaches: std::array::from_fn(reach), kernel, extent, pitch }
    }

    /// Copies the patch from `source` to the start of `out`.
    pub(super) fn fill<T: Float>(&self, source: Images<T>, mut out: &mut [T]) {
        let ([samples, planes, rows, columns], lengths) = (&self.reaches, source.shape());
        for sample in samples.cells(lengths[0]) {
            for plane in planes.cells(lengths[1]) {
                for height in rows.cells(lengths[2]) {
                    let row = sample.zip(plane).zip(height).map(|((n, d), h)| row(source, [n, d, h]));
                    for stretch in &columns.stretches {
                        let part = out.split_off_mut(..stretch.count * self.pitch).expect("the patch is bounded");
                        match row {
                            Some(row) => stretch.copy(row, part, self.pitch),
                            None => part.fill(T::zero()),
                        }
                    }
                }
            }
        }
    }

    /// For each combination of the axes' phases, its pixels and its taps. The pixels of the result are `result_pitch`
    /// apart, and each tap is a run over `channels`.
    pub(super) fn phases(&self, channels: usize, result_pitch: usize) -> impl Iterator<Item = (Vec<Place>, Vec<Run>)> {
        let count = self.reaches.iter().map(|reach| reach.phases.len()).product();
        (0..count).map(move |mut index: usize| {
            let (mut places, mut taps) = (vec![Place::default()], vec![Run { input: 0, row: 0, len: channels }]);
            let (mut input_stride, mut output_stride, mut row_stride) = (self.pitch, result_pitch, channels);
            for (axis, Reach { phases, steps, .. }) in self.reaches.iter().enumerate().rev() {
                let phase = &phases[index % phases.len()];
                index /= phases.len();
                repeat(&mut places, 0..phase.count, |place, result| Place {
                    input: place.input + result * steps.input * input_stride,
                    output: place.output + (phase.first + result * steps.output) * output_stride,
                });
                repeat(&mut taps, phase.taps.iter(), |run, &(tap, cell)| Run {
                    input: run.input + cell as usize * input_stride,
                    row: run.row + tap * row_stride,
                    ..run
                });
                input_stride *= self.reaches[axis].len();
                output_stride *= self.extent[axis];
                row_stride *= self.kernel[axis];
            }
            // Pixels that read nothing may have no place in the patch.
            if taps.is_empty() {
                places.iter_mut().for_each(|place| place.input = 0);
            }
            (places, taps)
        })
    }
}

/// Replaces `items` by a copy of them for each of `outer`, shifted by it.
fn repeat<T: Copy, U: Copy>(items: &mut Vec<T>, outer: impl ExactSizeIterator<Item = U>, shift: impl Fn(T, U) -> T) {
    let len = items.len();
    if outer.len() != 1 {
        *items = items.repeat(outer.len());
    }
    for (copy, by) in items.chunks_mut(len.max(1)).zip(outer) {
        copy.iter_mut().for_each(|item| *item = shift(*item, by));
    }
}
