//! What a header says about its voxels.

use super::fields::{BITPIX, DATATYPE, DIM, Fields, LONG_LENGTH, SCALING, VOX_OFFSET};
use super::{Geometry, Intent, Version, Volume};
use crate::files::Encoding;
use crate::files::volume::Voxels;
use crate::{Context, DType, Result, Shape, bail, ensure};

/// The most bytes that may come before the voxels. Header extensions are among them.
pub const MAX_HEADER_BYTES: usize = 1 << 30;

const MAX_AXES: usize = 7;

/// Some writers pad a file.
const MAX_PADDING: u64 = 1 << 20;

const DATATYPES: [(i16, Encoding); 10] = [
    (2, Encoding::U8),
    (4, Encoding::I16),
    (8, Encoding::I32),
    (16, Encoding::F32),
    (64, Encoding::F64),
    (256, Encoding::I8),
    (512, Encoding::U16),
    (768, Encoding::U32),
    (1024, Encoding::I64),
    (1280, Encoding::U64),
];

/// Complex numbers and colours, with the components of each.
const COMPOUND_DATATYPES: [(i16, Encoding, usize); 4] =
    [(32, Encoding::F32, 2), (1792, Encoding::F64, 2), (128, Encoding::U8, 3), (2304, Encoding::U8, 4)];

pub(super) struct Header {
    pub voxels: Voxels,
    pub spatial_axes: usize,
    pub geometry: Geometry,
    pub intent: Intent,
}

impl Header {
    /// `is_pair` says that the voxels are in a file of their own.
    pub(super) fn parse(fields: &Fields, is_pair: bool) -> Result<Self> {
        let is_analyze = is_pair && fields.version == Version::Nifti1 && !fields.has_magic();
        ensure!(
            is_analyze || fields.has_magic(),
            Format,
            "byte {}: the magic string of NIfTI is missing; only an Analyze pair of .hdr and .img has none",
            fields.magic_start()
        );
        let at = |field| format!("byte {}", fields.start(field));
        let shape = shape(fields).context(at(DIM))?;
        let (encoding, components) = encoding(fields.get(DATATYPE)).context(at(DATATYPE))?;
        let [offset] = fields.get(VOX_OFFSET);
        ensure!(
            offset >= 0.0 && offset.is_finite(),
            Format,
            "{}: {offset:?} is not a possible offset of the voxels",
            at(VOX_OFFSET)
        );
        ensure!(
            offset <= MAX_HEADER_BYTES as f64,
            Limit,
            "{}: the header claims {offset:?} bytes before the voxels, past the limit of {MAX_HEADER_BYTES}",
            at(VOX_OFFSET)
        );
        // The standard reads an offset within the header as the first byte after it.
        let start = (offset as u64).max(if is_pair { 0 } else { fields.version.least_offset() as u64 });
        let voxels = Voxels::new(&shape, components, encoding, fields.order).context(at(DIM))?;
        // SPM keeps the scaling of an Analyze file in the same place.
        let [slope, intercept] = fields.get(SCALING).map(|value| if value.is_finite() { value } else { 0.0 });
        let is_colour = components > 2;
        let scaling = Some([slope, intercept]).filter(|&scaling| slope != 0.0 && scaling != [1.0, 0.0] && !is_colour);
        let geometry = Geometry::from_fields(fields, is_analyze);
        let intent = if is_analyze { Intent::default() } else { Intent::from_fields(fields) };
        let spatial_axes = if components > 1 { shape.len().min(3) } else { 3 };
        Ok(Self { voxels: Voxels { scaling, start, padding: MAX_PADDING, ..voxels }, spatial_axes, geometry, intent })
    }
}

/// The header for `volume`, without scaling.
pub(super) fn describe(volume: &Volume, version: Version, is_pair: bool) -> Result<Fields> {
    let (shape, dtype) = (volume.data.shape(), volume.data.dtype());
    ensure!(
        (1..=MAX_AXES).contains(&shape.len()) && !shape.contains(&0),
        Shape,
        "a volume has 1 to {MAX_AXES} axes, none of them empty, got the shape {shape}"
    );
    ensure!(
        version == Version::Nifti2 || fits_nifti1(shape),
        Limit,
        "an axis of NIfTI-1 has at most {} voxels, got the shape {shape}",
        i16::MAX
    );
    let stored = if dtype == DType::Bool { Encoding::U8 } else { dtype.into() };
    let Some(&(datatype, _)) = DATATYPES.iter().find(|&&(_, encoding)| encoding == stored) else {
        bail!(DType, "the format cannot hold {dtype}")
    };
    let length = |axis: usize| shape.get(axis).map_or(1.0, |&length| length as f64);
    let dim: Vec<_> = [shape.len() as f64].into_iter().chain((0..MAX_AXES).map(length)).collect();
    let mut fields = Fields::new(version, is_pair);
    fields.set(DIM, &dim);
    fields.set(DATATYPE, &[datatype.into()]);
    fields.set(BITPIX, &[8.0 * stored.size() as f64]);
    fields.set(VOX_OFFSET, &[if is_pair { 0.0 } else { version.least_offset() as f64 }]);
    fields.set(SCALING, &[1.0, 0.0]);
    volume.intent.store(&mut fields);
    volume.geometry.store(&mut fields)?;
    Ok(fields)
}

pub(super) fn fits_nifti1(shape: &Shape) -> bool {
    shape.iter().all(|&length| i16::try_from(length).is_ok())
}

fn shape(fields: &Fields) -> Result<Shape> {
    let [rank, mut lengths @ ..] = fields.get::<{ 1 + MAX_AXES }>(DIM);
    ensure!((1.0..=MAX_AXES as f64).contains(&rank), Format, "a volume has 1 to {MAX_AXES} axes, got {rank}");
    // FreeSurfer has two ways to fit a value for each vertex of a surface into NIfTI-1.
    match (fields.version, &mut lengths[..rank as usize]) {
        (Version::Nifti1, [length @ -1.0, 1.0, 1.0, ..]) => [*length] = fields.get(LONG_LENGTH),
        (Version::Nifti1, [length @ 27307.0, 1.0, folds @ 6.0, ..]) => (*length, *folds) = (*length * *folds, 1.0),
        _ => {}
    }
    let lengths = &lengths[..rank as usize];
    if let Some(axis) = lengths.iter().position(|&length| length < 1.0) {
        bail!(Format, "each axis needs at least one voxel, but axis {axis} has {}", lengths[axis]);
    }
    Ok(lengths.iter().map(|&length| length as usize).collect())
}

fn encoding([code]: [f64; 1]) -> Result<(Encoding, usize)> {
    let mut all = DATATYPES.map(|(code, encoding)| (code, encoding, 1)).into_iter().chain(COMPOUND_DATATYPES);
    if let Some((_, encoding, components)) = all.find(|&(known, ..)| f64::from(known) == code) {
        return Ok((encoding, components));
    }
    let kind = match code as i16 {
        1 => "single bits",
        1536 | 2048 => "128-bit floats",
        _ => "of no known type",
    };
    bail!(Format, "voxels must be integers or floats of 8 to 64 bits, but these are {kind} (datatype {code})")
}
