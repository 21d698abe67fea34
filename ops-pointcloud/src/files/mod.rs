//! Point-cloud and mesh files. They need the feature `files`, and [`Format`] lists them.
//!
//! Readers keep the file's order, its duplicates and its unused vertices. They check a count against the size of the
//! file before they allocate, and an error is one line with the file, the line or byte, and the cause.
//!
//! ```
//! use ops_pointcloud::files::{self, Cloud};
//! use tensor_core::{DType, Tensor};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("survey.ply");
//! let points = Tensor::from_vec(vec![5e6, 0.0, 0.0, 5e6 + 0.25, 0.0, 0.0], [2, 3])?;
//! files::write(&path, &Cloud::new(points))?;
//!
//! // So far from the origin, f32 cannot tell these two points apart.
//! let cloud = files::read(&path)?;
//! let narrow = cloud.points_relative_to(cloud.centre()?, DType::F32)?;
//! assert_eq!(narrow.to_vec::<f32>()?, [-0.125, 0.0, 0.0, 0.125, 0.0, 0.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod builder;
mod cloud;
mod format;
mod matrix;
mod obj;
mod off;
mod pcd;
mod ply;
mod polygons;
mod source;
mod table;
mod xyz;

use std::path::Path;

use tensor_core::files::write_atomically;
use tensor_core::{Context, Result, bail, located};

pub use cloud::Cloud;
pub use format::{Format, ReadOptions};
use source::Source;
pub use source::{MAX_HEADER_BYTES, MAX_LINE_BYTES};

/// Reads a file in the [`Format`] that its extension names, in any letter case.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Cloud> {
    read_with(path, &ReadOptions::new())
}

/// Reads a file that does not say enough about itself.
#[located]
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Cloud> {
    let path = path.as_ref();
    let read = || match options.format.map_or_else(|| Format::of(path), Ok)? {
        Format::Ply => Source::parse(path, ply::read),
        Format::Pcd => Source::parse(path, pcd::read),
        Format::Obj => Source::parse(path, obj::read),
        Format::Off => Source::parse(path, off::read),
        format @ (Format::Table | Format::Pts) => Source::parse(path, |source| table::read(source, format, options)),
        Format::Npy => matrix::read_npy(path),
        Format::Bin => matrix::read_bin(path, options.bin_columns),
    };
    read().context(path.display())
}

/// Writes a `.ply` or an `.xyz` file atomically. Coordinates may be `f32` or `f64`, and none is rounded.
///
/// PLY is binary and holds the whole cloud. XYZ is text and has no place for faces.
#[located]
pub fn write(path: impl AsRef<Path>, cloud: &Cloud) -> Result<()> {
    let path = path.as_ref();
    let extension = format::extension(path);
    write_atomically(path, |writer| match extension.as_str() {
        "ply" => ply::write(writer, &cloud.checked()?),
        "xyz" => xyz::write(writer, &cloud.checked()?),
        _ => bail!(Argument, "a cloud is written as .ply or .xyz, got the extension {extension:?}"),
    })
}
