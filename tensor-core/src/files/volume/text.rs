//! What NRRD and MetaImage share: a header of named fields in text, and ITK's view of space.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{Stream, Voxels};
use crate::files::input::Input;
use crate::files::{ByteOrder, Encoding, Quoted, open};
use crate::geometry::{Geometry, Sform};
use crate::memory::Buffer;
use crate::{Context, DType, Result, Tensor, bail, ensure};

const MAX_HEADER_BYTES: u64 = 16 << 20;
const MAX_AXES: usize = 7;

/// The fields of a header, by their names in lower case and without spaces.
pub(super) struct Fields {
    /// Each with the byte at which its line starts.
    values: BTreeMap<String, (u64, String)>,
    /// The byte after the header.
    pub end: u64,
}

impl Fields {
    /// Reads lines of a name, `separator` and a value, up to the line that `is_last` or to the end.
    pub(super) fn read(path: &Path, separator: char, is_last: impl Fn(&str) -> bool) -> Result<Self> {
        let mut reader = BufReader::new(open(path)?.0).take(MAX_HEADER_BYTES + 1);
        let (mut fields, mut bytes) = (Self { values: BTreeMap::new(), end: 0 }, Vec::new());
        while reader.read_until(b'\n', &mut bytes)? > 0 {
            let (start, text) = (fields.end, String::from_utf8_lossy(&bytes));
            fields.end += bytes.len() as u64;
            ensure!(
                fields.end <= MAX_HEADER_BYTES,
                Limit,
                "byte {start}: the header passes the limit of {MAX_HEADER_BYTES} bytes"
            );
            let line = text.trim_start_matches('\u{feff}').trim();
            // After `:=` come a program's own notes.
            if let Some((name, value)) = line.split_once(separator).filter(|(_, value)| !value.starts_with('=')) {
                fields.values.insert(name.replace(' ', "").to_lowercase(), (start, value.trim().to_owned()));
            }
            if is_last(line) {
                break;
            }
            bytes.clear();
        }
        Ok(fields)
    }

    /// The first of these fields that is there. If `parse` gives nothing, the error says that the value must be `expected`.
    pub(super) fn get<T>(
        &self,
        names: &[&str],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let find = |name: &&str| Some((name.to_string(), self.values.get(&name.replace(' ', "").to_lowercase())?));
        let Some((name, (start, value))) = names.iter().find_map(find) else { return Ok(None) };
        let parsed = parse(value);
        ensure!(parsed.is_some(), Format, "byte {start}: {name} must be {expected}, got {}", Quoted(value));
        Ok(parsed)
    }

    pub(super) fn require<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let Some(value) = self.get(&[name], expected, parse)? else {
            bail!(Format, "byte {}: the header ends without the field {name}", self.end)
        };
        Ok(value)
    }

    pub(super) fn numbers<T: FromStr>(&self, names: &[&str], count: usize) -> Result<Option<Vec<T>>> {
        self.get(names, &format!("{count} numbers"), |text| numbers(text).filter(|numbers| numbers.len() == count))
    }

    /// The lengths of the axes, from the field that counts them and the one that lists them.
    pub(super) fn lengths(&self, [rank, lengths]: [&str; 2]) -> Result<Vec<usize>> {
        let parse = |text: &str| text.parse().ok().filter(|rank| (1..=MAX_AXES).contains(rank));
        let rank: usize = self.require(rank, &format!("from 1 to {MAX_AXES}"), parse)?;
        self.require(lengths, &format!("{rank} lengths"), |text| numbers(text).filter(|lengths| lengths.len() == rank))
    }

    /// The file that holds the voxels, if that is another.
    pub(super) fn data_file(&self, name: &str, header: &Path) -> Result<Option<PathBuf>> {
        let is_series =
            |name: &str| name.split(' ').next() == Some("LIST") || name.contains('%') && name.split(' ').count() > 3;
        let parse = |name: &str| (!is_series(name) && !name.contains(char::is_control)).then(|| name.to_owned());
        let file = self.get(&[name], "one file; join a series of slices with SimpleITK", parse)?;
        Ok(file.filter(|name| !name.eq_ignore_ascii_case("local")).map(|name| header.with_file_name("").join(name)))
    }
}

