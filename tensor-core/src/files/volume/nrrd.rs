//! NRRD, as 3D Slicer and ITK write it: `.nrrd`, or `.nhdr` beside a file of voxels.

use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use super::text::{self, FROM_ITK, Fields, Storage, numbers};
use super::{Volume, Voxels};
use crate::files::{ByteOrder, Encoding, open};
use crate::geometry::Geometry;
use crate::{Context, DType, Result, ensure};

const TYPES: [(&str, Encoding); 10] = [
    ("signed char|int8|int8_t", Encoding::I8),
    ("uchar|unsigned char|uint8|uint8_t", Encoding::U8),
    ("short|short int|signed short|signed short int|int16|int16_t", Encoding::I16),
    ("ushort|unsigned short|unsigned short int|uint16|uint16_t", Encoding::U16),
    ("int|signed int|int32|int32_t", Encoding::I32),
    ("uint|unsigned int|uint32|uint32_t", Encoding::U32),
    ("longlong|long long|long long int|signed long long|signed long long int|int64|int64_t", Encoding::I64),
    ("ulonglong|unsigned long long|unsigned long long int|uint64|uint64_t", Encoding::U64),
    ("float", Encoding::F32),
    ("double", Encoding::F64),
];
const STORAGES: [(&str, Storage); 3] =
    [("raw", Storage::Raw), ("gzip|gz", Storage::Compressed), ("ascii|text|txt", Storage::Text)];
const ORDERS: [(&str, ByteOrder); 2] = [("little", ByteOrder::Little), ("big", ByteOrder::Big)];
/// As in ITK, a space that names no side of the body counts as its own.
const SPACES: [(&str, [f64; 3]); 3] = [
    ("right-anterior-superior|ras|rast", [1.0; 3]),
    ("left-anterior-superior|las|last", [-1.0, 1.0, 1.0]),
    ("left-posterior-superior|lps|lpst|scanner-xyz|3d-right-handed|3d-left-handed", FROM_ITK),
];
const MILLIMETRES: [(&str, f64); 5] = [
    ("m", 1e3),
    ("cm", 10.0),
    ("um|µm|μm|micron|microns|micrometer|micrometers", 1e-3),
    ("nm|nanometer|nanometers", 1e-6),
    ("mm", 1.0),
];

/// The value for a word, which may have several spellings.
fn among<T: Copy>(choices: &[(&str, T)], word: &str) -> Option<T> {
    choices
        .iter()
        .find(|(names, _)| names.split('|').any(|name| name.eq_ignore_ascii_case(word)))
        .map(|&(_, value)| value)
}

pub(super) fn read(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    let fields = Fields::read(path, ':', str::is_empty)?;
    let lengths = fields.lengths(["dimension", "sizes"])?;
    let encoding = fields.require("type", "an integer or a float", |word| among(&TYPES, word))?;
    let storage = fields
        .require("encoding", "raw, gzip or ascii; `unu save -e gzip` converts others", |word| among(&STORAGES, word))?;
    let order = match storage != Storage::Text && encoding.size() > 1 {
        true => fields.require("endian", "little or big", |word| among(&ORDERS, word))?,
        false => ByteOrder::Little,
    };
    let mut voxels = Voxels::new(&lengths, 1, encoding, order).context(format_args!("byte {}", fields.end))?;
    let (space, geometry) = read_space(&fields, lengths.len())?;
    // Components come before the space in the file, and time after it.
    let others = (space[0]..lengths.len()).chain(0..space[0]).filter(|axis| !space.contains(axis));
    voxels.axes = space.iter().copied().chain(others).collect();

    let lines = fields.get(&["line skip"], "a count", |text| text.parse::<u64>().ok())?.unwrap_or(0);
    let is_possible = |&bytes: &i64| bytes >= 0 || (bytes == -1 && storage == Storage::Raw);
    let bytes =
        fields.get(&["byte skip"], "a count, or -1 before raw data", |text| text.parse().ok().filter(is_possible))?;
    let (file, length) = (fields.data_file("data file", path)?, voxels.bytes());
    let (file, after_header) = file.as_deref().map_or((path, fields.end), |file| (file, 0));
    let skipped = bytes.map_or(Ok(0), u64::try_from);
    // Bytes are skipped after expanding, and lines before.
    let [stored, expanded] =
        if storage == Storage::Compressed { [0, skipped.unwrap_or(0)] } else { [skipped.unwrap_or(0), 0] };
    voxels.start = expanded;
    let start = |size: u64| match skipped {
        Ok(_) => Ok(after_lines(file, after_header, lines)? + stored),
        Err(_) => Ok(size.saturating_sub(length).max(after_header)),
    };
    let data = text::read_voxels(voxels, [path, file], storage, start, dtype)?;
    Ok(Volume {
        spatial_axes: if space.len() < lengths.len() { space.len().min(3) } else { 3 },
        ..Volume::new(data, geometry)
    })
}

