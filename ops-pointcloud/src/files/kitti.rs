//! Rows of `f32` without a header, as in KITTI and nuScenes.

use std::io::BufReader;
use std::path::Path;

use tensor_core::files::{ByteOrder, Encoding, open, read_raw};
use tensor_core::{Result, ensure};

use super::arrays::first_columns;
use super::cloud::Cloud;

const KITTI_COLUMNS: usize = 4;
const NUSCENES_COLUMNS: usize = 5;

pub(super) fn read(path: &Path, stated_columns: Option<usize>) -> Result<Cloud> {
    let columns = stated_columns.unwrap_or(KITTI_COLUMNS);
    ensure!(columns >= 3, Argument, "`bin_columns` must be at least 3, got {columns}");
    let (file, size) = open(path)?;
    let row_bytes = (columns as u64).saturating_mul(4);
    ensure!(size > 0, Format, "byte 0: the file is empty");
    ensure!(
        size.is_multiple_of(row_bytes),
        Format,
        "byte {size}: the file ends within a row of {columns} f32 values: it is cut short, or `bin_columns` must give \
         another number (nuScenes has {NUSCENES_COLUMNS})"
    );
    let shape = [usize::try_from(size / row_bytes).unwrap_or(usize::MAX), columns];
    let matrix = read_raw(&mut BufReader::new(file), Encoding::F32, ByteOrder::Little, shape.into())?;
    let values = matrix.as_slice()?;
    ensure!(
        !has_halves_of_f64(values),
        Format,
        "byte 0: every second value is no coordinate, so the file may hold f64; a .bin file must hold f32"
    );
    ensure!(
        stated_columns.is_some() || !has_ring_numbers(values),
        Format,
        "byte 16: every fifth value could be a laser's number, as in nuScenes, so `bin_columns` must say whether a row \
         has {KITTI_COLUMNS} or {NUSCENES_COLUMNS} values"
    );
    ensure!(
        stated_columns.is_some() || !values.len().is_multiple_of(3) || has_intensities(values),
        Format,
        "byte 12: every fourth value is like a coordinate and not like an intensity, so `bin_columns` must say how many \
         values a row has"
    );
    first_columns(&matrix).map(Cloud::new)
}

/// As an `f32`, the low half of an `f64` is most often absurdly large or small. That of a round number is 0.
fn has_halves_of_f64(values: &[f32]) -> bool {
    let lows = || values.iter().step_by(2).map(|low| low.abs());
    let absurd = lows().filter(|&low| low > 0.0 && low.is_finite() && !(1e-18..1e18).contains(&low)).count();
    absurd > values.len() / 8 || lows().all(|low| low == 0.0) && values.iter().any(|&value| value != 0.0)
}

/// Rows of three or six that are read as rows of four have coordinates in the last column too.
fn has_intensities(values: &[f32]) -> bool {
    let (rows, top) = (values.as_chunks::<KITTI_COLUMNS>().0, |value: f32| value.max(1.0));
    let range = |columns: std::ops::Range<usize>| {
        let values = rows.iter().flat_map(|row| &row[columns.clone()]);
        values.fold((f32::INFINITY, f32::NEG_INFINITY), |(least, most), &value| (least.min(value), most.max(value)))
    };
    let ((least, most), (dimmest, brightest)) = (range(0..3), range(3..4));
    dimmest >= brightest || dimmest >= 0.0 && (least < 0.0 || (top(brightest) == 1.0) != (top(most) == 1.0))
}

/// In rows of four, every fifth value passes through all the columns, and is not always a small whole number.
fn has_ring_numbers(values: &[f32]) -> bool {
    let (rows, rest) = values.as_chunks::<NUSCENES_COLUMNS>();
    rest.is_empty()
        && rows.iter().all(|&[.., ring]| f32::from(ring as u8) == ring)
        && values.iter().any(|value| value.fract().abs() > 0.0)
}
