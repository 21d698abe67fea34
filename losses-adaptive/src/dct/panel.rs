//! Running a [`Plan`] on many lines at once. Each vector lane is one line, and each row of a panel one place in them.

use tensor_core::Float;
use tensor_core::cpu::simd::{Arithmetic, Vector};

use super::direction::Direction;
use super::plan::{Block, MOST_HEIGHT, Mixes, Plan};

/// The lines in a panel: two of the widest vectors.
pub(super) const fn panel_width<T>() -> usize {
    128 / size_of::<T>()
}

/// Rows that start `stride` apart.
pub(super) struct Panel<'a, T> {
    pub data: &'a mut [T],
    pub stride: usize,
}

/// A row of a panel takes this many of the narrowest vectors.
const MOST_VECTORS: usize = 8;

type Row<S, T> = [<S as Arithmetic>::Vector<T>; MOST_VECTORS];

/// The vectors in a row of a panel.
const fn vectors<S: Arithmetic, T: Float>() -> usize {
    panel_width::<T>() / S::Vector::<T>::LEN
}

impl<T: Float> Panel<'_, T> {
    /// Transforms the lines in place. `spare` is scratch.
    #[inline(always)]
    pub(super) fn transform<S: Arithmetic>(&mut self, simd: S, plan: &Plan<T>, spare: &mut Panel<T>) {
        if plan.direction == Direction::Forward {
            self.mix(simd, &plan.fold, Some(spare));
            spare.mix(simd, &plan.before, None);
            spare.multiply(simd, &plan.blocks, self);
            self.mix(simd, &plan.after, None);
        } else {
            self.mix(simd, &plan.after, None);
            self.multiply(simd, &plan.blocks, spare);
            spare.mix(simd, &plan.before, None);
            spare.mix(simd, &plan.fold, Some(self));
        }
    }

    #[inline(always)]
    fn load<S: Arithmetic>(&self, simd: S, row: usize) -> Row<S, T> {
        let (lanes, mut row_vectors) = (S::Vector::<T>::LEN, [S::Vector::<T>::splat(simd, T::zero()); MOST_VECTORS]);
        let values = &self.data[row * self.stride..][..panel_width::<T>()];
        for v in 0..vectors::<S, T>() {
            row_vectors[v] = S::Vector::<T>::from_slice(simd, &values[v * lanes..][..lanes]);
        }
        row_vectors
    }

    #[inline(always)]
    fn store<S: Arithmetic>(&mut self, row: usize, row_vectors: Row<S, T>) {
        let (lanes, values) = (S::Vector::<T>::LEN, &mut self.data[row * self.stride..][..panel_width::<T>()]);
        for v in 0..vectors::<S, T>() {
            row_vectors[v].store_slice(&mut values[v * lanes..][..lanes]);
        }
    }

    /// Without an `out`, it works in place.
    #[inline(always)]
    fn mix<S: Arithmetic>(&mut self, simd: S, stages: &[Mixes<T>], mut out: Option<&mut Panel<T>>) {
        let count = vectors::<S, T>();
        for Mixes { places, matrices } in stages {
            for (index, places) in places.iter().enumerate() {
                let [first, second] = places.map(usize::from);
                let (mut a, mut b) = (self.load(simd, first), self.load(simd, second));
                if let Some(&[[p, q], [r, s]]) = matrices.get(index) {
                    for v in 0..count {
                        (a[v], b[v]) = (a[v].scale_add(p, b[v] * q), a[v].scale_add(r, b[v] * s));
                    }
                } else {
                    for v in 0..count {
                        (a[v], b[v]) = (a[v] + b[v], a[v] - b[v]);
                    }
                }
                let mut out = match &mut out {
                    Some(out) => Panel { data: &mut *out.data, stride: out.stride },
                    None => Panel { data: &mut *self.data, stride: self.stride },
                };
                out.store::<S>(first, a);
                out.store::<S>(second, b);
            }
        }
    }

    #[inline(always)]
    fn multiply<S: Arithmetic>(&self, simd: S, blocks: &[Block<T>], out: &mut Panel<T>) {
        // Up to three quarters of the registers hold sums, a whole row for each output.
        let (count, zero) = (vectors::<S, T>(), S::Vector::<T>::splat(simd, T::zero()));
        let height = (S::REGISTERS * 3 / 4 / count).min(MOST_HEIGHT);
        for Block { inputs, outputs, entries } in blocks {
            let pitch = inputs.len() + MOST_HEIGHT;
            for (first, outputs) in (0..).step_by(height).zip(outputs.chunks(height)) {
                let mut sums = [[zero; MOST_VECTORS]; MOST_HEIGHT];
                for (factors, &input) in entries.chunks_exact(pitch).zip(inputs) {
                    let (row, factors) = (self.load(simd, input), &factors[first..][..height]);
                    for v in 0..count {
                        for i in 0..height {
                            sums[i][v] = row[v].scale_add(factors[i], sums[i][v]);
                        }
                    }
                }
                #[expect(clippy::needless_range_loop, reason = "a fixed count keeps the sums in registers")]
                for i in 0..height {
                    if let Some(&output) = outputs.get(i) {
                        out.store::<S>(output, sums[i]);
                    }
                }
            }
        }
    }
}
