//! Checking each argument against its parameter, and writing its bytes.

use std::ops::Range;

use bytemuck::NoUninit;
use smallvec::SmallVec;

use super::argument::{Argument, Value};
use super::signature::{Elements, Kind, Number};
use super::walk::{Walk, divisor};
use crate::{DType, Device, Result, Tensor, bail, ensure};

pub(super) struct Encoder {
    device: Device,
    /// Each argument starts at a word.
    words: SmallVec<[u64; 128]>,
    ranges: SmallVec<[Range<usize>; 16]>,
    /// Copies that were made for this launch, and must outlive its queueing.
    copies: Vec<Tensor>,
}

impl Encoder {
    pub(super) fn new(device: Device) -> Self {
        Self { device, words: SmallVec::new(), ranges: SmallVec::new(), copies: Vec::new() }
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.ranges.iter().map(|range| &bytemuck::cast_slice(&self.words)[range.clone()])
    }

    pub(super) fn push(&mut self, kind: Kind, Argument(mut value): Argument) -> Result<()> {
        match (kind, &mut value) {
            (Kind::Pointer(_), Value::Null) => self.write(&0u64),
            (Kind::View(_), Value::Null) => self.write_view(0, &Walk::new([], 0)?),
            (Kind::Pointer(elements) | Kind::View(elements), Value::Read { tensor, is_strided }) => {
                self.check(elements, tensor)?;
                ensure!(!elements.is_written, Argument, "the kernel writes to it, so it takes `&mut Tensor`");
                let is_view = matches!(kind, Kind::View(_));
                ensure!(
                    is_view || *is_strided || tensor.is_contiguous(),
                    Shape,
                    "the shape {} with strides {:?} is not contiguous; call `contiguous` first",
                    tensor.shape(),
                    tensor.strides()
                );
                let tensor = if is_view { Walk::simplify(tensor)? } else { (*tensor).clone() }.in_memory()?;
                self.write_tensor(kind, &tensor)?;
                self.copies.push(tensor);
            }
            (Kind::Pointer(elements) | Kind::View(elements), Value::Write { tensor, is_strided }) => {
                self.check(elements, tensor)?;
                match kind {
                    Kind::View(_) => tensor.make_writable()?,
                    _ if *is_strided => ensure!(!tensor.is_shared(), Argument, "a strided output must not be shared"),
                    _ => tensor.make_unique()?,
                }
                tensor.device_storage()?.set_largest_index(u64::MAX);
                tensor.forget_tag();
                self.write_tensor(kind, tensor)?;
            }
            (Kind::Number(Number::Element(DType::Bool)), Value::Bool(flag)) => self.write(flag),
            (Kind::Number(Number::Element(DType::F32)), Value::Float(number)) => self.write(&(*number as f32)),
            (Kind::Number(Number::Element(DType::F64)), Value::Float(number)) => self.write(number),
            (Kind::Number(number), Value::Integer(integer)) => self.write_integer(number, *integer)?,
            (Kind::Divisor, Value::Integer(integer)) => self.write(&divisor(narrow(*integer)?)),
            (Kind::RandomStream, Value::Random(state)) => self.write(state),
            (Kind::Struct, Value::Walk(walk)) => self.write(&walk.words()),
            (Kind::Struct, Value::Bytes(bytes)) => self.write_bytes(bytes),
            (_, value) => bail!(Argument, "it cannot take {}", describe(value)),
        }
        Ok(())
    }

    fn check(&self, elements: Elements, tensor: &Tensor) -> Result<()> {
        let (own, device, dtype) = (self.device, tensor.device(), tensor.dtype());
        ensure!(own == device, Device, "the devices must be equal, got {own} and {device}; use `to_device`");
        ensure!(
            elements.number.is_none_or(|number| number.is_held_by(dtype)),
            DType,
            "it cannot take a tensor of {dtype}"
        );
        Ok(())
    }

    fn write_tensor(&mut self, kind: Kind, tensor: &Tensor) -> Result<()> {
        match kind {
            Kind::View(_) => self.write_view(tensor.address()?, &Walk::of(tensor)?),
            _ => self.write(&tensor.address()?),
        }
        Ok(())
    }

    fn write_view(&mut self, address: u64, walk: &Walk) {
        let start = 8 * self.words.len();
        self.words.push(address);
        self.words.extend_from_slice(&walk.words());
        self.ranges.push(start..8 * self.words.len());
    }

    fn write_integer(&mut self, number: Number, integer: i128) -> Result<()> {
        match number {
            Number::Element(DType::F32) => self.write(&(integer as f32)),
            Number::Element(DType::F64) => self.write(&(integer as f64)),
            Number::Element(DType::I64) => self.write(&narrow::<i64>(integer)?),
            Number::Element(DType::U32) => self.write(&narrow::<u32>(integer)?),
            Number::Element(DType::U8) => self.write(&narrow::<u8>(integer)?),
            Number::Element(DType::Bool | DType::BF16 | DType::F16) => bail!(Argument, "it cannot take an integer"),
            Number::I32 => self.write(&narrow::<i32>(integer)?),
            Number::U64 => self.write(&narrow::<u64>(integer)?),
        }
        Ok(())
    }

    fn write(&mut self, value: &impl NoUninit) {
        self.write_bytes(bytemuck::bytes_of(value));
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        let range = 8 * self.words.len()..8 * self.words.len() + bytes.len();
        self.words.resize(range.end.div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.words)[range.clone()].copy_from_slice(bytes);
        self.ranges.push(range);
    }
}

fn narrow<N: TryFrom<i128>>(integer: i128) -> Result<N> {
    N::try_from(integer).or_else(|_| bail!(Limit, "{integer} does not fit in {}", std::any::type_name::<N>()))
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "`None`",
        Value::Read { .. } | Value::Write { .. } => "a tensor",
        Value::Float(_) => "a float",
        Value::Integer(_) => "an integer",
        Value::Bool(_) => "a `bool`",
        Value::Random(_) => "a random stream",
        Value::Walk(_) | Value::Bytes(_) => "a struct",
    }
}
