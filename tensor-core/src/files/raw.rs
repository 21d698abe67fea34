//! Plain runs of stored numbers, which every format has after its header.

use std::io::{self, Read, Write};

use crate::cpu::walk::Walk;
use crate::dtype::with_any;
use crate::{DType, Element, Result, Shape, Tensor, bail, bf16, f16, located};

/// Elements that are converted at once.
const CHUNK: usize = 1 << 14;

/// How a file stores one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant is named after its type")]
#[non_exhaustive]
pub enum Encoding {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

/// The order of the bytes of one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteOrder {
    /// The least significant first.
    Little,
    /// The most significant first.
    Big,
}

impl Encoding {
    /// The bytes of one number.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The narrowest dtype that has the same kind of number and holds these.
    pub const fn dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::U8 => DType::U8,
            Self::U32 => DType::U32,
            Self::I8 | Self::U16 | Self::I16 | Self::I32 | Self::U64 | Self::I64 => DType::I64,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    /// The number at the start of `bytes`. Only integers past 2⁵³ are rounded.
    ///
    /// # Panics
    /// If there are fewer than [`size`](Self::size) bytes.
    #[inline(always)]
    pub fn decode(self, bytes: &[u8], order: ByteOrder) -> f64 {
        match self {
            Self::Bool => (bytes[0] != 0).into(),
            Self::U8 => bytes[0].into(),
            Self::I8 => bytes[0].cast_signed().into(),
            Self::U16 => u16::from_le_bytes(order.little_endian(bytes)).into(),
            Self::I16 => i16::from_le_bytes(order.little_endian(bytes)).into(),
            Self::U32 => u32::from_le_bytes(order.little_endian(bytes)).into(),
            Self::I32 => i32::from_le_bytes(order.little_endian(bytes)).into(),
            Self::U64 => u64::from_le_bytes(order.little_endian(bytes)) as f64,
            Self::I64 => i64::from_le_bytes(order.little_endian(bytes)) as f64,
            Self::F16 => f16::from_le_bytes(order.little_endian(bytes)).into(),
            Self::BF16 => bf16::from_le_bytes(order.little_endian(bytes)).into(),
            Self::F32 => f32::from_le_bytes(order.little_endian(bytes)).into(),
            Self::F64 => f64::from_le_bytes(order.little_endian(bytes)),
        }
    }
}

impl ByteOrder {
    /// The first `SIZE` bytes, least significant first.
    #[inline(always)]
    fn little_endian<const SIZE: usize>(self, bytes: &[u8]) -> [u8; SIZE] {
        let mut number = *bytes.first_chunk().expect("the caller has a whole number");
        if self == Self::Big {
            number.reverse();
        }
        number
    }
}

impl From<DType> for Encoding {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            DType::I64 => Self::I64,
            DType::U32 => Self::U32,
            DType::U8 => Self::U8,
            DType::Bool => Self::Bool,
            DType::BF16 => Self::BF16,
            DType::F16 => Self::F16,
        }
    }
}

/// Reads a row-major tensor. It allocates first, so the caller must know that the data is there.
///
/// Half-precision floats become `f32`, and integers that are not a [`DType`] become `i64`, if they fit.
#[located]
pub fn read_raw(reader: &mut dyn Read, encoding: Encoding, order: ByteOrder, shape: Shape) -> Result<Tensor> {
    let source = Source { reader, order, shape };
    match encoding {
        Encoding::Bool => source.decode(|[byte]| Some(byte != 0)),
        Encoding::U8 => source.decode(|[byte]| Some(byte)),
        Encoding::I8 => source.decode(|bytes| Some(i64::from(i8::from_le_bytes(bytes)))),
        Encoding::U16 => source.decode(|bytes| Some(i64::from(u16::from_le_bytes(bytes)))),
        Encoding::I16 => source.decode(|bytes| Some(i64::from(i16::from_le_bytes(bytes)))),
        Encoding::U32 => source.decode(|bytes| Some(u32::from_le_bytes(bytes))),
        Encoding::I32 => source.decode(|bytes| Some(i64::from(i32::from_le_bytes(bytes)))),
        Encoding::U64 => source.decode(|bytes| i64::try_from(u64::from_le_bytes(bytes)).ok()),
        Encoding::I64 => source.decode(|bytes| Some(i64::from_le_bytes(bytes))),
        Encoding::F16 => source.decode(|bytes| Some(f16::from_le_bytes(bytes).to_f32())),
        Encoding::BF16 => source.decode(|bytes| Some(bf16::from_le_bytes(bytes).to_f32())),
        Encoding::F32 => source.decode(|bytes| Some(f32::from_le_bytes(bytes))),
        Encoding::F64 => source.decode(|bytes| Some(f64::from_le_bytes(bytes))),
    }
}

/// [`read_raw`], but halves stay halves.
#[cfg(feature = "safetensors")]
pub(super) fn read_as_stored(
    reader: &mut dyn Read,
    encoding: Encoding,
    order: ByteOrder,
    shape: Shape,
) -> Result<Tensor> {
    match encoding {
        Encoding::F16 => Source { reader, order, shape }.decode(|bytes| Some(f16::from_le_bytes(bytes))),
        Encoding::BF16 => Source { reader, order, shape }.decode(|bytes| Some(bf16::from_le_bytes(bytes))),
        _ => read_raw(reader, encoding, order, shape),
    }
}

/// Writes the elements in row-major order and little-endian, without a contiguous copy. Those on a GPU are fetched first.
#[located]
pub fn write_raw(writer: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let tensor = tensor.to_device(crate::Device::CPU)?;
    let walk = Walk::of(tensor.layout());
    with_any!(tensor.dtype(), T => {
        let data = tensor.storage::<T>()?;
        let (mut spare, mut bytes) = (vec![T::default(); CHUNK.min(tensor.len())], Vec::new());
        for first in (0..tensor.len()).step_by(CHUNK) {
            let values = walk.read(data, 0, first, &mut spare[..CHUNK.min(tensor.len() - first)]);
            bytes.clear();
            bytes.extend_from_slice(bytemuck::cast_slice(values));
            if cfg!(target_endian = "big") {
                bytes.chunks_mut(size_of::<T>()).for_each(<[u8]>::reverse);
            }
            writer.write_all(&bytes)?;
        }
        Ok(())
    })
}

struct Source<'a> {
    reader: &'a mut dyn Read,
    order: ByteOrder,
    shape: Shape,
}

impl Source<'_> {
    /// `convert` takes little-endian bytes, and gives `None` for a value that does not fit.
    fn decode<T: Element, const SIZE: usize>(self, convert: impl Fn([u8; SIZE]) -> Option<T>) -> Result<Tensor> {
        let len = self.shape.element_count()?;
        let (mut values, mut stored) = (T::output_buffer(len)?, vec![[0; SIZE]; CHUNK.min(len)]);
        for (values, first) in values.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)) {
            let stored = &mut stored[..values.len()];
            match self.reader.read_exact(stored.as_flattened_mut()) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    bail!(Format, "the data ends before all {len} values of the shape {}", self.shape)
                }
                other => other?,
            }
            if self.order == ByteOrder::Big {
                stored.iter_mut().for_each(|bytes| bytes.reverse());
            }
            for (index, (value, &bytes)) in values.iter_mut().zip(&*stored).enumerate() {
                let Some(converted) = convert(bytes) else {
                    bail!(Format, "value {} does not fit in {}", first + index, T::DTYPE)
                };
                *value = converted;
            }
        }
        Tensor::from_buffer(values, self.shape)
    }
}
