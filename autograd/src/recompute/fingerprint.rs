//! A few numbers that tell how far a recomputed tensor is from the original.

use tensor_core::cpu::parallel;
use tensor_core::{Element, RandomStream, Result, Tensor, with_element};

use crate::Saved;

const PROJECTIONS: usize = 8;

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
/// so an error in a few of them is seen, which sampling would miss. Strides make no difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Saved)]
pub struct Fingerprint {
    norm: f64,
    sums: [f64; PROJECTIONS],
}

impl Fingerprint {
    /// The fingerprint of the tensors taken together.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Self> {
        let mut pieces = Vec::new();
        tensors.into_iter().try_for_each(|tensor| cut(tensor.clone(), &mut pieces))?;
        let parts = parallel::try_map(pieces.iter().enumerate(), |(index, piece)| {
            let (piece, signs) = (piece.contiguous()?, RandomStream::new(index as u64));
            with_element!(piece.dtype(), T => Ok(Self::of_values(piece.as_slice::<T>()?, &signs)))
        })?;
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

/// Halves by the shape alone. Axis 1 goes last, so the pieces have long runs whether channels lie first or last.
fn cut(tensor: Tensor, pieces: &mut Vec<Tensor>) -> Result<()> {
    if tensor.len() <= PIECE {
        pieces.push(tensor);
        return Ok(());
    }
    let axis = (0..tensor.rank()).find(|&axis| axis != 1 && tensor.shape()[axis] > 1).unwrap_or(1);
    tensor.chunk(axis, 2)?.into_iter().try_for_each(|half| cut(half, pieces))
}
