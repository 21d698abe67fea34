//! The DCT of one length, factored into mixes of pairs, small dense blocks, and further mixes of pairs.
//!
//! Basis vectors are even or odd about the middle. So a line is folded into the sums and the differences of mirrored
//! elements, which give the even and the odd frequencies. For an odd length, that halves the multiplications, and a
//! small factor saves up to half of the rest. For an even one, the halves are a DCT-II and a DCT-IV, which split again, down to
//! O(n log n) for a power of two. Every factor is orthogonal up to a constant or nearly so, so none magnifies rounding.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tensor_core::memory::Buffer;
use tensor_core::{Float, Result};

use super::direction::Direction;

/// The most outputs of a block that are computed together.
pub(super) const MOST_HEIGHT: usize = 8;
/// Below these lengths, a dense block is faster than splitting a DCT-II and a DCT-IV.
const SHORTEST_SPLIT: [usize; 2] = [16, 24];
/// The odd factors that are worth splitting off, and the least length that must remain.
const ODD_FACTORS: [usize; 3] = [3, 5, 7];
const SHORTEST_QUOTIENT: usize = 15;

/// Multiplies pairs of elements of a line by matrices.
pub(super) struct Mixes<T> {
    pub places: Vec<[u16; 2]>,
    /// Without any, each pair becomes its sum and its difference.
    pub matrices: Vec<[[T; 2]; 2]>,
}

/// Multiplies some elements of a line by a square matrix.
pub(super) struct Block<T: Float> {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// For each input, its factor in each output, and [`MOST_HEIGHT`] zeros.
    pub entries: Buffer<T>,
}

/// The factors of the forward transform in the order in which they apply. For the inverse, each list holds their
/// transposes in reverse.
pub(super) struct Plan<T: Float> {
    pub direction: Direction,
    /// The first stages, which read and write every element once.
    pub fold: Vec<Mixes<T>>,
    pub before: Vec<Mixes<T>>,
    pub blocks: Vec<Block<T>>,
    pub after: Vec<Mixes<T>>,
    length: usize,
    /// cos(πk/2n) over one period.
    cosines: Vec<f64>,
}

impl<T: Float> Plan<T> {
    /// `length` must be at least 2, and fit in a `u16`.
    pub(super) fn new(length: usize, direction: Direction) -> Result<Self> {
        let cosines = (0..4 * length).map(|k| libm::cos(PI * k as f64 / (2 * length) as f64)).collect();
        let mut plan = Self { direction, fold: vec![], before: vec![], blocks: vec![], after: vec![], length, cosines };
        let places: Vec<usize> = (0..length).collect();
        if let Some(factor) = odd_factor(length) {
            plan.split_off_factor(&places, &places, factor)?;
            let pairs = (0..length.div_ceil(2)).map(|j| ([j, length - 1 - j], [[1.0, 0.0], [0.0, 1.0]]));
            plan.fold = vec![plan.mixes(pairs)];
        } else {
            plan.split_type_2(&places, &places)?;
            plan.fold = plan.before.drain(..1 + length % 2).collect();
        }
        if direction == Direction::Inverse {
            plan.before.reverse();
            plan.after.reverse();
        }
        Ok(plan)
    }

    /// Adds Xₖ = Σⱼ xⱼ·cos(πk(2j + 1)/2n), with xⱼ at the place `inputs[j]` and Xₖ at `outputs[k]`.
    fn type_2(&mut self, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        if let Some(factor) = odd_factor(inputs.len()) {
            return self.split_off_factor(inputs, outputs, factor);
        }
        if inputs.len() >= SHORTEST_SPLIT[0] {
            return self.split_type_2(inputs, outputs);
        }
        self.block(inputs, outputs, inputs.len(), |k| k)
    }

    fn split_type_2(&mut self, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        let (length, half) = (inputs.len(), inputs.len() / 2);
        let (sums, differences) = (&inputs[..length - half], every(inputs.iter().rev().take(half), 1));
        let (even, odd) = (every(outputs.iter(), 2), every(outputs[1..].iter(), 2));
        self.before.push(butterflies(sums.iter().zip(&differences).map(|(&sum, &difference)| [sum, difference])));
        if length.is_multiple_of(2) {
            self.type_2(sums, &even)?;
            return self.type_4(&differences, &odd);
        }
        // The middle element passes through. It has the weight 0 in the odd frequencies, but a NaN must reach them.
        self.before.push(self.mixes([([sums[half]; 2], [[0.5; 2]; 2])]));
        self.before.push(self.mixes([([sums[half], differences[0]], [[1.0, 0.0], [0.0, 1.0]])]));
        self.block(sums, &even, length, |k| 2 * k)?;
        self.block(&differences, &odd, length, |k| 2 * k + 1)
    }

