//! The header of a PLY file.

use tensor_core::files::{ByteOrder, Encoding, Quoted};
use tensor_core::{Result, bail, ensure};

use crate::files::source::{self, Source};

pub(super) struct Header {
    /// `None` for ASCII.
    pub order: Option<ByteOrder>,
    pub elements: Vec<Element>,
}

pub(super) struct Element {
    pub name: String,
    pub count: usize,
    pub properties: Vec<Property>,
}

pub(super) struct Property {
    pub name: String,
    /// For a list, how its length is stored.
    pub length: Option<Encoding>,
    pub encoding: Encoding,
}

impl Header {
    pub(super) fn read(source: &mut Source) -> Result<Self> {
        let magic = source.header_line("the word \"ply\"")?;
        ensure!(
            magic.trim().eq_ignore_ascii_case("ply"),
            Format,
            "a PLY file starts with \"ply\", got {}",
            Quoted(&magic)
        );
        let (mut order, mut elements) = (None, Vec::<Element>::new());
        loop {
            let line = source.header_line("end_header")?;
            match line.to_ascii_lowercase().split_ascii_whitespace().take(6).collect::<Vec<_>>()[..] {
                ["end_header"] => break,
                ["format", "ascii", ..] => order = Some(None),
                ["format", "binary_little_endian", ..] => order = Some(Some(ByteOrder::Little)),
                ["format", "binary_big_endian", ..] => order = Some(Some(ByteOrder::Big)),
                ["element", name, count] => {
                    let count = source::count(count, "rows")?;
                    elements.push(Element { name: name.to_owned(), count, properties: Vec::new() });
                }
                ["property", ref words @ ..] => match elements.last_mut() {
                    Some(element) => element.properties.push(Property::parse(words)?),
                    None => bail!(Format, "a property comes before any element"),
                },
                ["format" | "element" | "end_header", ..] => {
                    bail!(Format, "{} is not a line of a PLY header", Quoted(&line))
                }
                // Some programs write remarks without the word `comment`.
                _ => {}
            }
        }
        let Some(order) = order else { bail!(Format, "the header has no format line") };
        Ok(Self { order, elements })
    }
}

impl Element {
    /// The fewest bytes of one row: those of a row whose lists are empty. In text they may be missing, and values have one digit.
    pub(super) fn least_bytes(&self, order: Option<ByteOrder>) -> usize {
        let bytes = |property: &Property| match order {
            Some(_) => property.length.unwrap_or(property.encoding).size(),
            None => 2 * usize::from(property.length.is_none()),
        };
        self.properties.iter().map(bytes).sum()
    }
}

impl Property {
    fn parse(words: &[&str]) -> Result<Self> {
        let (length, encoding, name) = match *words {
            ["list", length, encoding, name] => (Some(parse_type(length)?), encoding, name),
            [encoding, name] => (None, encoding, name),
            _ => bail!(Format, "a property has a type and a name, got {}", Quoted(&words.join(" "))),
        };
        Ok(Self { name: name.to_owned(), length, encoding: parse_type(encoding)? })
    }
}

fn parse_type(name: &str) -> Result<Encoding> {
    Ok(match name {
        "char" | "int8" => Encoding::I8,
        "uchar" | "uint8" => Encoding::U8,
        "short" | "int16" => Encoding::I16,
        "ushort" | "uint16" => Encoding::U16,
        "int" | "int32" => Encoding::I32,
        "uint" | "uint32" => Encoding::U32,
        "int64" => Encoding::I64,
        "uint64" => Encoding::U64,
        "float" | "float32" => Encoding::F32,
        "double" | "float64" => Encoding::F64,
        _ => bail!(Format, "{} is not a PLY type", Quoted(name)),
    })
}
