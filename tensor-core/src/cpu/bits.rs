//! One bit for each element, for an op whose gradient needs no more than a yes or a no.
//!
//! A block of 1,024 elements in row-major order is 32 rows of 32, and each column is one `u32`, with the first row in its
//! lowest bit. So packing and gating both run along vectors.

use std::array;
use std::hint::black_box;

use super::parallel::{self, GRAIN};
use super::rewrite;
use super::walk::{BLOCK, Walk};
use crate::memory::Buffer;
use crate::{Element, Result, Tensor, ensure, located, with_simd};

const LANES: usize = BLOCK / u32::BITS as usize;
const JOB_WORDS: usize = GRAIN / BLOCK * LANES;

/// The words that hold the bits of this many elements.
pub fn word_count(elements: usize) -> usize {
    elements.div_ceil(BLOCK) * LANES
}

/// The words whose bits say where `test` holds. The other inputs are broadcast to the first. Halves are read as `f32`.
#[located]
pub fn pack<T: Element, const N: usize>(inputs: [&Tensor; N], test: impl Fn([T; N]) -> bool + Sync) -> Result<Tensor> {
    let (len, mut sources) = (inputs[0].len(), Vec::new());
    for input in inputs {
        sources.push((input.source::<T>()?, Walk::of(&input.layout().broadcast_to(inputs[0].shape())?)));
    }
    let mut words = Buffer::<u32>::dirty(word_count(len))?;
    parallel::for_each(words.chunks_mut(JOB_WORDS).enumerate(), |(job, words)| {
        let mut spares = [[T::default(); BLOCK]; N];
        for (words, first) in words.as_chunks_mut::<LANES>().0.iter_mut().zip((job * GRAIN..).step_by(BLOCK)) {
            let mut blocks = [&[][..]; N];
            for ((block, spare), (data, walk)) in blocks.iter_mut().zip(&mut spares).zip(&sources) {
                *block = data.read(walk, 0, first, &mut spare[..BLOCK.min(len - first)]);
            }
            *words = with_simd!(_ => pack_block(blocks, &test));
        }
    });
    Tensor::from_buffer(words, [word_count(len)])
}

/// `x` where the bit is set and `otherwise(x)` elsewhere. It is written over `x` if it can be.
#[located]
pub fn gate<T: Element>(words: &Tensor, x: Tensor, otherwise: impl Fn(T) -> T + Sync) -> Result<Tensor> {
    let (words, needed) = (words.as_slice::<u32>()?, word_count(x.len()));
    ensure!(words.len() == needed, Shape, "gate: the shape {} needs {needed} words, got {}", x.shape(), words.len());
    let gated = rewrite(x, GRAIN / 4, &|job, values| {
        for (words, block) in words[job * JOB_WORDS / 4..].as_chunks().0.iter().zip(values.chunks_mut(BLOCK)) {
            with_simd!(_ => gate_block(words, block, &otherwise));
        }
        Ok(())
    });
    Ok(gated?.0)
}

#[inline(always)]
fn pack_block<T: Copy, const N: usize>(blocks: [&[T]; N], test: &impl Fn([T; N]) -> bool) -> [u32; LANES] {
    let (mut packed, len) = ([0; LANES], blocks[0].len());
    for bit in 0..len / LANES {
        let rows: [&[T; LANES]; N] = array::from_fn(|input| &blocks[input].as_chunks().0[bit]);
        for (lane, word) in packed.iter_mut().enumerate() {
            *word |= if test(array::from_fn(|input| rows[input][lane])) { 1 << bit } else { 0 };
        }
    }
    let mut words = packed;
    for (word, index) in words.iter_mut().zip(len / LANES * LANES..len) {
        *word |= u32::from(test(blocks.map(|block| block[index]))) << (len / LANES);
    }
    words
}

#[inline(always)]
fn gate_block<T: Copy>(words: &[u32; LANES], block: &mut [T], otherwise: &impl Fn(T) -> T) {
    let choose = |word: u32, bit: usize, value: T| if word & (1 << bit) == 0 { otherwise(value) } else { value };
    let (rows, rest) = block.as_chunks_mut::<LANES>();
    for (bit, row) in rows.iter_mut().enumerate() {
        // Without the hint, the compiler runs its vectors down the columns, and gathers.
        let (mut gated, bit) = (*row, black_box(bit));
        for lane in 0..LANES {
            gated[lane] = choose(words[lane], bit, gated[lane]);
        }
        *row = gated;
    }
    rest.iter_mut().zip(words).for_each(|(value, &word)| *value = choose(word, rows.len(), *value));
}
