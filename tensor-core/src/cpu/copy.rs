//! Writing one strided view into another.

use super::parallel::{self, GRAIN};
use super::walk::Walk;
use crate::shape::{Layout, PerAxis};
use crate::{Element, Number, Result, Tensor};

/// The side of the squares in which a transposition moves, so that both sides use whole cache lines.
const TILE: usize = 32;

/// The length of an axis and its strides on both sides.
#[derive(Clone, Copy)]
struct Step {
    length: usize,
    target: isize,
    source: isize,
}

/// A part of the target with the source elements that go there. Target strides are positive and descend.
struct Piece<'a, T> {
    target: &'a mut [T],
    source_offset: isize,
    steps: PerAxis<Step>,
}

/// Copies `source` to the positions of `layout` in `target`. The layout is a slice of a dense one, with the shape
/// of `source`.
pub(crate) fn assign<T: Element>(target: &mut [T], layout: &Layout, source: &Tensor) -> Result<()> {
    write((target, layout), (source.storage()?, source.layout()), |_, value| value);
    Ok(())
}

/// Like [`assign`], but adds to what is there.
pub(crate) fn add<T: Number>(target: &mut [T], layout: &Layout, source: &Tensor) -> Result<()> {
    write((target, layout), (source.storage()?, source.layout()), T::plus);
    Ok(())
}

fn write<T: Element>(
    (target, target_layout): (&mut [T], &Layout),
    (source, source_layout): (&[T], &Layout),
    combine: impl Fn(T, T) -> T + Sync,
) {
    if target_layout.len() == 0 {
        return;
    }
    let (mut target_offset, mut source_offset) = (target_layout.offset, source_layout.offset);
    let mut steps = PerAxis::<Step>::new();
    for axis in target_layout.memory_order() {
        let ((length, mut target), mut source) = (target_layout.axis(axis), source_layout.strides[axis]);
        let span = length as isize;
        if target < 0 {
            target_offset += (span - 1) * target;
            source_offset += (span - 1) * source;
            (target, source) = (-target, -source);
        }
        match steps.last_mut() {
            _ if length == 1 => {}
            Some(outer) if (outer.target, outer.source) == (span * target, span * source) => {
                *outer = Step { length: outer.length * length, target, source };
            }
            _ => steps.push(Step { length, target, source }),
        }
    }
    let mut pieces = Vec::new();
    Piece { target: &mut target[target_offset as usize..], source_offset, steps }.split_into(&mut pieces);
    parallel::for_each(pieces.into_iter(), |piece| piece.write(source, &combine));
}

impl<'a, T: Element> Piece<'a, T> {
    /// Halves the slowest axis until the pieces are job-sized, but leaves a transposition whole tiles.
    fn split_into(mut self, pieces: &mut Vec<Self>) {
        self.steps.retain(|step| step.length > 1);
        let len: usize = self.steps.iter().map(|step| step.length).product();
        match self.steps.first().copied() {
            Some(outer) if len > GRAIN && (outer.length > TILE || outer.source.abs() != 1) => {
                let half = outer.length / 2;
                let (front, back) = self.target.split_at_mut(half * outer.target as usize);
                let source_offset = self.source_offset + half as isize * outer.source;
                let mut rest = Piece { target: back, source_offset, steps: self.steps.clone() };
                (self.steps[0].length, rest.steps[0].length) = (half, outer.length - half);
                Piece { target: front, ..self }.split_into(pieces);
                rest.split_into(pieces);
            }
            _ => pieces.push(self),
        }
    }

    fn write(mut self, source: &[T], combine: &impl Fn(T, T) -> T) {
        let single = Step { length: 1, target: 1, source: 1 };
        let columns = self.steps.pop().unwrap_or(single);
        // The rows run along the source's fastest axis, if that is not the target's.
        let across = self.steps.iter().position(|step| step.source.abs() == 1).filter(|_| columns.source.abs() > 1);
        let rows = across.map(|axis| self.steps.remove(axis)).or_else(|| self.steps.pop()).unwrap_or(single);
        let width = if across.is_some() { TILE } else { columns.length };

        let targets = Walk::new(self.steps.iter().map(|step| (step.length, step.target)), 0);
        let sources = Walk::new(self.steps.iter().map(|step| (step.length, step.source)), self.source_offset);
        for plane in 0..self.steps.iter().map(|step| step.length).product() {
            let (target_plane, source_plane) = (targets.position(plane), sources.position(plane));
            for top in (0..rows.length).step_by(TILE) {
                for left in (0..columns.length).step_by(width) {
                    let run = Step { length: width.min(columns.length - left), ..columns };
                    for row in top as isize..rows.length.min(top + TILE) as isize {
                        let to = target_plane + row * rows.target + left as isize * run.target;
                        let from = source_plane + row * rows.source + left as isize * run.source;
                        write_run(&mut self.target[to as usize..], source, from, run, combine);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn write_run<T: Element>(target: &mut [T], source: &[T], from: isize, run: Step, combine: &impl Fn(T, T) -> T) {
    match (run.target, run.source) {
        (1, 1) => {
            let values = &source[from as usize..][..run.length];
            target.iter_mut().zip(values).for_each(|(old, &value)| *old = combine(*old, value));
        }
        (1, 0) => {
            let value = source[from as usize];
            target[..run.length].iter_mut().for_each(|old| *old = combine(*old, value));
        }
        _ => {
            for i in 0..run.length as isize {
                let old = &mut target[(i * run.target) as usize];
                *old = combine(*old, source[(from + i * run.source) as usize]);
            }
        }
    }
}
