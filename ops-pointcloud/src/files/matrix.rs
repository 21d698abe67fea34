//! Files that are one matrix of numbers, whose first three columns are the points.

use std::io::BufReader;
use std::path::Path;

use tensor_core::files::{ByteOrder, Encoding, npy, open, read_raw};
use tensor_core::{DType, Result, Tensor, ensure};

use super::cloud::Cloud;

const KITTI_COLUMNS: usize = 4;
const NUSCENES_COLUMNS: usize = 5;

pub(super) fn read_npy(path: &Path) -> Result<Cloud> {
    let matrix = npy::read(path)?;
    ensure!(
        matches!(matrix.shape()[..], [_, width] if width >= 3) && matrix.dtype() != DType::Bool,
        Format,
        "byte 0: a cloud is numbers of the shape [N, 3] or wider, but the header has {} of the shape {}",
        matrix.dtype(),
        matrix.shape()
    );
    first_columns(&matrix)
}

pub(super) fn read_bin(path: &Path, stated_columns: Option<usize>) -> Result<Cloud> {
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
    ensure!(
        stated_columns.is_some() || !has_ring_numbers(matrix.as_slice()?),
        Format,
        "byte 16: every fifth value could be a laser's number, as in nuScenes, so `bin_columns` must say whether a row \
         has {KITTI_COLUMNS} or {NUSCENES_COLUMNS} values"
    );
    first_columns(&matrix)
}

/// In rows of four, every fifth value passes through all the columns, and is not always a small whole number.
fn has_ring_numbers(values: &[f32]) -> bool {
    let (rows, rest) = values.as_chunks::<NUSCENES_COLUMNS>();
    rest.is_empty()
        && rows.iter().all(|&[.., ring]| f32::from(ring as u8) == ring)
        && values.iter().any(|value| value.fract().abs() > 0.0)
}

fn first_columns(matrix: &Tensor) -> Result<Cloud> {
    Ok(Cloud::new(matrix.narrow(1, ..3)?.to_dtype(DType::F64)?.contiguous()?))
}
