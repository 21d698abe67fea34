//! The reduction kernel.
//!
//! Work is cut up by the shape alone and partial totals are combined in order, so a result does not depend on the
//! number of threads. Nor does it depend on the instruction set, since the number of lanes is fixed.

use std::ops::Range;

use super::halves::Source;
use super::parallel::{self, GRAIN};
use super::walk::{BLOCK, Walk};
use crate::memory::Buffer;
use crate::{Element, Number, Reduction, Result, Tensor, with_simd};

/// Independent running totals along a line, enough to fill the widest vectors' pipelines.
const LANES: usize = 32;

/// Bounds the scratch for partial totals.
const MOST_PARTIALS: usize = 1 << 15;

/// For each output, `finish` of the total of `lift(x)` under `combine`, which must be associative and commutative.
pub(crate) fn fold<T: Element, A: Number, U: Element>(
    x: &Tensor,
    reduction: &Reduction,
    identity: A,
    lift: impl Fn(T) -> A + Sync,
    combine: impl Fn(A, A) -> A + Sync,
    finish: impl Fn(A) -> U + Sync,
) -> Result<Tensor> {
    let (layout, shape) = (x.layout(), reduction.output_shape());
    let reduced_axes = layout.memory_order().into_iter().filter(|&axis| reduction.contains(axis));
    let folder = Folder {
        data: x.source()?,
        kept: Walk::new(reduction.other_axes().map(|axis| layout.axis(axis)), layout.offset),
        reduced: Walk::new(reduced_axes.map(|axis| layout.axis(axis)), 0),
        count: reduction.count(),
        outputs: shape.element_count()?,
        identity,
        combine: &combine,
        along: &|values| with_simd!(_ => fold_line(values, identity, &lift, &combine)),
        across: &|totals, values| {
            with_simd!(_ => for (total, &value) in totals.iter_mut().zip(values) {
                *total = combine(*total, lift(value));
            })
        },
    };
    let mut out = U::output_buffer(folder.outputs)?;
    folder.run(&mut out, &|totals, out| out.iter_mut().zip(totals).for_each(|(out, &total)| *out = finish(total)))?;
    Tensor::from_buffer(out, shape)
}

#[inline(always)]
fn fold_line<T: Copy, A: Copy>(values: &[T], identity: A, lift: &impl Fn(T) -> A, combine: &impl Fn(A, A) -> A) -> A {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for group in groups {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], lift(group[lane]));
        }
    }
    for width in [16, 8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = combine(lanes[lane], lanes[lane + width]);
        }
    }
    rest.iter().fold(lanes[0], |total, &value| combine(total, lift(value)))
}

type Update<'a, A, B> = &'a (dyn Fn(&mut [A], &[B]) + Sync);
type Finish<'a, A, U> = &'a (dyn Fn(&[A], &mut [U]) + Sync);

struct Folder<'a, T, A> {
    data: Source<'a, T>,
    kept: Walk,
    reduced: Walk,
    count: usize,
    outputs: usize,
    identity: A,
    combine: &'a (dyn Fn(A, A) -> A + Sync),
    /// The total of a block of one output's inputs.
    along: &'a (dyn Fn(&[T]) -> A + Sync),
    /// Adds one input to each of a block of totals.
    across: Update<'a, A, T>,
}

impl<T: Element, A: Number> Folder<'_, T, A> {
    fn run<U: Element>(&self, out: &mut [U], finish: Finish<A, U>) -> Result<()> {
        let outputs = self.outputs;
        // Vectors run along each output's inputs if those lie closest together, and otherwise across the outputs.
        let is_along = outputs < 8 || (self.count >= LANES && self.reduced.inner_stride() <= self.kept.inner_stride());
        let is_along = is_along && self.short_row_pitch().is_none();
        let span = (GRAIN / self.count.max(1)).max(if is_along { 1 } else { BLOCK });
        // Few outputs with many inputs each make too few jobs, so their inputs are cut into parts too.
        let parts = (self.count * span.min(outputs) / GRAIN).min(MOST_PARTIALS / outputs.max(1)).min(256);
        if parts <= 1 {
            parallel::for_each(out.chunks_mut(span).enumerate(), |(job, chunk)| {
                let mut totals = [self.identity; BLOCK];
                for (out, first) in chunk.chunks_mut(BLOCK).zip((job * span..).step_by(BLOCK)) {
                    let totals = &mut totals[..out.len()];
                    self.total(is_along, first, 0..self.count, totals);
                    finish(totals, out);
                }
            });
            return Ok(());
        }
        let mut partials = Buffer::<A>::dirty(parts * outputs)?;
        let mut jobs = Vec::new();
        for (part, row) in partials.chunks_mut(outputs).enumerate() {
            let inputs = self.count * part / parts..self.count * (part + 1) / parts;
            let width = span.min(BLOCK);
            jobs.extend(row.chunks_mut(width).enumerate().map(|(job, totals)| (job * width, inputs.clone(), totals)));
        }
        parallel::for_each(jobs.into_iter(), |(first, inputs, totals)| self.total(is_along, first, inputs, totals));
        let (totals, later) = partials.split_at_mut(outputs);
        for row in later.chunks(outputs) {
            totals.iter_mut().zip(row).for_each(|(total, &part)| *total = (self.combine)(*total, part));
        }
        finish(totals, out);
        Ok(())
    }

    /// The distance between rows, if the inputs are many short rows of all outputs, as in a batch with its channels last.
    /// Several of those are then folded as one long row.
    fn short_row_pitch(&self) -> Option<usize> {
        let (width, has_rows) = (self.outputs, self.count >= BLOCK && self.kept.spacing() == Some(1));
        self.reduced
            .spacing()
            .filter(|&pitch| has_rows && width > 1 && (width..=(4 * width).min(BLOCK / 4)).contains(&pitch))
    }

    /// Sets `totals`, for the outputs from `first` on, from a range of each one's inputs.
    fn total(&self, is_along: bool, first: usize, inputs: Range<usize>, totals: &mut [A]) {
        let mut spare = [T::default(); BLOCK];
        totals.fill(self.identity);
        if is_along {
            for (total, output) in totals.iter_mut().zip(first..) {
                let shift = self.kept.position(output);
                for start in inputs.clone().step_by(BLOCK) {
                    let values =
                        self.data.read(&self.reduced, shift, start, &mut spare[..BLOCK.min(inputs.end - start)]);
                    *total = (self.combine)(*total, (self.along)(values));
                }
            }
        } else if let Some(pitch) = self.short_row_pitch() {
            let start = self.kept.position(0) as usize + inputs.start * pitch;
            let stripe = &mut [self.identity; BLOCK][..BLOCK / pitch * pitch];
            let end = start + (inputs.len() - 1) * pitch + totals.len();
            for start in (start..end).step_by(stripe.len()) {
                let rows = self.data.run(start..end.min(start + stripe.len()), &mut spare);
                (self.across)(stripe, rows);
            }
            for row in stripe.chunks(pitch) {
                totals.iter_mut().zip(row).for_each(|(total, &part)| *total = (self.combine)(*total, part));
            }
        } else {
            for input in inputs {
                let values =
                    self.data.read(&self.kept, self.reduced.position(input), first, &mut spare[..totals.len()]);
                (self.across)(totals, values);
            }
        }
    }
}
