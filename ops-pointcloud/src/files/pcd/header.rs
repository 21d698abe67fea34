//! The header of a PCD file.

use std::collections::BTreeMap;

use tensor_core::files::{Encoding, Quoted};
use tensor_core::{Result, bail, ensure};

use crate::files::source::{self, MAX_LINE_BYTES, Source};

const KEYS: [&str; 10] =
    ["version", "fields", "columns", "size", "type", "count", "width", "height", "viewpoint", "points"];

pub(super) struct Header {
    pub fields: Vec<Field>,
    pub points: usize,
    pub storage: Storage,
}

pub(super) struct Field {
    pub name: String,
    pub encoding: Encoding,
    /// The numbers that each point has in this field.
    pub count: usize,
}

pub(super) enum Storage {
    Ascii,
    Binary,
    Compressed,
}

impl Field {
    pub(super) fn bytes(&self) -> usize {
        self.count * self.encoding.size()
    }
}

impl Header {
    pub(super) fn read(source: &mut Source) -> Result<Self> {
        let mut entries = Entries::default();
        let storage = loop {
            let line = source.header_line("the DATA line")?;
            let lower = line.trim().to_ascii_lowercase();
            let (key, values) = lower.split_once(char::is_whitespace).unwrap_or((&lower, ""));
            match (key, values.trim()) {
                ("data", "ascii") => break Storage::Ascii,
                ("data", "binary") => break Storage::Binary,
                ("data", "binary_compressed") => break Storage::Compressed,
                _ if key.starts_with('#') => {}
                _ if KEYS.contains(&key) => drop(entries.0.insert(key.to_owned(), values.to_owned())),
                _ => bail!(Format, "{} is not a line of a PCD header", Quoted(&line)),
            }
        };
        Ok(Self { fields: entries.fields()?, points: entries.points()?, storage })
    }
}

/// The lines of a header by their first word, in lower case.
#[derive(Default)]
struct Entries(BTreeMap<String, String>);

impl Entries {
    fn fields(&self) -> Result<Vec<Field>> {
        let Some(names) = self.0.get("fields").or(self.0.get("columns")) else {
            bail!(Format, "the header has no FIELDS line")
        };
        let total = names.split_ascii_whitespace().count();
        ensure!(total <= 1 << 12, Limit, "a point has at most 4096 fields, got {total}");
        // Old files leave out what has its default.
        let list = |key: &str, default| {
            let words = match self.0.get(key) {
                Some(words) => words.split_ascii_whitespace().take(total + 1).collect(),
                None => vec![default; total],
            };
            ensure!(
                words.len() == total,
                Format,
                "{} must have a value for each of the {total} fields",
                key.to_uppercase()
            );
            Ok(words)
        };
        let (sizes, types, counts) = (list("size", "4")?, list("type", "f")?, list("count", "1")?);
        let (mut fields, mut row_bytes) = (Vec::new(), 0usize);
        for (index, name) in names.split_ascii_whitespace().enumerate() {
            let (encoding, count) = (encoding(types[index], sizes[index])?, source::count(counts[index], "values")?);
            row_bytes = row_bytes.saturating_add(count.saturating_mul(encoding.size()));
            ensure!(row_bytes <= MAX_LINE_BYTES, Limit, "a point's fields pass the limit of {MAX_LINE_BYTES} bytes");
            fields.push(Field { name: name.to_owned(), encoding, count });
        }
        Ok(fields)
    }

    fn points(&self) -> Result<usize> {
        let count = |key| self.0.get(key).map(|word| source::count(word.trim(), "points")).transpose();
        let height = count("height")?.unwrap_or(1);
        match (count("points")?, count("width")?.map(|width| width.saturating_mul(height))) {
            (Some(points), Some(grid)) if points != grid => {
                bail!(Format, "POINTS is {points}, but WIDTH times HEIGHT is {grid}")
            }
            (Some(points), _) | (_, Some(points)) => Ok(points),
            (None, None) => bail!(Format, "the header has neither POINTS nor WIDTH"),
        }
    }
}

fn encoding(kind: &str, size: &str) -> Result<Encoding> {
    Ok(match (kind, size) {
        ("i", "1") => Encoding::I8,
        ("i", "2") => Encoding::I16,
        ("i", "4") => Encoding::I32,
        ("i", "8") => Encoding::I64,
        ("u", "1") => Encoding::U8,
        ("u", "2") => Encoding::U16,
        ("u", "4") => Encoding::U32,
        ("u", "8") => Encoding::U64,
        ("f", "2") => Encoding::F16,
        ("f", "4") => Encoding::F32,
        ("f", "8") => Encoding::F64,
        _ => bail!(Format, "there is no TYPE {} of the SIZE {}", Quoted(kind), Quoted(size)),
    })
}
