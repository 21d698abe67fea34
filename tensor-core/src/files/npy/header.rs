//! The header of an `.npy` file: a magic string, a version, a length, and a Python dictionary of three keys.

use std::io::Write;

use super::literal::Literal::{self, List, Text, Word};
use crate::files::input::Input;
use crate::files::{ByteOrder, Encoding, Quoted};
use crate::{Result, Shape, Tensor, bail, ensure};

/// The most bytes that a header may have.
pub const MAX_HEADER_BYTES: usize = 1 << 16;

const MAGIC: [u8; 6] = *b"\x93NUMPY";

const TYPES: [(&str, Encoding); 12] = [
    ("b1", Encoding::Bool),
    ("u1", Encoding::U8),
    ("i1", Encoding::I8),
    ("u2", Encoding::U16),
    ("i2", Encoding::I16),
    ("u4", Encoding::U32),
    ("i4", Encoding::I32),
    ("u8", Encoding::U64),
    ("i8", Encoding::I64),
    ("f2", Encoding::F16),
    ("f4", Encoding::F32),
    ("f8", Encoding::F64),
];

pub(in crate::files) struct Header {
    pub item: Item,
    pub is_fortran: bool,
    pub shape: Shape,
}

/// What each element of an array is.
pub(in crate::files) enum Item {
    Number(Encoding, ByteOrder),
    /// Characters or plain bytes, of this size.
    Text(u64),
    Record(Vec<Field>),
}

/// A part of a record, which may be an array itself.
pub(in crate::files) struct Field {
    pub name: String,
    pub item: Item,
    pub shape: Shape,
}

impl Field {
    pub(super) fn size(&self) -> u64 {
        self.shape.iter().fold(self.item.size(), |size, &length| size.saturating_mul(length as u64))
    }

    /// `(name, type)` or `(name, type, shape)`. A name may come after a title.
    fn parse(literal: &Literal) -> Result<Self> {
        if let List(parts) = literal
            && let [name, item, shape @ ..] = &parts[..]
            && let Some(Text(name)) = if let List(names) = name { names.last() } else { Some(name) }
            && let Some(shape) = shape.first().map_or(Some(Shape::default()), lengths)
        {
            shape.element_count()?;
            return Ok(Self { name: name.to_string(), item: Item::parse(item)?, shape });
        }
        bail!(Format, "each field of a record must have a name and a type")
    }
}

impl Item {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Number(encoding, _) => encoding.size() as u64,
            Self::Text(size) => *size,
            Self::Record(fields) => fields.iter().map(Field::size).fold(0, u64::saturating_add),
        }
    }

    fn parse(literal: &Literal) -> Result<Self> {
        let descr = match literal {
            List(fields) => return fields.iter().map(Field::parse).collect::<Result<_>>().map(Self::Record),
            Text(descr) | Word(descr) => *descr,
        };
        let (order, code) = match descr.split_at_checked(1) {
            Some((">", code)) => (ByteOrder::Big, code),
            Some(("<" | "|" | "=", code)) => (ByteOrder::Little, code),
            _ => (ByteOrder::Little, descr),
        };
        ensure!(!code.starts_with('O'), Format, "the array holds pickled Python objects, which are never loaded");
        if let Some(length) = code.strip_prefix(['U', 'S', 'V']).and_then(|length| length.parse::<u32>().ok()) {
            return Ok(Self::Text(u64::from(length) * if code.starts_with('U') { 4 } else { 1 }));
        }
        let Some(&(_, encoding)) = TYPES.iter().find(|(known, _)| *known == code) else {
            bail!(Format, "the type must be a bool, an integer or a float of up to 64 bits, got {}", Quoted(descr))
        };
        Ok(Self::Number(encoding, order))
    }
}

impl Header {
    /// Reads the header of a file of `size` bytes, and checks that its data fills the rest.
    pub(in crate::files) fn read(input: &mut Input, size: u64) -> Result<Self> {
        let [magic @ .., major, minor] = input.array::<8>("the magic string of an .npy file")?;
        ensure!(magic == MAGIC, Format, "an .npy file starts with \"\\x93NUMPY\", got \"{}\"", magic.escape_ascii());
        let length = match major {
            1 => u16::from_le_bytes(input.array("the header")?).into(),
            2 | 3 => u32::from_le_bytes(input.array("the header")?) as usize,
            _ => bail!(Format, "the version must be 1, 2 or 3, got {major}.{minor}"),
        };
        ensure!(
            length <= MAX_HEADER_BYTES,
            Limit,
            "the header claims {length} bytes, past the limit of {MAX_HEADER_BYTES}"
        );
        let mut text = vec![0; length];
        input.fill(&mut text, "the header")?;
        let header = Self::parse(&String::from_utf8_lossy(&text))?;
        let claimed = (header.shape.element_count()? as u64).saturating_mul(header.item.size());
        let present = size.saturating_sub(input.position);
        ensure!(
            claimed == present,
            Format,
            "the shape {} needs {claimed} bytes of data, but {present} follow the header",
            header.shape
        );
        Ok(header)
    }

    /// `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}`, whose keys may come in any order.
    fn parse(text: &str) -> Result<Self> {
        let entries = if let Some(List(entries)) = Literal::parse(text) { entries } else { Vec::new() };
        let value = |key| {
            entries
                .as_chunks()
                .0
                .iter()
                .find(|[own, _]| matches!(own, Text(own) if *own == key))
                .map(|[_, value]| value)
        };
        match (entries.len(), value("descr"), value("fortran_order"), value("shape").and_then(lengths)) {
            (6, Some(descr), Some(Word(order @ ("True" | "False"))), Some(shape)) => {
                Ok(Self { item: Item::parse(descr)?, is_fortran: *order == "True", shape })
            }
            _ => bail!(Format, "the header must give descr, fortran_order and shape, got {}", Quoted(text.trim())),
        }
    }
}

fn lengths(literal: &Literal) -> Option<Shape> {
    let List(lengths) = literal else { return None };
    // Python 2 wrote long integers with an L.
    lengths
        .iter()
        .map(|length| if let Word(word) = length { word.trim_end_matches('L').parse().ok() } else { None })
        .collect()
}

/// Writes a header of version 1, padded so that the data starts at a multiple of 64 bytes.
pub(super) fn write(writer: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    const PREFIX: usize = MAGIC.len() + 4;
    let Some((code, encoding)) = TYPES.into_iter().find(|&(_, encoding)| encoding == tensor.dtype().into()) else {
        bail!(DType, "the format cannot hold {}", tensor.dtype())
    };
    let order = if encoding.size() == 1 { '|' } else { '<' };
    let lengths: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
    let shape = lengths.join(", ") + if lengths.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let length = (PREFIX + text.len() + 1).next_multiple_of(64) - PREFIX;
    writer.write_all(&MAGIC)?;
    writer.write_all(&[1, 0])?;
    writer.write_all(&(length as u16).to_le_bytes())?;
    Ok(writeln!(writer, "{text:width$}", width = length - 1)?)
}
