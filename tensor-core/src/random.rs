//! Counter-based random numbers.

use std::f64::consts::TAU;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::cpu::parallel;
use crate::cuda::kernels::{self, Distribution};
use crate::{
    Context, DType, Device, Element, Result, Shape, Tensor, bf16, ensure, f16, located, with_float, with_simd,
};

/// Philox blocks that are computed side by side, which lets the rounds vectorise.
const LANES: usize = 64;

/// A source of random tensors, by Philox4x32-10 (Salmon et al., SC 2011).
///
/// Each value is a function of the stream's key, the number of the draw and the element's index. So it does not
/// depend on the number of threads, a copy of the stream repeats it, and the stream is two numbers to save.
///
/// ```
/// use tensor_core::{DType, RandomStream};
///
/// let mut random = RandomStream::new(7);
/// let mut copy = random.clone();
/// assert_eq!(random.normal([4], DType::F32)?.to_vec::<f32>()?, copy.normal([4], DType::F32)?.to_vec::<f32>()?);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RandomStream {
    key: u64,
    draws: u64,
}

#[located]
impl RandomStream {
    /// The stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self { key: seed, draws: 0 }
    }

    /// An independent stream for each `label`, such as a step, an epoch or a shard. This stream does not move.
    #[must_use]
    pub fn derive(&self, label: u64) -> Self {
        // No run makes 2⁶³ draws, so these blocks are never a draw's.
        Self::new(Self { key: self.key, draws: !self.draws }.wide_block(label)[0])
    }

    /// An independent stream, at the cost of one draw.
    pub fn fork(&mut self) -> Self {
        Self::new(self.next_draw().wide_block(0)[0])
    }

    /// The four random words at `index` in the coming draw, for kernels that make their own numbers. Call it on a
    /// [fork](RandomStream::fork), since it does not move the stream.
    #[inline(always)]
    pub fn block(&self, index: u64) -> [u32; 4] {
        let mut words = [index as u32, (index >> 32) as u32, self.draws as u32, (self.draws >> 32) as u32];
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let (first, second) = (u64::from(words[0]) * 0xD251_1F53, u64::from(words[2]) * 0xCD9E_8D57);
            words = [
                (second >> 32) as u32 ^ words[1] ^ key[0],
                second as u32,
                (first >> 32) as u32 ^ words[3] ^ key[1],
                first as u32,
            ];
            key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
        }
        words
    }

    /// One number, uniform on [0, 1).
    pub fn next_f64(&mut self) -> f64 {
        unit(self.next_draw().wide_block(0)[0], f64::MANTISSA_DIGITS)
    }

    /// Floats that are uniform on [0, 1). All dtypes give the same values, each to its own precision.
    pub fn uniform(&mut self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        let digits = significant_bits(dtype);
        with_float!(dtype.widened(), T => {
            self.draw(shape.into(), |bits| bits.map(|bits| T::from_f64(unit(bits, digits))))
        })
        .and_then(|x| x.to_dtype(dtype))
        .context("uniform")
    }

    /// Floats from the standard normal distribution. All dtypes give the same values, each to its own precision.
    pub fn normal(&mut self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        // Box and Muller's transform, with libm's functions because they give the same bits on every system.
        let pair = |bits: [u64; 2]| {
            let [u, v] = bits.map(|bits| unit(bits, f64::MANTISSA_DIGITS));
            let (radius, (sin, cos)) = ((-2.0 * libm::log(1.0 - u)).sqrt(), libm::sincos(TAU * v));
            [radius * cos, radius * sin]
        };
        with_float!(dtype.widened(), T => self.draw(shape.into(), |bits| pair(bits).map(T::from_f64)))
            .and_then(|x| x.to_dtype(dtype))
            .context("normal")
    }

    /// `i64`s that are uniform on `range`, up to a bias of its length over 2⁶⁴.
    pub fn integers(&mut self, shape: impl Into<Shape>, range: Range<i64>) -> Result<Tensor> {
        ensure!(!range.is_empty(), Argument, "integers: the range {range:?} is empty");
        let count = range.end.abs_diff(range.start);
        self.draw(shape.into(), |bits| bits.map(|bits| range.start.wrapping_add_unsigned(below(bits, count))))
    }

    /// [`RandomStream::uniform`] on `device`, with the same values.
    pub fn uniform_on(&mut self, shape: impl Into<Shape>, dtype: DType, device: Device) -> Result<Tensor> {
        if !device.is_cuda() || !dtype.is_float() {
            return self.uniform(shape, dtype);
        }
        self.draw_on(shape.into(), Distribution::Uniform(dtype), device).context("uniform")
    }

    /// [`RandomStream::normal`] on `device`, with the same values up to rounding.
    pub fn normal_on(&mut self, shape: impl Into<Shape>, dtype: DType, device: Device) -> Result<Tensor> {
        if !device.is_cuda() || !dtype.is_float() {
            return self.normal(shape, dtype);
        }
        self.draw_on(shape.into(), Distribution::Normal(dtype), device).context("normal")
    }

    /// [`RandomStream::integers`] on `device`, with the same values.
    pub fn integers_on(&mut self, shape: impl Into<Shape>, range: Range<i64>, device: Device) -> Result<Tensor> {
        if !device.is_cuda() || range.is_empty() {
            return self.integers(shape, range);
        }
        let distribution = Distribution::Integers { start: range.start, span: range.end.abs_diff(range.start) };
        self.draw_on(shape.into(), distribution, device).context("integers")
    }

    /// The `i64`s below `count`, shuffled.
    pub fn permutation(&mut self, count: usize) -> Result<Tensor> {
        let mut result = Tensor::from_fn([count], |index| index as i64).context("permutation")?;
        let (values, draw) = (result.as_slice_mut::<i64>()?, self.next_draw());
        for last in 1..count as u64 {
            values.swap(last as usize, below(draw.wide_block(last)[0], last + 1) as usize);
        }
        Ok(result)
    }

    /// The key and the number of the coming draw.
    pub(crate) fn state(&self) -> [u64; 2] {
        [self.key, self.draws]
    }

    fn draw_on(&mut self, shape: Shape, distribution: Distribution, device: Device) -> Result<Tensor> {
        let values = kernels::draw(self, shape, distribution, device)?;
        self.next_draw();
        Ok(values)
    }

    fn next_draw(&mut self) -> Self {
        let draw = self.clone();
        self.draws = self.draws.wrapping_add(1);
        draw
    }

    #[inline(always)]
    fn wide_block(&self, index: u64) -> [u64; 2] {
        let [a, b, c, d] = self.block(index).map(u64::from);
        [b << 32 | a, d << 32 | c]
    }

    /// Fills a tensor with two values from each block. A failure does not move the stream.
    fn draw<T: Element>(&mut self, shape: Shape, values: impl Fn([u64; 2]) -> [T; 2] + Sync) -> Result<Tensor> {
        const JOB: usize = parallel::GRAIN / 8;
        let mut out = T::output_buffer(shape.element_count()?)?;
        let draw = self.next_draw();
        parallel::for_each(out.chunks_mut(JOB).enumerate(), |(job, chunk)| {
            let mut blocks = [[0; 2]; LANES];
            for (out, first) in chunk.chunks_mut(2 * LANES).zip((job * JOB / 2..).step_by(LANES)) {
                draw.fill_blocks(first as u64, &mut blocks);
                for (out, &block) in out.chunks_mut(2).zip(&blocks) {
                    out.iter_mut().zip(values(block)).for_each(|(out, value)| *out = value);
                }
            }
        });
        Tensor::from_buffer(out, shape)
    }

    fn fill_blocks(&self, first: u64, blocks: &mut [[u64; 2]; LANES]) {
        with_simd!(_ => for (lane, block) in blocks.iter_mut().enumerate() {
            *block = self.wide_block(first + lane as u64);
        });
    }
}

pub(crate) fn significant_bits(float: DType) -> u32 {
    match float {
        DType::BF16 => bf16::MANTISSA_DIGITS,
        DType::F16 => f16::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    }
}

/// The leading `digits` bits as a fraction, which a float of that precision holds exactly.
#[inline(always)]
fn unit(bits: u64, digits: u32) -> f64 {
    (bits >> (64 - digits)) as i64 as f64 / (1u64 << digits) as f64
}

fn below(bits: u64, count: u64) -> u64 {
    ((u128::from(bits) * u128::from(count)) >> 64) as u64
}
