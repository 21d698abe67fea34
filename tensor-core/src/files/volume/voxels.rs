//! From stored numbers to a tensor, in any format.

use super::Stream;
use crate::files::input::Input;
use crate::files::{ByteOrder, Encoding, compressed, read_raw};
use crate::{DType, Element, Result, Shape, Tensor, ensure, with_element};

/// Voxels that are converted at once.
const CHUNK: usize = 1 << 13;

/// What a header says about its numbers.
pub(in crate::files) struct Voxels {
    /// The stored axes, from the one that varies fastest.
    pub lengths: Shape,
    /// For each axis of the tensor, which of those it is.
    pub axes: Vec<usize>,
    pub encoding: Encoding,
    pub order: ByteOrder,
    /// The slope and the intercept, if they change anything.
    pub scaling: Option<[f64; 2]>,
    /// The bytes of the stream that come before them.
    pub start: u64,
    /// The most that may come after them. More means that a length in the header is too low.
    pub padding: u64,
}

impl Voxels {
    /// Unscaled numbers that fill their stream, but for a line ending. Each voxel's components lie side by side.
    pub(in crate::files) fn new(
        sides: &[usize],
        components: usize,
        encoding: Encoding,
        order: ByteOrder,
    ) -> Result<Self> {
        let first = usize::from(components != 1);
        let lengths: Shape = [components][..first].iter().chain(sides).copied().collect();
        ensure!(!lengths.contains(&0), Format, "each axis needs at least one voxel, got the lengths {lengths}");
        lengths.element_count()?;
        let axes = (first..lengths.len()).chain(0..first).collect();
        Ok(Self { lengths, axes, encoding, order, scaling: None, start: 0, padding: 2 })
    }

    pub(in crate::files) fn bytes(&self) -> u64 {
        self.lengths.iter().product::<usize>() as u64 * self.encoding.size() as u64
    }

    /// The narrowest float that holds the values as they are.
    pub(super) fn float_dtype(&self) -> DType {
        let is_narrow = self.encoding.size() <= 2 || self.encoding == Encoding::F32;
        if is_narrow && self.scaling.is_none() { DType::F32 } else { DType::F64 }
    }

    pub(in crate::files) fn read(&self, mut stream: Stream, dtype: Option<DType>) -> Result<Tensor> {
        stream.ensure_holds(self.start.saturating_add(self.bytes()), self.padding)?;
        stream.input()?.parse(|input| self.read_from(input, dtype.unwrap_or(self.float_dtype())))
    }

    /// The input must be known to be long enough.
    pub(super) fn read_from(&self, input: &mut Input, dtype: DType) -> Result<Tensor> {
        compressed::skip_to(input, self.start)?;
        let shape = self.lengths.iter().rev().copied().collect();
        let reversed = match (dtype, self.encoding, self.scaling) {
            // Passing through `f64` would round these.
            (DType::I64, Encoding::I64 | Encoding::U64, None) => read_raw(input, self.encoding, self.order, shape),
            _ => with_element!(dtype.widened(), T => self.decode::<T>(input, shape)?.to_dtype(dtype)),
        }?;
        compressed::finish(input, self.padding)?;
        reversed.permute(self.axes.iter().map(|axis| self.axes.len() - 1 - axis))?.contiguous()
    }

    fn decode<T: Element>(&self, input: &mut Input, shape: Shape) -> Result<Tensor> {
        let size = self.encoding.size();
        let (mut voxels, mut stored) = (T::output_buffer(shape.element_count()?)?, vec![0; CHUNK * size]);
        for voxels in voxels.chunks_mut(CHUNK) {
            let stored = &mut stored[..voxels.len() * size];
            input.fill(stored, "the voxels")?;
            for (voxel, bytes) in voxels.iter_mut().zip(stored.chunks_exact(size)) {
                let value = self.encoding.decode(bytes, self.order);
                let value = self.scaling.map_or(value, |[slope, intercept]| slope * value + intercept);
                let is_whole = !T::DTYPE.is_float()
                    && self.scaling.is_some()
                    && (value - value.round()).abs() <= self.quantisation_error(value);
                let value = if is_whole { value.round() } else { value };
                *voxel = T::from_f64(value);
                // `i64::MAX` would pass for 2⁶³, to which it rounds.
                ensure!(
                    T::DTYPE.is_float() || (voxel.as_f64() == value && value < i64::MAX as f64),
                    DType,
                    "{} cannot hold the voxel {value:?}",
                    T::DTYPE
                );
            }
        }
        Tensor::from_buffer(voxels, shape)
    }

    /// How far from a whole number its stored form may lie. nibabel spreads labels over the range of an integer type, which
    /// moves each by up to half a step, and by the rounding of the slope and the intercept.
    fn quantisation_error(&self, value: f64) -> f64 {
        match self.scaling {
            Some([slope, intercept])
                if slope.abs() < 1.0 && !matches!(self.encoding, Encoding::F32 | Encoding::F64) =>
            {
                slope.abs() / 2.0 + (2.0 * f64::from(f32::EPSILON) * (value.abs() + intercept.abs())).min(1e-2)
            }
            _ => 0.0,
        }
    }
}
