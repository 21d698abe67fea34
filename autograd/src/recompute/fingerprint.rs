//! A few numbers that tell how far a recomputed tensor is from the original, element by element.
//!
//! The bits of a float grow with the logarithm of its size. Each element adds a triangle wave of them to one of
//! [`LANES`] sums: |bits·frequency + phase|, in wrapping signed integers, with a pseudo-random phase for each position.
//! A small relative change moves that term in proportion, and any larger one by a bounded amount, with a random sign.
//! So the squared changes of the sums add up to an estimate of Σ min(relative change, [`Fingerprint::UNRELATED`])².

use std::num::Wrapping;
use std::ops::AddAssign;

use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Result, Shape, Tensor, located, with_simd};

use crate::Saved;

const LANES: usize = 16;
/// A region has about this many elements, or more if there would be over [`MOST_REGIONS`].
const REGION: usize = 1 << 16;
const MOST_REGIONS: usize = 64;

/// The wave repeats after a relative change of about 2%. These are odd, and their low bits are such that doubling or
/// halving an element moves it far along the wave.
const FREQUENCY_F32: u32 = 0x48c3;
const FREQUENCY_F64: u64 = 0x2_461d;
/// The terms lose this many low bits, which leaves room for their sums.
const HEADROOM: u32 = 12;
/// 2³² over the golden ratio.
const GOLDEN: u32 = 0x9e37_79b9;

const DTYPES: &[DType] =
    &[DType::F32, DType::F64, DType::BF16, DType::F16, DType::I64, DType::U32, DType::U8, DType::Bool];

cuda::program! {
    static FINGERPRINT: DTYPES = [include_str!("fingerprint.cu")];
}

/// Stands in for a tensor that is not kept, when a recomputed one is to be compared with it.
///
/// Every element takes part and is measured against its own size, so no huge, infinite or NaN element hides a change
/// in another. It takes at most 9 KiB, and does not depend on the number of threads.
#[derive(Clone, Debug, Hash, Saved)]
pub struct Fingerprint {
    shape: Shape,
    /// The axes in the original's order in memory, in which the elements are read.
    order: Vec<usize>,
    regions: Vec<Region>,
}

/// The sums of a run of elements, as fractions of 2⁶⁴.
#[derive(Clone, Copy, Debug, Default, Hash, Saved)]
struct Region {
    len: usize,
    sums: [u64; LANES],
}

#[located]
impl Fingerprint {
    /// The [distance](Self::distance) of unrelated tensors. No element's error counts for more.
    pub const UNRELATED: f64 = 4e-3;

    /// The fingerprint of `original`. It waits for a GPU.
    pub fn of(original: &Tensor) -> Result<Self> {
        let order = original.memory_order();
        Ok(Self { shape: original.shape().clone(), regions: regions(original, &order)?, order })
    }

    /// The shape of the original.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Estimates the root mean square of the elements' relative errors, each capped at [`UNRELATED`](Self::UNRELATED).
    /// A large tensor is judged by the worst of up to 64 regions. It waits for a GPU.
    ///
    /// The distance is 0 for equal values with any strides, and infinite for another shape. All NaNs are equal, and so
    /// are both zeros. `recomputed` must have the original's dtype and device.
    pub fn distance(&self, recomputed: &Tensor) -> Result<f64> {
        if *recomputed.shape() != self.shape {
            return Ok(f64::INFINITY);
        }
        let regions = regions(recomputed, &self.order)?;
        Ok(self.regions.iter().zip(&regions).map(|(own, other)| own.distance(other)).fold(0.0, f64::max))
    }

    /// Whether `repeated`, computed in the very same way as the original, has its values. On the CPU they must be
    /// equal. A GPU adds atomically in any order, so there the distance may be 10⁻⁵, or 10⁻⁸ in `f64`.
    /// In half precision such a difference shows as another rounding, which one element in 16 may have.
    pub fn matches(&self, repeated: &Tensor) -> Result<bool> {
        let tolerance = match repeated.dtype() {
            DType::F32 if repeated.is_cuda() => 1e-5,
            DType::F64 if repeated.is_cuda() => 1e-8,
            DType::BF16 | DType::F16 if repeated.is_cuda() => Self::UNRELATED / 4.0,
            _ => 0.0,
        };
        Ok(self.distance(repeated)? <= tolerance)
    }
}

impl Region {
    fn of(piece: &Tensor, index: usize) -> Result<Self> {
        let (piece, first) = (piece.widened()?.contiguous()?, (index * REGION) as u32);
        let sums = if piece.dtype() == DType::F32 {
            let values = piece.as_slice()?;
            with_simd!(_ => lane_sums(values, first, term_f32)).map(|sum| u64::from(sum) << 32)
        } else {
            let piece = piece.to_dtype(DType::F64)?;
            let values = piece.as_slice()?;
            with_simd!(_ => lane_sums(values, first, term_f64))
        };
        Ok(Self { len: piece.len(), sums })
    }

