//! Running a [`Plan`] on many lines at once. Each vector lane is one line, and each row of a panel one place in them.

use tensor_core::Float;
use tensor_core::cpu::simd::{Arithmetic, Vector};

use super::direction::Direction;
use super::plan::{Block, GROUP, Mix, Plan};

/// The lines in a panel: two of the widest vectors.
pub(super) const fn panel_width<T>() -> usize {
    128 / size_of::<T>()
}

/// Rows that start `stride` apart.
pub(super) struct Panel<'a, T> {
    pub data: &'a mut [T],
    pub stride: usize,
}

type Pair<S, T> = [<S as Arithmetic>::Vector<T>; 2];

impl<T: Float> Panel<'_, T> {
    /// Transforms the lines in place. `spare` is scratch.
    #[inline(always)]
    pub(super) fn transform<S: Arithmetic>(&mut self, simd: S, plan: &Plan<T>, spare: &mut Panel<T>) {
        for left in (0..panel_width::<T>()).step_by(2 * S::Vector::<T>::LEN) {
            let lines = &mut Panel { data: &mut self.data[left..], stride: self.stride };
            if plan.direction == Direction::Forward {
                lines.mix(simd, &plan.fold, Some(spare));
                spare.mix(simd, &plan.before, None);
                spare.multiply(simd, &plan.blocks, lines);
                lines.mix(simd, &plan.after, None);
            } else {
                lines.mix(simd, &plan.after, None);
                lines.multiply(simd, &plan.blocks, spare);
                spare.mix(simd, &plan.before, None);
                spare.mix(simd, &plan.fold, Some(lines));
            }
        }
    }

    #[inline(always)]
    fn load<S: Arithmetic>(&self, simd: S, row: usize) -> Pair<S, T> {
        let lanes = S::Vector::<T>::LEN;
        let (low, high) = self.data[row * self.stride..][..2 * lanes].split_at(lanes);
        [S::Vector::<T>::from_slice(simd, low), S::Vector::<T>::from_slice(simd, high)]
    }

    #[inline(always)]
    fn store<S: Arithmetic>(&mut self, row: usize, vectors: Pair<S, T>) {
        let lanes = S::Vector::<T>::LEN;
        let (low, high) = self.data[row * self.stride..][..2 * lanes].split_at_mut(lanes);
        vectors[0].store_slice(low);
        vectors[1].store_slice(high);
    }

    /// Without an `out`, it works in place.
    #[inline(always)]
    fn mix<S: Arithmetic>(&mut self, simd: S, mixes: &[Mix<T>], mut out: Option<&mut Panel<T>>) {
        for &Mix { places, matrix } in mixes {
            let (a, b) = (self.load(simd, places[0]), self.load(simd, places[1]));
            for i in 0..2 {
                let (of_a, of_b) =
                    (S::Vector::<T>::splat(simd, matrix[i][0]), S::Vector::<T>::splat(simd, matrix[i][1]));
                let mixed = [of_a.mul_add(a[0], of_b * b[0]), of_a.mul_add(a[1], of_b * b[1])];
                match &mut out {
                    Some(out) => out.store::<S>(places[i], mixed),
                    None => self.store::<S>(places[i], mixed),
                }
            }
        }
    }

    #[inline(always)]
    fn multiply<S: Arithmetic>(&self, simd: S, blocks: &[Block<T>], out: &mut Panel<T>) {
        // Half of the registers hold sums, two vectors for each output.
        let height = S::REGISTERS / 4;
        for Block { inputs, outputs, entries } in blocks {
            for (first, outputs) in (0..).step_by(height).zip(outputs.chunks(height)) {
                let (entries, _) = entries[first / GROUP * GROUP * inputs.len()..].as_chunks::<GROUP>();
                let top = first / height % (GROUP / height) * height;
                let mut sums = [[S::Vector::<T>::splat(simd, T::zero()); 2]; GROUP];
                for (factors, &input) in entries.iter().zip(inputs) {
                    let [low, high] = self.load(simd, input);
                    for i in 0..height {
                        let factor = S::Vector::<T>::splat(simd, factors[top + i]);
                        sums[i] = [factor.mul_add(low, sums[i][0]), factor.mul_add(high, sums[i][1])];
                    }
                }
                // A fixed count keeps the sums in registers.
                for (i, &sums) in sums[..height].iter().enumerate() {
                    if let Some(&output) = outputs.get(i) {
                        out.store::<S>(output, sums);
                    }
                }
            }
        }
    }
}