/// Numbers between spaces, commas or brackets.
pub(super) fn numbers<T: FromStr>(text: &str) -> Option<Vec<T>> {
    words(text).map(|word| word.parse().ok()).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_ascii_whitespace() || "(),".contains(c)).filter(|word| !word.is_empty())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    Raw,
    Compressed,
    Text,
}

/// Reads the voxels that follow the header, or that fill a file of their own. `start` is given that file's size, and
/// gives the byte at which their stream starts.
pub(super) fn read_voxels(
    voxels: Voxels,
    [header, file]: [&Path; 2],
    storage: Storage,
    start: impl FnOnce(u64) -> Result<u64>,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let read = || {
        let mut stream = Stream::part(file, start(open(file)?.1)?, storage == Storage::Compressed)?;
        if storage != Storage::Text {
            return voxels.read(stream, dtype);
        }
        let mut text = Buffer::<u8>::dirty(stream.size as usize)?;
        stream.input()?.parse(|input| {
            input.fill(&mut text, "the voxels")?;
            let text = String::from_utf8_lossy(&text);
            let (count, found) = (voxels.lengths.element_count()?, words(&text).count());
            ensure!(found == count, Format, "the header claims {count} values, but the text has {found}");
            let mut values = Buffer::<u64>::dirty(count)?;
            for (value, word) in values.iter_mut().zip(words(&text)) {
                let Ok(number) = word.parse::<f64>() else { bail!(Format, "{} is not a number", Quoted(word)) };
                *value = number.to_bits().to_le();
            }
            let dtype = dtype.unwrap_or(voxels.float_dtype());
            let voxels = Voxels { encoding: Encoding::F64, order: ByteOrder::Little, start: 0, ..voxels };
            voxels.read_from(&mut Input::new(bytemuck::cast_slice::<_, u8>(&values)), dtype)
        })
    };
    if file == header {
        read()
    } else {
        read().context(format_args!("its voxels in {}", Quoted(&file.to_string_lossy())))
    }
}

/// In ITK's world, x grows to the left and y to the back.
pub(super) const FROM_ITK: [f64; 3] = [-1.0, -1.0, 1.0];

/// The geometry of a grid with a step for each axis of space or time. `factors` turn coordinates into NIfTI's.
pub(super) fn geometry(steps: &[Vec<f64>], origin: &[f64], factors: [f64; 3]) -> Geometry {
    let in_space = |vector: &[f64]| [0, 1, 2].map(|row| vector.get(row).copied().unwrap_or(0.0));
    let length = |vector: &[f64]| vector.iter().map(|part| part * part).sum::<f64>().sqrt();
    let mut columns = [0, 1, 2].map(|axis| in_space(&[0.0, 0.0, 1.0][2 - axis..]));
    columns.iter_mut().zip(steps).for_each(|(column, step)| *column = in_space(step));
    // A slice that lies anywhere in space gets its normal as a third axis.
    if let [first, _] = steps
        && first.len() > 2
    {
        let [a, b, _] = columns;
        let normal = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]);
        columns[2] = normal.map(|part| part / length(&normal));
    }
    let [x, y, z] = columns;
    let affine = [0, 1, 2].map(|row| [x, y, z, in_space(origin)].map(|column| column[row] * factors[row] + 0.0));
    let mut geometry = Geometry::from_affine(affine);
    geometry.sform = Some(Sform { space: 1, affine });
    geometry.spacing.iter_mut().zip(steps).skip(3).for_each(|(spacing, step)| *spacing = length(step));
    geometry
}