    /// A DCT-II of an odd length n = p·m.
    ///
    /// Folded like a fan into p segments, the line's sums give the frequencies that p divides, as a DCT-II of the length m. All
    /// other basis vectors add up to 0 across the fan. So they need only the outer segments, less the middle one.
    fn split_off_factor(&mut self, inputs: &[usize], outputs: &[usize], factor: usize) -> Result<()> {
        let (length, quotient) = (inputs.len(), inputs.len() / factor);
        let at = |segment: usize, j: usize| {
            inputs[segment * quotient + if segment.is_multiple_of(2) { j } else { quotient - 1 - j }]
        };
        let outer = || (0..factor).filter(|&segment| segment != factor / 2);
        let pairs = |segment: usize, matrix| (0..quotient).map(move |j| ([at(factor / 2, j), at(segment, j)], matrix));
        for segment in outer() {
            self.before.push(self.mixes(pairs(segment, [[1.0, 0.0], [-1.0, 1.0]])));
        }
        for segment in outer() {
            self.before
                .push(self.mixes(pairs(segment, [[if segment == 0 { factor as f64 } else { 1.0 }, 1.0], [0.0, 1.0]])));
        }
        let side = factor / 2 * quotient;
        let halves = [inputs[..side].to_vec(), every(inputs.iter().rev().take(side), 1)];
        self.before.push(butterflies(halves[0].iter().zip(&halves[1]).map(|(&sum, &difference)| [sum, difference])));
        for (parity, half) in halves.iter().enumerate() {
            let frequencies: Vec<usize> = (parity..length).step_by(2).filter(|k| k % factor != 0).collect();
            self.block(half, &Vec::from_iter(frequencies.iter().map(|&k| outputs[k])), length, |k| frequencies[k])?;
        }
        self.type_2(&Vec::from_iter((0..quotient).map(|j| at(factor / 2, j))), &every(outputs.iter(), factor))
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
        let rotation = |j: usize| {
            let (sin, cos) = libm::sincos(PI * (2 * j + 1) as f64 / (4 * length) as f64);
            (
                [inputs[j], inputs[length - 1 - j]],
                [[cos, sin], if j.is_multiple_of(2) { [sin, -cos] } else { [-sin, cos] }],
            )
        };
        self.before.push(self.mixes((0..half).map(rotation)));
        // Aₘ goes where the sum will be, and its partner where the difference will.
        let of_first = [outputs[0]].into_iter().chain((1..half).map(|m| outputs[2 * m - 1]));
        let of_second = [outputs[length - 1]].into_iter().chain((1..half).rev().map(|m| outputs[2 * m]));
        self.type_2(&inputs[..half], &Vec::from_iter(of_first))?;
        self.type_2(&every(inputs[half..].iter().rev(), 1), &Vec::from_iter(of_second))?;
        self.after.push(butterflies((1..half).map(|m| [outputs[2 * m - 1], outputs[2 * m]])));
        Ok(())
    }

    fn mixes(&self, mixes: impl IntoIterator<Item = ([usize; 2], [[f64; 2]; 2])>) -> Mixes<T> {
        let convert = |(places, [[a, b], [c, d]]): ([usize; 2], [[f64; 2]; 2])| {
            let matrix = if self.direction == Direction::Forward { [[a, b], [c, d]] } else { [[a, c], [b, d]] };
            (places.map(|place| place as u16), matrix.map(|row| row.map(T::from_f64)))
        };
        let (places, matrices) = mixes.into_iter().map(convert).unzip();
        Mixes { places, matrices }
    }

    /// Adds the block cos(π·frequency(k)·(2j + 1)/(2·`span`)), times the factor that makes the whole orthonormal.
    fn block(
        &mut self,
        inputs: &[usize],
        outputs: &[usize],
        span: usize,
        frequency: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let (side, is_forward) = (inputs.len(), self.direction == Direction::Forward);
        let mut entries = Buffer::zeroed(side * (side + MOST_HEIGHT))?;
        for (k, &place) in outputs.iter().enumerate() {
            let norm = (2.0 / self.length as f64).sqrt() * if place == 0 { FRAC_1_SQRT_2 } else { 1.0 };
            let step = frequency(k) * (self.length / span);
            for j in 0..side {
                let (output, input) = if is_forward { (k, j) } else { (j, k) };
                entries[input * (side + MOST_HEIGHT) + output] =
                    T::from_f64(norm * self.cosines[step * (2 * j + 1) % self.cosines.len()]);
            }
        }
        let (inputs, outputs) = if is_forward { (inputs, outputs) } else { (outputs, inputs) };
        self.blocks.push(Block { inputs: inputs.to_vec(), outputs: outputs.to_vec(), entries });
        Ok(())
    }
}

fn odd_factor(length: usize) -> Option<usize> {
    ODD_FACTORS
        .into_iter()
        .find(|factor| length % 2 == 1 && length.is_multiple_of(*factor) && length / factor >= SHORTEST_QUOTIENT)
}

/// They are their own transposes.
fn butterflies<T>(pairs: impl Iterator<Item = [usize; 2]>) -> Mixes<T> {
    Mixes { places: pairs.map(|places| places.map(|place| place as u16)).collect(), matrices: Vec::new() }
}

fn every<'a>(places: impl Iterator<Item = &'a usize>, step: usize) -> Vec<usize> {
    places.step_by(step).copied().collect()
}
