//! The header of an `.npy` file: a magic string, a version, a length, and a Python dictionary of three keys.

use std::io::Write;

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
    pub encoding: Encoding,
    pub order: ByteOrder,
    pub is_fortran: bool,
    pub shape: Shape,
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
        let claimed = header.shape.element_count()? as u64 * header.encoding.size() as u64;
        let present = size.saturating_sub(input.position);
        ensure!(
            claimed == present,
            Format,
            "the shape {} needs {claimed} bytes of data, but {present} follow the header",
            header.shape
        );
        Ok(header)
    }

    fn parse(text: &str) -> Result<Self> {
        // No key or value that is supported holds a space, and either quote may enclose a string.
        let compact = text.replace(char::is_whitespace, "").replace('"', "'");
        ensure!(
            !compact.contains("'descr':["),
            Format,
            "the array holds records with named fields, which are not supported; save each field on its own"
        );
        let Some((descr, is_fortran, shape)) = dictionary(&compact) else {
            bail!(Format, "the header must give descr, fortran_order and shape, got {}", Quoted(text.trim()))
        };
        let (order, code) = match descr.split_at_checked(1) {
            Some((">", code)) => (ByteOrder::Big, code),
            Some(("<" | "|" | "=", code)) => (ByteOrder::Little, code),
            _ => (ByteOrder::Little, descr),
        };
        ensure!(!code.starts_with('O'), Format, "the array holds pickled Python objects, which are never loaded");
        let Some(&(_, encoding)) = TYPES.iter().find(|(known, _)| *known == code) else {
            bail!(Format, "the type must be a bool, an integer or a float of up to 64 bits, got {}", Quoted(descr))
        };
        Ok(Self { encoding, order, is_fortran, shape })
    }
}

/// The values of `{'descr':'<f4','fortran_order':False,'shape':(2,3)}`, whose keys may come in any order.
fn dictionary(text: &str) -> Option<(&str, bool, Shape)> {
    let (mut descr, mut is_fortran, mut shape) = (None, None, None);
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
    while !rest.is_empty() {
        let (key, after_key) = rest.split_once(':')?;
        let end = if after_key.starts_with('(') { after_key.find(')')? + 1 } else { 0 };
        let (value, after_value) =
            after_key.split_at(after_key[end..].find(',').map_or(after_key.len(), |at| end + at));
        match (key, value) {
            ("'descr'", _) => descr = Some(value.strip_prefix('\'')?.strip_suffix('\'')?),
            ("'fortran_order'", "True" | "False") => is_fortran = Some(value == "True"),
            ("'shape'", _) => {
                let lengths = value.strip_prefix('(')?.strip_suffix(')')?.split_terminator(',');
                // Python 2 wrote long integers with an L.
                shape = lengths.map(|length| length.trim_end_matches('L').parse().ok()).collect();
            }
            _ => return None,
        }
        rest = after_value.trim_start_matches(',');
    }
    Some((descr?, is_fortran?, shape?))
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
