//! ITK's MetaImage: `.mha`, or `.mhd` beside a file of voxels.

use std::path::Path;

use super::text::{self, FROM_ITK, Fields, Storage};
use super::{Volume, Voxels};
use crate::files::{ByteOrder, Encoding};
use crate::{Context, DType, Result};

const TYPES: [(&str, Encoding); 12] = [
    ("CHAR", Encoding::I8),
    ("UCHAR", Encoding::U8),
    ("SHORT", Encoding::I16),
    ("USHORT", Encoding::U16),
    ("INT", Encoding::I32),
    ("UINT", Encoding::U32),
    ("LONG", Encoding::I32),
    ("ULONG", Encoding::U32),
    ("LONG_LONG", Encoding::I64),
    ("ULONG_LONG", Encoding::U64),
    ("FLOAT", Encoding::F32),
    ("DOUBLE", Encoding::F64),
];

/// The field that ends a header.
const DATA_FILE: &str = "ElementDataFile";

pub(super) fn read(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    let is_last = |line: &str| line.get(..DATA_FILE.len()).is_some_and(|name| name.eq_ignore_ascii_case(DATA_FILE));
    let fields = Fields::read(path, '=', is_last)?;
    fields.get(&["ObjectType"], "Image", |word| word.eq_ignore_ascii_case("image").then_some(()))?;
    fields.require(DATA_FILE, "LOCAL or a file", |name| (!name.is_empty()).then_some(()))?;
    let flag = |names: &[&str]| {
        fields.get(names, "True or False", |word| match &*word.to_lowercase() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        })
    };
    let encoding = fields.require("ElementType", "an integer or a float", |word| {
        let name = word.strip_prefix("MET_")?.trim_end_matches("_ARRAY");
        TYPES.iter().find(|(known, _)| *known == name).map(|&(_, encoding)| encoding)
    })?;
    let is_big = flag(&["BinaryDataByteOrderMSB", "ElementByteOrderMSB"])? == Some(true);
    let storage = match (flag(&["BinaryData"])?, flag(&["CompressedData"])?) {
        (Some(false), _) => Storage::Text,
        (_, Some(true)) => Storage::Compressed,
        _ => Storage::Raw,
    };
    let sides = fields.lengths(["NDims", "DimSize"])?;
    let channels = fields.get(&["ElementNumberOfChannels"], "a count", |text| text.parse().ok())?.unwrap_or(1);
    let voxels = Voxels::new(&sides, channels, encoding, if is_big { ByteOrder::Big } else { ByteOrder::Little });
    let voxels = voxels.context(format_args!("byte {}", fields.end))?;

    let rank = sides.len();
    let spacing = fields.numbers(&["ElementSpacing", "ElementSize"], rank)?.unwrap_or(vec![1.0; rank]);
    let origin = fields.numbers(&["Origin", "Offset", "Position"], rank)?.unwrap_or_default();
    // Each row is the direction of one axis.
    let matrix = fields.numbers::<f64>(&["TransformMatrix", "Rotation", "Orientation"], rank * rank)?;
    let part =
        |axis: usize, row: usize| matrix.as_ref().map_or(f64::from(axis == row), |matrix| matrix[axis * rank + row]);
    let steps: Vec<Vec<f64>> =
        (0..rank).map(|axis| (0..rank).map(|row| spacing[axis] * part(axis, row)).collect()).collect();

    let parse = |text: &str| text.parse::<i64>().ok().filter(|&size| size >= -1);
    let (header_size, length) = (fields.get(&["HeaderSize"], "a count or -1", parse)?.unwrap_or(0), voxels.bytes());
    let file = fields.data_file(DATA_FILE, path)?;
    let (file, after_header) = file.as_deref().map_or((path, fields.end), |file| (file, 0));
    let start = |size: u64| Ok(u64::try_from(header_size).unwrap_or(size.saturating_sub(length)).max(after_header));
    let data = text::read_voxels(voxels, [path, file], storage, start, dtype)?;
    let geometry = text::geometry(&steps, &origin, FROM_ITK);
    Ok(Volume { spatial_axes: if channels > 1 { rank.min(3) } else { 3 }, ..Volume::new(data, geometry) })
}
