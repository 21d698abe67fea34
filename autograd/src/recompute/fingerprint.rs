//! A few numbers that tell how far a recomputed tensor is from the original.

use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::{DType, Element, RandomStream, Result, Tensor, with_element};

use crate::Saved;

const PROJECTIONS: usize = 8;

cuda::program! {
    static FINGERPRINT: cuda::ELEMENTS = [include_str!("fingerprint.cu")];
}

/// A strided tensor is read through contiguous copies of this many elements.
const PIECE: usize = 1 << 15;

/// The signs that each byte stands for.
static SIGNS: [[f64; PROJECTIONS]; 256] = {
    let mut signs = [[1.0; PROJECTIONS]; 256];
    let mut entry = 0;
    while entry < 256 * PROJECTIONS {
        let (byte, bit) = (entry / PROJECTIONS, entry % PROJECTIONS);
        signs[byte][bit] -= (byte >> bit & 1) as f64 * 2.0;
        entry += 1;
    }
    signs
};

/// A tensor's norm, and eight sums of its elements with fixed pseudo-random signs, in `f64`.
///
/// The mean square of the change in such a sum is the squared distance between two tensors. Every element takes part,
/// so an error in a few of them is seen, which sampling would miss. Strides make no difference, but the signs
/// differ between the CPU and a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Saved)]
pub struct Fingerprint {
    norm: f64,
    sums: [f64; PROJECTIONS],
}

impl Fingerprint {
    /// The fingerprint of the tensors taken together. It waits for a GPU.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Self> {
        let (on_gpu, on_host): (Vec<&Tensor>, Vec<&Tensor>) = tensors.into_iter().partition(|tensor| tensor.is_cuda());
        let mut pieces = Vec::new();
        on_host.into_iter().try_for_each(|tensor| cut(tensor.clone(), &mut pieces))?;
        let mut parts = parallel::try_map(pieces.iter().enumerate(), |(index, piece)| {
            let (piece, signs) = (piece.contiguous()?, RandomStream::new(index as u64));
            with_element!(piece.dtype(), T => Ok(Self::of_values(piece.as_slice::<T>()?, &signs)))
        })?;
        // All are queued before the first is waited for.
        let queued = on_gpu.into_iter().zip(pieces.len()..).map(|(tensor, index)| sums_on_gpu(tensor, index));
        for sums in queued.collect::<Result<Vec<_>>>()? {
            let sums = sums.to_vec::<f64>()?;
            parts.push(Self { norm: sums[0].sqrt(), sums: std::array::from_fn(|k| sums[1 + k]) });
        }
        Ok(parts.into_iter().fold(Self::default(), |total, part| Self {
            norm: total.norm.hypot(part.norm),
            sums: std::array::from_fn(|k| total.sums[k] + part.sums[k]),
        }))
    }

    /// The Euclidean norm. It is not finite if an element was not.
    pub fn norm(&self) -> f64 {
        self.norm
    }

    /// An estimate of the Euclidean distance between two tensors of one shape, usually within a factor of two.
    pub fn distance(&self, other: &Self) -> f64 {
        let squares = self.sums.iter().zip(other.sums).map(|(own, other)| (own - other).powi(2));
        (squares.sum::<f64>() / PROJECTIONS as f64).sqrt()
    }

    fn of_values<T: Element>(values: &[T], signs: &RandomStream) -> Self {
        let (mut squares, mut sums) = (0.0, [0.0; PROJECTIONS]);
        for (group, index) in values.chunks(16).zip(0..) {
            let bytes = signs.block(index).map(u32::to_le_bytes);
            for (value, &byte) in group.iter().map(|value| value.as_f64()).zip(bytes.as_flattened()) {
                squares += value * value;
                sums = std::array::from_fn(|k| sums[k] + value * SIGNS[usize::from(byte)][k]);
            }
        }
        Self { norm: squares.sqrt(), sums }
    }
}

/// The sum of the squares, then the signed sums.
fn sums_on_gpu(x: &Tensor, index: usize) -> Result<Tensor> {
    let threads = x.len().div_ceil(16).clamp(1, 256).next_multiple_of(32);
    let blocks = x.len().div_ceil(16 * threads).min(1024);
    let mut totals = cuda::dirty([blocks, 1 + PROJECTIONS], DType::F64, x.device())?;
    let arguments = (&mut totals, x, x.len(), &RandomStream::new(index as u64));
    FINGERPRINT.kernel("fingerprint", x)?.launch(Grid::new(blocks, threads), arguments)?;
    totals.sum_over(0)
}

/// Halves by the shape alone. Axis 1 goes last, so the pieces have long runs whether channels lie first or last.
fn cut(tensor: Tensor, pieces: &mut Vec<Tensor>) -> Result<()> {
    if tensor.len() <= PIECE {
        pieces.push(tensor);
        return Ok(());
    }
    let axis = (0..tensor.rank()).find(|&axis| axis != 1 && tensor.shape()[axis] > 1).unwrap_or(1);
    tensor.chunk(axis, 2)?.into_iter().try_for_each(|half| cut(half, pieces))
}
