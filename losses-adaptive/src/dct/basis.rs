//! The DCT of many short lines at once, as a product with its basis. Each vector lane is one line.
//!
//! Basis vectors are even or odd about the middle. So a line is first folded into the sums and differences of mirrored
//! elements, and the odd frequencies need only the differences. If the length is even, the sums are a line of half the
//! length and fold again. That leaves between a half and a third of the multiplications.

use std::f64::consts::PI;
use std::ops::Range;

use tensor_core::cpu::simd::prelude::*;
use tensor_core::cpu::simd::registers;
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::Direction;

/// Outputs that are computed together. Their entries of the basis lie side by side.
const GROUP: usize = 8;
/// A shorter line is not worth folding again.
const SHORTEST_FOLDED: usize = 2 * GROUP;

/// The lines in a panel: two of the widest vectors.
pub(super) const fn panel_width<T>() -> usize {
    128 / size_of::<T>()
}

/// A square block of the basis: the frequencies `first`, `first + step`, … depend on these positions alone.
struct Part {
    positions: Range<usize>,
    first: usize,
    step: usize,
}

impl Part {
    fn frequency(&self, index: usize) -> usize {
        self.first + index * self.step
    }

    fn entries(&self) -> usize {
        self.positions.len() * self.positions.len().next_multiple_of(GROUP)
    }
}

pub(super) struct Basis<T: Float> {
    direction: Direction,
    /// The lengths that are folded, the whole line's first.
    folds: Vec<usize>,
    parts: Vec<Part>,
    /// By part, group of outputs, input, and output in the group.
    entries: Buffer<T>,
}

impl<T: Float> Basis<T> {
    /// `length` must be at least 2.
    pub(super) fn new(length: usize, direction: Direction) -> Result<Self> {
        let (mut folds, mut parts, mut rest, mut step) = (Vec::new(), Vec::new(), length, 1);
        while folds.last().is_none_or(|&last| last % 2 == 0 && rest >= SHORTEST_FOLDED) {
            folds.push(rest);
            parts.push(Part { positions: rest.div_ceil(2)..rest, first: step, step: 2 * step });
            (rest, step) = (rest.div_ceil(2), 2 * step);
        }
        parts.push(Part { positions: 0..rest, first: 0, step });

        let (period, norm) = (4 * length, (2.0 / length as f64).sqrt());
        let cosine = |angle: usize| T::from_f64(norm * libm::cos(2.0 * PI * angle as f64 / period as f64));
        let cosines: Vec<T> = (0..period).map(cosine).collect();
        let entry = |frequency: usize, position: usize| match frequency {
            0 => T::from_f64((length as f64).sqrt().recip()),
            _ => cosines[frequency * (2 * position + 1) % period],
        };
        let mut entries = Buffer::zeroed(parts.iter().map(Part::entries).sum())?;
        let mut start = 0;
        for part in &parts {
            let side = part.positions.len();
            for (output, input) in (0..side).flat_map(|output| (0..side).map(move |input| (output, input))) {
                let (frequency, position) =
                    if direction == Direction::Forward { (output, input) } else { (input, output) };
                entries[start + (output / GROUP * side + input) * GROUP + output % GROUP] =
                    entry(part.frequency(frequency), part.positions.start + position);
            }
            start += part.entries();
        }
        Ok(Self { direction, folds, parts, entries })
    }

    /// Transforms the panel whose rows start `stride` apart in `lines`. `packed` is scratch for one panel.
    #[inline(always)]
    pub(super) fn transform<S: Simd>(&self, simd: S, lines: &mut [T], stride: usize, packed: &mut [T]) {
        let (width, is_forward) = (panel_width::<T>(), self.direction == Direction::Forward);
        for part in &self.parts {
            for (index, position) in part.positions.clone().enumerate() {
                let row = if is_forward { position } else { part.frequency(index) };
                packed[position * width..][..width].copy_from_slice(&lines[row * stride..][..width]);
            }
        }
        if is_forward {
            for &length in &self.folds {
                fold(simd, packed, width, length, T::one());
                if length % 2 == 1 {
                    // The odd frequencies give the middle element a weight of 0, which must not hide a NaN.
                    let (middle, differences) = packed[length / 2 * width..].split_at_mut(width);
                    differences.iter_mut().zip(middle).for_each(|(to, middle)| *to += T::zero() * *middle);
                }
            }
        }
        let mut entries = &self.entries[..];
        for part in &self.parts {
            let inputs = &packed[part.positions.start * width..part.positions.end * width];
            let (first, step) = if is_forward { (part.first, part.step) } else { (part.positions.start, 1) };
            multiply(simd, &entries[..part.entries()], inputs, &mut lines[first * stride..], step * stride);
            entries = &entries[part.entries()..];
        }
        if !is_forward {
            for &length in self.folds.iter().rev() {
                fold(simd, lines, stride, length, -T::one());
            }
        }
    }
}

/// Replaces each pair of mirrored rows (a, b) by (a + sign·b, b − sign·a). The two signs are each other's transpose.
#[inline(always)]
fn fold<S: Simd, T: Float>(simd: S, rows: &mut [T], stride: usize, length: usize, sign: T) {
    let (lanes, width, sign) = (T::Native::<S>::LEN, panel_width::<T>(), T::Native::<S>::splat(simd, sign));
    for row in 0..length / 2 {
        let (front, back) = rows.split_at_mut((length - 1 - row) * stride);
        let (front, back) = (&mut front[row * stride..][..width], &mut back[..width]);
        for (front, back) in front.chunks_exact_mut(lanes).zip(back.chunks_exact_mut(lanes)) {
            let (a, b) = (T::Native::<S>::from_slice(simd, front), T::Native::<S>::from_slice(simd, back));
            sign.mul_add(b, a).store_slice(front);
            (-sign).mul_add(a, b).store_slice(back);
        }
    }
}

/// Stores the product of a square part and the rows of `inputs` in rows of `out` that start `stride` apart.
#[inline(always)]
fn multiply<S: Simd, T: Float>(simd: S, entries: &[T], inputs: &[T], out: &mut [T], stride: usize) {
    let (lanes, width) = (T::Native::<S>::LEN, panel_width::<T>());
    // Half of the registers hold sums, two vectors for each output.
    let (side, height) = (inputs.len() / width, registers::<S>() / 4);
    for (group, entries) in entries.chunks_exact(GROUP * side).enumerate() {
        for block in 0..GROUP / height * (width / (2 * lanes)) {
            let (top, left) = (block % (GROUP / height) * height, block / (GROUP / height) * 2 * lanes);
            let mut sums = [[T::Native::<S>::splat(simd, T::zero()); 2]; GROUP];
            for (factors, input) in entries.chunks_exact(GROUP).zip(inputs.chunks_exact(width)) {
                let low = T::Native::<S>::from_slice(simd, &input[left..][..lanes]);
                let high = T::Native::<S>::from_slice(simd, &input[left + lanes..][..lanes]);
                for i in 0..height {
                    let factor = T::Native::<S>::splat(simd, factors[top + i]);
                    sums[i] = [factor.mul_add(low, sums[i][0]), factor.mul_add(high, sums[i][1])];
                }
            }
            for (i, [low, high]) in sums.into_iter().enumerate().take(height) {
                let output = group * GROUP + top + i;
                if output < side {
                    let out = &mut out[output * stride + left..][..2 * lanes];
                    low.store_slice(&mut out[..lanes]);
                    high.store_slice(&mut out[lanes..]);
                }
            }
        }
    }
}
