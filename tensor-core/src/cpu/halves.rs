//! How a kernel in `f32` reads and writes half precision: it widens a block, and rounds a block.

use std::ops::Range;

use bytemuck::checked;
use half::slice::HalfFloatSliceExt;

use super::parallel;
use super::walk::{BLOCK, Walk};
use crate::shape::Layout;
use crate::{DType, Element, Result, Tensor, bf16, f16, located, with_simd};

/// Elements that a kernel reads as `T`. They are halves only if `T` is `f32`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a, T> {
    Plain(&'a [T]),
    Half(DType, &'a [u16]),
}

/// Elements that a kernel writes as `T`.
pub(crate) enum Sink<'a, T> {
    Plain(&'a mut [T]),
    Half(DType, &'a mut [u16]),
}

impl Tensor {
    /// The whole storage, to read as `T`.
    #[inline]
    pub(crate) fn source<T: Element>(&self) -> Result<Source<'_, T>> {
        Ok(match (T::DTYPE, self.dtype()) {
            (DType::F32, DType::BF16) => Source::Half(DType::BF16, self.storage::<bf16>()?.reinterpret_cast()),
            (DType::F32, DType::F16) => Source::Half(DType::F16, self.storage::<f16>()?.reinterpret_cast()),
            _ => Source::Plain(self.storage()?),
        })
    }

    /// The whole storage of a tensor that is not shared, to write as `T`.
    #[inline]
    pub(crate) fn sink<T: Element>(&mut self) -> Result<Sink<'_, T>> {
        Ok(match (T::DTYPE, self.dtype()) {
            (DType::F32, DType::BF16) => Sink::Half(DType::BF16, self.storage_mut::<bf16>()?.reinterpret_cast_mut()),
            (DType::F32, DType::F16) => Sink::Half(DType::F16, self.storage_mut::<f16>()?.reinterpret_cast_mut()),
            _ => Sink::Plain(self.storage_mut()?),
        })
    }
}

impl<'a, T: Element> Source<'a, T> {
    /// Like [`Walk::read`].
    #[inline]
    pub(crate) fn read(self, walk: &Walk, shift: isize, first: usize, spare: &'a mut [T]) -> &'a [T] {
        match self {
            Self::Plain(data) => walk.read(data, shift, first, spare),
            Self::Half(dtype, bits) => {
                widen_along(dtype, bits, walk, shift, first, as_floats(spare));
                spare
            }
        }
    }

    /// The elements at these positions. `spare` must have room for them if they are halves.
    #[inline]
    pub(crate) fn run(self, positions: Range<usize>, spare: &'a mut [T]) -> &'a [T] {
        match self {
            Self::Plain(data) => &data[positions],
            Self::Half(dtype, bits) => {
                let spare = &mut spare[..positions.len()];
                widen(dtype, &bits[positions], as_floats(spare));
                spare
            }
        }
    }
}

impl<'a, T: Element> Sink<'a, T> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Plain(data) => data.len(),
            Self::Half(_, bits) => bits.len(),
        }
    }

    pub(crate) fn chunks(self, len: usize) -> impl ExactSizeIterator<Item = Self> + Send {
        let (count, mut rest) = (self.len().div_ceil(len), self);
        (0..count).map(move |_| {
            let front = ..len.min(rest.len());
            match &mut rest {
                Self::Plain(data) => Self::Plain(data.split_off_mut(front).unwrap_or_default()),
                Self::Half(dtype, bits) => Self::Half(*dtype, bits.split_off_mut(front).unwrap_or_default()),
            }
        })
    }

    /// What it holds now.
    pub(crate) fn source(&self) -> Source<'_, T> {
        match self {
            Self::Plain(data) => Source::Plain(data),
            Self::Half(dtype, bits) => Source::Half(*dtype, bits),
        }
    }

    /// Has `fill` write the elements at these positions, through `spare` if they are halves.
    #[inline]
    pub(crate) fn fill<R>(&mut self, positions: Range<usize>, spare: &mut [T], fill: impl FnOnce(&mut [T]) -> R) -> R {
        let len = positions.len();
        let result = fill(if let Self::Plain(data) = self { &mut data[positions.clone()] } else { &mut spare[..len] });
        if let Self::Half(dtype, bits) = self {
            round(*dtype, checked::cast_slice(&spare[..len]), &mut bits[positions]);
        }
        result
    }
}

/// The elements of a kernel that meets halves, which are `f32` already.
#[inline]
fn as_floats<T: Element>(values: &mut [T]) -> &mut [f32] {
    T::as_floats(values).expect("only f32 stands for halves")
}

fn widen_along(dtype: DType, bits: &[u16], walk: &Walk, shift: isize, first: usize, out: &mut [f32]) {
    let mut spare = [0; BLOCK];
    for (out, first) in out.chunks_mut(BLOCK).zip((first..).step_by(BLOCK)) {
        widen(dtype, walk.read(bits, shift, first, &mut spare[..out.len()]), out);
    }
}

fn widen(dtype: DType, bits: &[u16], out: &mut [f32]) {
    if dtype == DType::F16 {
        return bytemuck::cast_slice::<u16, f16>(bits).convert_to_f32_slice(out);
    }
    with_simd!(_ => for (out, &bits) in out.iter_mut().zip(bits) {
        *out = f32::from_bits(u32::from(bits) << 16);
    });
}

fn round(dtype: DType, values: &[f32], bits: &mut [u16]) {
    if dtype == DType::F16 {
        return bytemuck::cast_slice_mut::<u16, f16>(bits).convert_from_f32_slice(values);
    }
    with_simd!(_ => for (bits, &value) in bits.iter_mut().zip(values) {
        *bits = bf16::from_f32(value).to_bits();
    });
}

/// A tensor from `work` on each chunk of `tensor` in row-major order, and what `work` gave, in order. The chunks are
/// shared among threads, and `work` gets the number of each.
///
/// It writes over a tensor that is contiguous and not shared. If `T` is `f32`, that may hold halves, which are widened
/// and rounded a chunk at a time.
#[located]
pub fn rewrite<T: Element, R: Send>(
    tensor: Tensor,
    chunk_len: usize,
    work: &(dyn Fn(usize, &mut [T]) -> Result<R> + Sync),
) -> Result<(Tensor, Vec<R>)> {
    tensor.source::<T>()?;
    let (mut out, original) = match tensor.is_contiguous() && tensor.can_hold(tensor.dtype()) {
        true => (tensor, None),
        false => (Tensor::dirty(Layout::row_major(tensor.shape().clone()), tensor.dtype())?, Some(tensor)),
    };
    let original = original.as_ref().map(|x| x.source::<T>().map(|data| (data, Walk::of(x.layout())))).transpose()?;
    let (is_half, chunk_len) = (out.dtype().is_half(), chunk_len.max(1));
    let results = parallel::try_map(out.sink::<T>()?.chunks(chunk_len).enumerate(), |(job, mut chunk)| {
        let (len, mut spare) = (chunk.len(), T::output_buffer(if is_half { chunk.len() } else { 0 })?);
        if is_half && original.is_none() {
            chunk.source().run(0..len, &mut spare);
        }
        chunk.fill(0..len, &mut spare, |values| {
            match original {
                Some((Source::Plain(data), ref walk)) => walk.copy(data, 0, job * chunk_len, values),
                Some((halves, ref walk)) => _ = halves.read(walk, 0, job * chunk_len, values),
                None => {}
            }
            work(job, values)
        })
    })?;
    Ok((out, results))
}
