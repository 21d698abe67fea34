//! The DCT of one length, factored into mixes of pairs, small dense blocks, and further mixes of pairs.
//!
//! Basis vectors are even or odd about the middle. So a line is folded into the sums and the differences of mirrored
//! elements, which give the even and the odd frequencies. For an odd length, that halves the multiplications. For an
//! even one, the halves are a DCT-II and a DCT-IV, which split again, down to O(n log n) for a power of two. Every
//! factor is orthogonal up to a constant, so none magnifies rounding.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::direction::Direction;

/// Outputs of a block that are computed together. Their entries lie side by side.
pub(super) const GROUP: usize = 8;
/// Below these lengths, a dense block is faster than splitting a DCT-II and a DCT-IV.
const SHORTEST_SPLIT: [usize; 2] = [2 * GROUP, 3 * GROUP];

/// Multiplies two elements of a line by a matrix.
pub(super) struct Mix<T> {
    pub places: [usize; 2],
    pub matrix: [[T; 2]; 2],
}

/// Multiplies some elements of a line by a square matrix.
pub(super) struct Block<T: Float> {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// By group of outputs, input, and output in the group.
    pub entries: Buffer<T>,
}

/// The factors of the forward transform in the order in which they apply. For the inverse, each list holds their
/// transposes in reverse.
pub(super) struct Plan<T: Float> {
    pub direction: Direction,
    /// The first fold, which reads and writes every element once.
    pub fold: Vec<Mix<T>>,
    pub before: Vec<Mix<T>>,
    pub blocks: Vec<Block<T>>,
    pub after: Vec<Mix<T>>,
    length: usize,
    /// cos(πk/2n) over one period.
    cosines: Vec<f64>,
}

impl<T: Float> Plan<T> {
    /// `length` must be at least 2.
    pub(super) fn new(length: usize, direction: Direction) -> Result<Self> {
        let cosines = (0..4 * length).map(|k| libm::cos(PI * k as f64 / (2 * length) as f64)).collect();
        let mut plan = Self { direction, fold: vec![], before: vec![], blocks: vec![], after: vec![], length, cosines };
        let places: Vec<usize> = (0..length).collect();
        plan.split_type_2(&places, &places)?;
        plan.fold = plan.before.drain(..length.div_ceil(2)).collect();
        if direction == Direction::Inverse {
            plan.before.reverse();
            plan.after.reverse();
        }
        Ok(plan)
    }

    /// Adds Xₖ = Σⱼ xⱼ·cos(πk(2j + 1)/2n), with xⱼ at the place `inputs[j]` and Xₖ at `outputs[k]`.
    fn type_2(&mut self, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        if inputs.len() >= SHORTEST_SPLIT[0] {
            return self.split_type_2(inputs, outputs);
        }
        self.block(inputs, outputs, inputs.len(), |k| k)
    }

    fn split_type_2(&mut self, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        let (length, half) = (inputs.len(), inputs.len() / 2);
        let (sums, differences) = (&inputs[..length - half], every(inputs.iter().rev().take(half), 1));
        let (even, odd) = (every(outputs.iter(), 2), every(outputs[1..].iter(), 2));
        for (&sum, &difference) in sums.iter().zip(&differences) {
            self.before.push(self.mix([sum, difference], [[1.0, 1.0], [1.0, -1.0]]));
        }
        if length.is_multiple_of(2) {
            self.type_2(sums, &even)?;
            return self.type_4(&differences, &odd);
        }
        // The middle element passes through. It has the weight 0 in the odd frequencies, but a NaN must reach them.
        self.before.push(self.mix([sums[half]; 2], [[0.5; 2]; 2]));
        self.before.push(self.mix([sums[half], differences[0]], [[1.0, 0.0], [0.0, 1.0]]));
        self.block(sums, &even, length, |k| 2 * k)?;
        self.block(&differences, &odd, length, |k| 2 * k + 1)
    }

    /// Adds Yₖ = Σⱼ xⱼ·cos((2k + 1)θⱼ) with θⱼ = π(2j + 1)/4n.
    ///
    /// Rotating each mirrored pair by θⱼ gives two lines of half the length. With A and B their DCT-IIs, Y₂ₘ and Y₂ₘ₋₁
    /// are the difference and the sum of Aₘ and B at n/2 − m.
    fn type_4(&mut self, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        let (length, half) = (inputs.len(), inputs.len() / 2);
        if length < SHORTEST_SPLIT[1] || length % 2 == 1 {
            return self.block(inputs, outputs, 2 * length, |k| 2 * k + 1);
        }
        for j in 0..half {
            let (sin, cos) = libm::sincos(PI * (2 * j + 1) as f64 / (4 * length) as f64);
            let second = if j % 2 == 0 { [sin, -cos] } else { [-sin, cos] };
            self.before.push(self.mix([inputs[j], inputs[length - 1 - j]], [[cos, sin], second]));
        }
        self.type_2(&inputs[..half], &every(outputs.iter(), 2))?;
        self.type_2(&every(inputs[half..].iter().rev(), 1), &every(outputs.iter().rev(), 2))?;
        for m in 1..half {
            self.after.push(self.mix([outputs[2 * m], outputs[2 * m - 1]], [[1.0, -1.0], [1.0, 1.0]]));
        }
        Ok(())
    }

    fn mix(&self, places: [usize; 2], [[a, b], [c, d]]: [[f64; 2]; 2]) -> Mix<T> {
        let matrix = if self.direction == Direction::Forward { [[a, b], [c, d]] } else { [[a, c], [b, d]] };
        Mix { places, matrix: matrix.map(|row| row.map(T::from_f64)) }
    }

    /// Adds the block cos(π·frequency(k)·(2j + 1)/(2·`span`)), times the factor that makes the whole orthonormal.
    fn block(&mut self, inputs: &[usize], outputs: &[usize], span: usize, frequency: fn(usize) -> usize) -> Result<()> {
        let (side, is_forward) = (inputs.len(), self.direction == Direction::Forward);
        let mut entries = Buffer::zeroed(side * side.next_multiple_of(GROUP))?;
        for (k, &place) in outputs.iter().enumerate() {
            let norm = (2.0 / self.length as f64).sqrt() * if place == 0 { FRAC_1_SQRT_2 } else { 1.0 };
            let step = frequency(k) * (self.length / span);
            for j in 0..side {
                let (output, input) = if is_forward { (k, j) } else { (j, k) };
                entries[(output / GROUP * side + input) * GROUP + output % GROUP] =
                    T::from_f64(norm * self.cosines[step * (2 * j + 1) % self.cosines.len()]);
            }
        }
        let (inputs, outputs) = if is_forward { (inputs, outputs) } else { (outputs, inputs) };
        self.blocks.push(Block { inputs: inputs.to_vec(), outputs: outputs.to_vec(), entries });
        Ok(())
    }
}

fn every<'a>(places: impl Iterator<Item = &'a usize>, step: usize) -> Vec<usize> {
    places.step_by(step).copied().collect()
}