    fn join(self, other: &Self) -> Self {
        let sums = std::array::from_fn(|lane| self.sums[lane].wrapping_add(other.sums[lane]));
        Self { len: self.len + other.len, sums }
    }

    fn distance(&self, other: &Self) -> f64 {
        // Terms are uniform up to `largest`, so the difference of two unrelated ones has the variance largest²/6.
        let largest = (1u64 << (63 - HEADROOM)) as f64;
        let changes = self.sums.iter().zip(other.sums).map(|(own, other)| own.wrapping_sub(other) as i64 as f64);
        let squares: f64 = changes.map(|change| (change / largest).powi(2)).sum();
        Fingerprint::UNRELATED * (6.0 * squares / self.len as f64).sqrt()
    }
}

fn regions(tensor: &Tensor, order: &[usize]) -> Result<Vec<Region>> {
    let tensor = tensor.permute(order.iter().copied())?;
    if tensor.is_empty() {
        return Ok(Vec::new());
    }
    if tensor.is_cuda() {
        return regions_on_gpu(&tensor);
    }
    let mut pieces = Vec::new();
    cut(tensor, &mut pieces)?;
    let parts = parallel::try_map(pieces.iter().enumerate(), |(index, piece)| Region::of(piece, index))?;
    let groups = parts.chunks(parts.len().div_ceil(MOST_REGIONS));
    Ok(groups.map(|group| group.iter().fold(Region::default(), Region::join)).collect())
}

/// Halves by the shape alone, so that a strided tensor is read through small contiguous copies.
fn cut(tensor: Tensor, pieces: &mut Vec<Tensor>) -> Result<()> {
    match tensor.shape().iter().position(|&length| length > 1).filter(|_| tensor.len() > REGION) {
        Some(axis) => tensor.chunk(axis, 2)?.into_iter().try_for_each(|half| cut(half, pieces))?,
        None => pieces.push(tensor),
    }
    Ok(())
}

#[inline(always)]
fn lane_sums<T: Copy, Word: Copy + Default>(values: &[T], first: u32, term: impl Fn(T, u32) -> Word) -> [Word; LANES]
where
    Wrapping<Word>: AddAssign<Word>,
{
    let mut sums = [Wrapping(Word::default()); LANES];
    let mut counters: [u32; LANES] = std::array::from_fn(|lane| first.wrapping_add(lane as u32).wrapping_mul(GOLDEN));
    let (rows, rest) = values.as_chunks::<LANES>();
    for row in rows {
        for lane in 0..LANES {
            sums[lane] += term(row[lane], phase(counters[lane]));
            counters[lane] = counters[lane].wrapping_add(GOLDEN.wrapping_mul(LANES as u32));
        }
    }
    for ((sum, &value), counter) in sums.iter_mut().zip(rest).zip(counters) {
        *sum += term(value, phase(counter));
    }
    sums.map(|sum| sum.0)
}

/// Evenly spaced phases would cancel on constant data, so the counter is scrambled.
#[inline(always)]
fn phase(counter: u32) -> u32 {
    (counter ^ counter >> 15).wrapping_mul(GOLDEN)
}

#[inline(always)]
fn term_f32(value: f32, phase: u32) -> u32 {
    // Adding 0 turns −0 into 0.
    let bits = if value.is_nan() { u32::MAX } else { (value + 0.0).to_bits() };
    bits.wrapping_mul(FREQUENCY_F32).wrapping_add(phase).cast_signed().unsigned_abs() >> HEADROOM
}

#[inline(always)]
fn term_f64(value: f64, phase: u32) -> u64 {
    let bits = if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    bits.wrapping_mul(FREQUENCY_F64).wrapping_add(u64::from(phase) << 32).cast_signed().unsigned_abs() >> HEADROOM
}

fn regions_on_gpu(x: &Tensor) -> Result<Vec<Region>> {
    let count = (x.len() / REGION).clamp(1, MOST_REGIONS);
    let len = x.len().div_ceil(count);
    // A thread takes about 16 elements.
    let threads = len.div_ceil(16).min(256).next_multiple_of(32);
    let grid = Grid::new_3d([len.div_ceil(16 * threads), count, 1], [threads, 1, 1]);
    let mut sums = Tensor::zeros_on([count, LANES], DType::I64, x.device())?;
    FINGERPRINT.kernel("fingerprint", x)?.launch(grid, (&mut sums, x, x.len(), len))?;
    let sums = sums.to_vec::<i64>()?;
    Ok(sums.as_chunks().0.iter().map(|sums| Region { len, sums: sums.map(i64::cast_unsigned) }).collect())
}