fn after_lines(path: &Path, start: u64, count: u64) -> Result<u64> {
    let (mut reader, mut place) = (BufReader::new(open(path)?.0), start);
    reader.seek(SeekFrom::Start(start))?;
    for _ in 0..count {
        let length = reader.skip_until(b'\n')?;
        ensure!(length > 0, Format, "byte {place}: the file ends within the {count} lines that are to be skipped");
        place += length as u64;
    }
    Ok(place)
}

/// The axes that run through space, and where they lie.
fn read_space(fields: &Fields, rank: usize) -> Result<(Vec<usize>, Geometry)> {
    let expected = format!("{rank} vectors, of which some may be none");
    let directions = fields.get(&["space directions"], &expected, |text| {
        let marked = text.to_lowercase().replace("none", "()");
        let vectors = marked.split_terminator(')').map(numbers::<f64>).collect::<Option<Vec<_>>>()?;
        (vectors.len() == rank).then_some(vectors)
    })?;
    let kinds = fields.get(&["kinds"], &format!("{rank} words"), |text| {
        Some(text.split_ascii_whitespace().map(str::to_lowercase).collect::<Vec<_>>())
            .filter(|kinds| kinds.len() == rank)
    })?;
    let is_spatial = |&axis: &usize| match (&directions, &kinds) {
        (Some(directions), _) => directions[axis].iter().any(|part| !part.is_nan()),
        (None, Some(kinds)) => ["domain", "space", "???", "none"].contains(&&*kinds[axis]),
        (None, None) => true,
    };
    let space: Vec<usize> = (0..rank).filter(is_spatial).collect();
    ensure!(!space.is_empty(), Format, "byte {}: the header has no axis of space", fields.end);

    let known =
        |values: &Option<Vec<f64>>, axis: usize| values.as_ref().map(|values| values[axis]).filter(|it| !it.is_nan());
    let (spacings, least) = (fields.numbers(&["spacings"], rank)?, fields.numbers(&["axis mins"], rank)?);
    let spacing = |axis: usize| known(&spacings, axis).unwrap_or(1.0);
    let step = |(place, &axis): (usize, &usize)| match &directions {
        Some(directions) => directions[axis].clone(),
        None => (0..=place).map(|row| if row == place { spacing(axis) } else { 0.0 }).collect(),
    };
    let steps: Vec<Vec<f64>> = space.iter().enumerate().map(step).collect();
    // Without a space, an axis starts at the edge of its first cell.
    let centres =
        fields.get(&["centers", "centerings"], "words", |text| Some(text.to_lowercase()))?.unwrap_or_default();
    let is_node = |axis: usize| centres.split_ascii_whitespace().nth(axis) == Some("node");
    let first_centre = |&axis: &usize| {
        known(&least, axis).map_or(0.0, |edge| edge + if is_node(axis) { 0.0 } else { spacing(axis) / 2.0 })
    };
    let origin = fields.get(&["space origin"], "a vector", numbers::<f64>)?;
    let origin = origin
        .filter(|it| !it.iter().all(|part| part.is_nan()))
        .unwrap_or_else(|| space.iter().map(first_centre).collect());

    let signs = fields.get(&["space"], "a known space", |word| among(&SPACES, word.trim_end_matches("-time")))?;
    let unit = fields.get(&["space units", "units"], "words", |text| {
        Some(text.split('"').find_map(|word| among(&MILLIMETRES, word)))
    })?;
    let factors = signs.unwrap_or(FROM_ITK).map(|sign| sign * unit.flatten().unwrap_or(1.0));
    Ok((space, text::geometry(&steps, &origin, factors)))
}
