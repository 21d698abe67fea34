//! The DCT of a few very long lines of any length, in little memory.
//!
//! Let v be a line's even elements and then its odd ones in reverse, and ω = exp(−2πi/4n). Then for k ≤ n/2,
//! Xₖ − i·Xₙ₋ₖ = Σⱼ vⱼ·ω^(k(4j + 1)) up to the norm (Makhoul, 1980), and the inverse is the transpose of that.
//!
//! The matrix ω^(4ab) is cut into blocks, with a = a₀ + s for the input and b = b₀ + t for the output. Since
//! 4ab = (4s·b₀ + 2s²) − 2(t − s)² + (4a₀·b + 2t²), each block is a convolution with one and the same chirp, between two
//! diagonal factors (Bluestein, 1970). So short Fourier transforms do, at the price of more of them.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::Range;
use std::sync::Arc;

use rustdct::num_complex::Complex64;
use rustdct::rustfft::{Fft, FftPlanner};
use tensor_core::cpu::parallel;
use tensor_core::memory::{Buffer, Reservation};
use tensor_core::{Float, Result, Tensor};

use super::direction::Direction;

/// Bounds the chirp's spectrum and the tables, in bytes for each element of a Fourier transform.
const PLAN_BYTES: usize = 3 * size_of::<Complex64>();
/// Bounds a thread's signal and scratch likewise.
const THREAD_BYTES: usize = 2 * size_of::<Complex64>();

/// Transforms along the last axis, in about `workspace` bytes beside the input and the output.
pub(super) fn transform<T: Float>(lines: Tensor, direction: Direction, workspace: usize) -> Result<Tensor> {
    let (source, length) = (lines.contiguous()?, lines.length(-1)?);
    drop(lines);
    // Sizes of 2ᵏ and 3·2ᵏ are fast. With 1.5n, the whole matrix is one block.
    let sizes = (2..usize::BITS - 2).flat_map(|power| [2 << power, 3 << power]);
    let affordable = sizes.take_while(|&size: &usize| size <= workspace / (PLAN_BYTES + THREAD_BYTES));
    let size = affordable.fold(8, |chosen, size| if chosen > length + length / 2 { chosen } else { size });
    let _tables = Reservation::new(PLAN_BYTES * size)?;
    let plan = Plan::new(length, size, direction);

    let mut out = Buffer::<T>::zeroed(source.len())?;
    let jobs = source.as_slice::<T>()?.chunks(length).zip(out.chunks_mut(length));
    let work_len = size + plan.fft.get_inplace_scratch_len();
    let make_work = || Ok((Reservation::new(work_len * size_of::<Complex64>())?, vec![Complex64::ZERO; work_len]));
    let threads = ((workspace / size - PLAN_BYTES) / THREAD_BYTES).clamp(1, parallel::threads());
    parallel::with_threads(threads, || {
        parallel::try_for_each_with(jobs, make_work, |(_, work), (line, out)| {
            plan.transform(line, out, work);
            Ok(())
        })
    })?;
    Tensor::from_buffer(out, source.shape())
}

struct Plan {
    direction: Direction,
    length: usize,
    /// The numbers of inputs and of outputs of the matrix, and of one block.
    sides: [usize; 2],
    block: [usize; 2],
    roots: Roots,
    fft: Arc<dyn Fft<f64>>,
    /// The spectrum of the chirp, with all constant factors.
    filter: Vec<Complex64>,
}

impl Plan {
    fn new(length: usize, size: usize, direction: Direction) -> Self {
        let frequencies = length / 2 + 1;
        let short = frequencies.div_ceil(frequencies.div_ceil(size / 2));
        let (mut sides, mut block) = ([length, frequencies], [size - short, short]);
        if direction == Direction::Inverse {
            sides.reverse();
            block.reverse();
        }
        let (roots, fft) = (Roots::new(4 * length), FftPlanner::new().plan_fft_forward(size));
        let (mut filter, norm) = (vec![Complex64::ZERO; size], (2.0 / length as f64).sqrt() / size as f64);
        // t − s runs from 1 − block[0] to block[1] − 1, and wraps around.
        let (ahead, behind) = filter.split_at_mut(block[1]);
        ahead.iter_mut().zip(roots.chirp(0, 0)).for_each(|(to, root)| *to = root.conj() * norm);
        behind.iter_mut().rev().zip(roots.chirp(0, 0).skip(1)).for_each(|(to, root)| *to = root.conj() * norm);
        fft.process(&mut filter);
        Self { direction, length, sides, block, roots, fft, filter }
    }

