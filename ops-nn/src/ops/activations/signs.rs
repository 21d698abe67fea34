//! One bit for each element of a rectifier's output, which is all that its gradient needs.

use std::cmp::Reverse;

use autograd::{AnyOrderOp, Backward, Forward, One, Saved, Var, apply};
use tensor_core::cpu::parallel::{self, GRAIN};
use tensor_core::cuda::{self, Grid};
use tensor_core::memory::Buffer;
use tensor_core::{DType, Float, Result, Tensor, with_float, with_simd};

use crate::ops::launch::in_place;

cuda::program! {
    static SIGNS: cuda::FLOATS = [include_str!("signs.cu")];
}

/// A block of elements is 32 rows of this many, and each column is one word. So both loops run along vectors.
const LANES: usize = 32;
const BLOCK: usize = LANES * u32::BITS as usize;

#[derive(Clone, Copy, Saved)]
pub(super) struct Rectifier {
    /// The slope below 0. Without one, the gradient there is 0 whatever the cotangent, and NaN counts as above.
    pub leak: Option<f64>,
}

/// As an op, it multiplies by the rectifier's slopes, and is its own adjoint.
#[derive(Clone, Saved)]
pub(super) struct Signs {
    rectifier: Rectifier,
    /// The axes in the output's order in memory, in which the bits lie.
    order: Vec<usize>,
    words: Tensor,
}

impl Signs {
    pub(super) fn of(y: &Tensor, rectifier: Rectifier) -> Result<Self> {
        let mut order: Vec<usize> = (0..y.rank()).collect();
        order.sort_by_key(|&axis| Reverse(y.strides()[axis]));
        let (y, leaks) = (y.permute(order.iter().copied())?.contiguous()?, rectifier.leak.is_some());
        let count = y.len().div_ceil(BLOCK) * LANES;
        if y.is_cuda() {
            let mut words = cuda::dirty([count], DType::U32, y.device())?;
            SIGNS.kernel("pack", &y)?.launch(Grid::cover(count), (&mut words, &y, y.len(), count, leaks))?;
            return Ok(Self { rectifier, order, words });
        }
        let mut words = Buffer::<u32>::dirty(count)?;
        with_float!(y.dtype(), T => {
            let jobs = words.chunks_mut(GRAIN / BLOCK * LANES).zip(y.as_slice::<T>()?.chunks(GRAIN));
            parallel::for_each(jobs, |(words, y)| with_simd!(_ => match leaks {
                true => pack(words, y, |y| y > 0.0),
                false => pack(words, y, |y| y > 0.0 || y.is_nan()),
            }));
            Ok(())
        })?;
        Ok(Self { rectifier, order, words: Tensor::from_buffer(words, [count])? })
    }

    fn gate(&self, mut dy: Tensor) -> Result<Tensor> {
        let leak = self.rectifier.leak;
        if dy.is_cuda() {
            let (kernel, count, word_count) = (SIGNS.kernel("gate", &dy)?, dy.len(), self.words.len());
            let (mut dx, dy) = in_place(dy)?;
            let arguments = (&mut dx, dy.as_ref(), &self.words, count, word_count, leak.is_some(), leak.unwrap_or(0.0));
            return kernel.launch(Grid::cover(word_count), arguments).map(|()| dx);
        }
        with_float!(dy.dtype(), T => {
            let jobs = self.words.as_slice()?.chunks(GRAIN / BLOCK * LANES).zip(dy.as_slice_mut::<T>()?.chunks_mut(GRAIN));
            parallel::for_each(jobs, |(words, dy)| with_simd!(_ => match leak {
                Some(leak) => gate(words, dy, |dy| leak as T * dy),
                None => gate(words, dy, |_| 0.0),
            }));
            Ok(dy)
        })
    }
}

#[inline(always)]
fn pack<T: Float>(words: &mut [u32], values: &[T], is_above: impl Fn(T) -> bool) {
    for (words, block) in words.as_chunks_mut::<LANES>().0.iter_mut().zip(values.chunks(BLOCK)) {
        let (mut packed, (rows, rest)) = ([0; LANES], block.as_chunks::<LANES>());
        for (bit, row) in rows.iter().enumerate() {
            for lane in 0..LANES {
                packed[lane] |= if is_above(row[lane]) { 1 << bit } else { 0 };
            }
        }
        *words = packed;
        words.iter_mut().zip(rest).for_each(|(word, &value)| *word |= u32::from(is_above(value)) << rows.len());
    }
}

#[inline(always)]
fn gate<T: Float>(words: &[u32], values: &mut [T], below: impl Fn(T) -> T) {
    let choose = |word: u32, bit: usize, value: T| if word & (1 << bit) == 0 { below(value) } else { value };
    for (words, block) in words.as_chunks::<LANES>().0.iter().zip(values.chunks_mut(BLOCK)) {
        let (rows, rest) = block.as_chunks_mut::<LANES>();
        for (bit, row) in rows.iter_mut().enumerate() {
            let mut gated = *row;
            for lane in 0..LANES {
                gated[lane] = choose(words[lane], bit, gated[lane]);
            }
            *row = gated;
        }
        rest.iter_mut().zip(words).for_each(|(value, &word)| *value = choose(word, rows.len(), *value));
    }
}

impl AnyOrderOp for Signs {
    const NAME: &str = "rectifier_slope";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, mut dy: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        dy = dy.permute(self.order.iter().copied())?;
        let back = (0..self.order.len()).filter_map(|axis| self.order.iter().position(|&moved| moved == axis));
        Ok((self.gate(dy)?.permute(back)?, self))
    }

    fn backward<'t>(signs: Self, dz: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(signs, dz)
    }
}
