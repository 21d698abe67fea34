//! The Point Cloud Library's PCD: a header of fields, then rows of text, rows of bytes, or compressed columns.

mod header;
mod lzf;

use tensor_core::files::{ByteOrder, Encoding};
use tensor_core::memory::Buffer;
use tensor_core::{Result, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;
use super::source::{Source, number};
use header::{Field, Header, Storage};
use lzf::Packed;

pub(super) fn read(source: &mut Source) -> Result<Cloud> {
    let Header { mut fields, points, storage } = Header::read(source)?;
    let is_text = matches!(storage, Storage::Ascii);
    if is_text {
        source.start_text();
    } else {
        source.start_bytes()?;
    }
    if let Storage::Compressed = storage {
        let packed = read_compressed(source, &mut fields, points)?;
        // Expanding takes time, so it comes after all that can fail.
        let (mut reader, starts) = (PointReader::new(&fields, points)?, starts(&fields, Field::bytes));
        let data = packed.expand()?;
        for point in 0..points {
            reader.push_bytes(|field| &data[starts[field] * points + point * fields[field].bytes()..])?;
        }
        return reader.cloud.finish();
    }
    let starts = starts(&fields, |field| if is_text { field.count } else { field.bytes() });
    let width = starts[fields.len()];
    source.ensure_room(points, if is_text { 2 * width } else { width }, "points")?;
    let mut reader = PointReader::new(&fields, points)?;
    for point in 0..points {
        if is_text {
            let line = source.row(point, points, "points")?;
            let words: Vec<_> = line.split_ascii_whitespace().take(width + 1).collect();
            ensure!(words.len() == width, Format, "the line must have the {width} values of the header's fields");
            reader.push_words(|field| words[starts[field]])?;
        } else {
            let row = source.bytes(width)?;
            reader.push_bytes(|field| &row[starts[field]..])?;
        }
    }
    // The library pads binary files.
    if is_text {
        source.ensure_no_more_lines()?;
    }
    reader.cloud.finish()
}

/// Where each field starts in a row, and then where the row ends.
fn starts(fields: &[Field], width: impl Fn(&Field) -> usize) -> Vec<usize> {
    let ends = fields.iter().scan(0, |end, field| {
        *end += width(field);
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

/// The values of all points for one field after another. Padding fields that are not stored leave `fields`.
fn read_compressed(source: &mut Source, fields: &mut Vec<Field>, points: usize) -> Result<Packed> {
    let mut size = || source.bytes(4).map(|bytes| Encoding::U32.decode(bytes, ByteOrder::Little) as usize);
    let (packed_size, size) = (size()?, size()?);
    let needed = |fields: &[Field]| fields.iter().map(Field::bytes).sum::<usize>().saturating_mul(points);
    if needed(fields) != size {
        fields.retain(|field| field.name != "_");
    }
    ensure!(
        needed(fields) == size,
        Format,
        "{points} points take {} bytes, but the data claims {size}",
        needed(fields)
    );
    source.ensure_room(packed_size, 1, "compressed bytes")?;
    let mut packed = Buffer::<u8>::dirty(packed_size)?;
    for block in packed.chunks_mut(1 << 16) {
        block.copy_from_slice(source.bytes(block.len())?);
    }
    Packed::new(packed, size)
}

/// Takes from the fields of each point what belongs in the cloud.
struct PointReader<'a> {
    fields: &'a [Field],
    columns: Columns,
    /// The field whose four bytes are blue, green, red and alpha, whatever its type is.
    packed_colour: Option<usize>,
    cloud: Builder,
}

impl<'a> PointReader<'a> {
    fn new(fields: &'a [Field], points: usize) -> Result<Self> {
        let names: Vec<_> = fields.iter().map(|field| if field.count == 1 { &*field.name } else { "" }).collect();
        let packed_colour =
            (0..fields.len()).find(|&field| matches!(names[field], "rgb" | "rgba") && fields[field].bytes() == 4);
        let mut columns = Columns::named(&names)?;
        columns.colour.take_if(|_| packed_colour.is_some());
        let mut cloud = Builder::default();
        cloud.has_byte_colours = columns.colour.is_none_or(|[red, ..]| fields[red].encoding == Encoding::U8);
        cloud.reserve(points, &columns)?;
        Ok(Self { fields, columns, packed_colour, cloud })
    }

    /// `bytes` gives the data from the start of a field's value.
    fn push_bytes<'b>(&mut self, bytes: impl Fn(usize) -> &'b [u8]) -> Result<()> {
        let colour = self.packed_colour.map(|field| Encoding::U32.decode(bytes(field), ByteOrder::Little) as u32);
        let fields = self.fields;
        self.push(colour, |field| Ok(fields[field].encoding.decode(bytes(field), ByteOrder::Little)))
    }

    fn push_words<'b>(&mut self, word: impl Fn(usize) -> &'b str) -> Result<()> {
        let fields = self.fields;
        let value = |field: usize| number(Some(word(field)), fields[field].encoding);
        let bits = |field: usize| match fields[field].encoding {
            Encoding::F32 => value(field).map(|value| (value as f32).to_bits()),
            _ => value(field).map(|value| value as i64 as u32),
        };
        self.push(self.packed_colour.map(bits).transpose()?, value)
    }

    fn push(&mut self, packed_colour: Option<u32>, value: impl Fn(usize) -> Result<f64>) -> Result<()> {
        self.cloud.push(&self.columns, value)?;
        match packed_colour.map(u32::to_be_bytes) {
            Some([_, colour @ ..]) => self.cloud.push_colour(colour.map(f64::from)),
            None => Ok(()),
        }
    }
}
