//! FreeSurfer's volumes: `.mgh`, or gzipped as `.mgz`. All numbers are big-endian.

use std::array;
use std::path::Path;

use super::{Stream, Volume, Voxels};
use crate::files::{ByteOrder, Encoding};
use crate::geometry::{Geometry, Sform};
use crate::{Context, DType, Result, bail};

const HEADER_BYTES: usize = 284;
/// Scan settings, a history and a table of colours may follow the voxels.
const MAX_FOOTER_BYTES: u64 = 64 << 20;
const TYPES: [(f64, Encoding); 5] =
    [(0.0, Encoding::U8), (1.0, Encoding::I32), (3.0, Encoding::F32), (4.0, Encoding::I16), (10.0, Encoding::U16)];

pub(super) fn read(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    let mut stream = Stream::whole(path)?;
    let header: [u8; HEADER_BYTES] = stream.input()?.parse(|input| input.array("the header"))?;
    let number = |encoding: Encoding, start: usize| encoding.decode(&header[start..], ByteOrder::Big);
    let triple = |start: usize| -> [f64; 3] { array::from_fn(|index| number(Encoding::F32, start + 4 * index)) };

    let (lengths, code) =
        ([4, 8, 12, 16].map(|start| number(Encoding::I32, start) as usize), number(Encoding::I32, 20));
    let Some(&(_, encoding)) = TYPES.iter().find(|&&(known, _)| known == code) else {
        bail!(Format, "byte 20: the voxels must be of type 0, 1, 3, 4 or 10, got {code}")
    };
    let sides = if lengths[3] == 1 { &lengths[..3] } else { &lengths };
    let voxels = Voxels::new(sides, 1, encoding, ByteOrder::Big).context("byte 4")?;
    let data = Voxels { start: HEADER_BYTES as u64, padding: MAX_FOOTER_BYTES, ..voxels }.read(stream, dtype)?;
    if number(Encoding::I16, 28) <= 0.0 {
        return Ok(Volume::new(data, Geometry::default()));
    }

    // The header gives the place of the indices that are half of each length.
    let (spacing, directions, centre) = (triple(30), [42, 54, 66].map(triple), triple(78));
    let affine = array::from_fn(|row| {
        let [x, y, z] = array::from_fn(|axis| directions[axis][row] * spacing[axis]);
        let half = |axis: usize| lengths[axis] as f64 / 2.0;
        [x, y, z, centre[row] - x * half(0) - y * half(1) - z * half(2)]
    });
    let mut geometry = Geometry::from_affine(affine);
    geometry.sform = Some(Sform { space: 1, affine });
    Ok(Volume::new(data, geometry))
}