    /// Adds the transform of `line` to `out`.
    fn transform<T: Float>(&self, line: &[T], out: &mut [T], work: &mut [Complex64]) {
        let (signal, scratch) = work.split_at_mut(self.filter.len());
        // Beside ω^(4jk) there is ω^k, which goes to the side of the frequencies.
        let (of_input, of_output) = if self.direction == Direction::Forward { (0, 1) } else { (1, 0) };
        for outputs in blocks(self.sides[1], self.block[1]) {
            for inputs in blocks(self.sides[0], self.block[0]) {
                let (a, b) = (inputs.start as u128, outputs.start as u128);
                let before = inputs.clone().zip(self.roots.chirp(of_input * a, 4 * b + of_input));
                signal.iter_mut().zip(before).for_each(|(to, (index, root))| *to = self.read(line, index) * root);
                signal[inputs.len()..].fill(Complex64::ZERO);

                // The inverse Fourier transform is the forward one between two conjugations.
                self.fft.process_with_scratch(signal, scratch);
                signal.iter_mut().zip(&self.filter).for_each(|(value, filter)| *value = (*value * filter).conj());
                self.fft.process_with_scratch(signal, scratch);

                let after = outputs.clone().zip(self.roots.chirp((4 * a + of_output) * b, 4 * a + of_output));
                signal.iter().zip(after).for_each(|(value, (index, root))| self.add(out, index, value.conj() * root));
            }
        }
    }

    fn read<T: Float>(&self, line: &[T], index: usize) -> Complex64 {
        match self.direction {
            Direction::Forward => line[self.place(index)].as_f64().into(),
            Direction::Inverse if index == 0 => (line[0].as_f64() * FRAC_1_SQRT_2).into(),
            Direction::Inverse if 2 * index == self.length => line[index].as_f64().into(),
            Direction::Inverse => Complex64::new(line[index].as_f64(), line[self.length - index].as_f64()),
        }
    }

    fn add<T: Float>(&self, out: &mut [T], index: usize, value: Complex64) {
        let mut add = |place: usize, term: f64| out[place] = T::from_f64(out[place].as_f64() + term);
        match self.direction {
            Direction::Inverse => add(self.place(index), value.re),
            Direction::Forward if index == 0 => add(0, value.re * FRAC_1_SQRT_2),
            Direction::Forward if 2 * index == self.length => add(index, value.re),
            Direction::Forward => {
                add(index, value.re);
                add(self.length - index, -value.im);
            }
        }
    }

    /// Where vⱼ is in the line.
    fn place(&self, j: usize) -> usize {
        if 2 * j < self.length { 2 * j } else { 2 * (self.length - j) - 1 }
    }
}

fn blocks(count: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(step).map(move |start| start..count.min(start + step))
}

/// The powers of ω = exp(−2πi/period), each the product of entries in two tables of about √period.
struct Roots {
    period: usize,
    shift: u32,
    coarse: Vec<Complex64>,
    fine: Vec<Complex64>,
}

impl Roots {
    fn new(period: usize) -> Self {
        let root = |power: usize| {
            let (sin, cos) = libm::sincos(TAU * power as f64 / period as f64);
            Complex64::new(cos, -sin)
        };
        let shift = period.ilog2() / 2;
        let (coarse, fine) = ((0..period).step_by(1 << shift).map(root).collect(), (0..1 << shift).map(root).collect());
        Self { period, shift, coarse, fine }
    }

    /// ω^(constant + linear·s + 2s²) for s = 0, 1, …. The powers are reduced in integers, so they lose no digits.
    fn chirp(&self, constant: u128, linear: u128) -> impl Iterator<Item = Complex64> {
        let [mut power, mut step] = [constant, linear + 2].map(|value| (value % self.period as u128) as usize);
        let wrap = |sum: usize| if sum < self.period { sum } else { sum - self.period };
        std::iter::repeat_with(move || {
            let root = self.coarse[power >> self.shift] * self.fine[power & ((1 << self.shift) - 1)];
            (power, step) = (wrap(power + step), wrap(step + 4));
            root
        })
    }
}
