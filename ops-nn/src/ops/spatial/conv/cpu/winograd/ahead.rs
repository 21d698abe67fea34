//! Fetching the rows of the result and of the next plane while this one is multiplied. They lie too far apart for the processor to foresee.

use tensor_core::cpu::prefetch;
use tensor_core::ndarray::{Axis, Slice};

use super::grid::Strip;
use super::transforms::{POINTS, SIDE};
use crate::ops::spatial::images::{Images, row};

/// The rows that are yet to be fetched.
pub(super) struct Ahead<'a, T> {
    rows: Vec<&'a [T]>,
    len: usize,
}

impl<'a, T> Ahead<'a, T> {
    pub(super) fn new() -> Self {
        Self { rows: Vec::new(), len: 0 }
    }

    /// Adds the `span` × `span` pixels that start at `offset` from each square, where they lie side by side.
    pub(super) fn add(
        &mut self,
        images: Images<'a, T>,
        plane: usize,
        strips: &[Strip],
        offset: [isize; 2],
        span: usize,
    ) {
        let (_, planes, height, width, _) = images.dim();
        let within = |start: usize, offset: isize, count: usize, length: usize| {
            let [start, end] = [start, start + count].map(|place| place.saturating_add_signed(offset).min(length));
            start..end
        };
        for strip in strips.iter().filter(|_| plane < planes) {
            let columns = Slice::from(within(strip.left, offset[1], (strip.count - 1) * SIDE + span, width));
            for y in within(strip.top, offset[0], span, height) {
                let Some(values) = row(images, [strip.sample, plane, y]).slice_axis_move(Axis(0), columns).to_slice()
                else {
                    return;
                };
                self.add_row(values);
            }
        }
    }

    pub(super) fn add_row(&mut self, row: &'a [T]) {
        self.len += row.len();
        self.rows.push(row);
    }

    /// Fetches one point's share.
    #[inline]
    pub(super) fn fetch(&mut self) {
        let mut wanted = self.len.div_ceil(POINTS);
        while let Some(row) = self.rows.last_mut().filter(|_| wanted > 0) {
            let part = row.split_off(..wanted.min(row.len())).unwrap_or_default();
            prefetch(part);
            wanted -= part.len();
            self.rows.pop_if(|row| row.is_empty());
        }
    }
}
