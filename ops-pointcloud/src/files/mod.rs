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

mod arrays;
mod builder;
mod cloud;
mod format;
mod kitti;
#[cfg(feature = "las")]
mod las;
mod obj;
mod off;
mod pcd;
mod ply;
mod polygons;
mod source;
#[cfg(feature = "stl")]
mod stl;
mod table;
mod xyz;

use std::path::Path;

use tensor_core::files::{npy, open, write_atomically};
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
    // Opening a file names a format that is known but not read.
    let of_name =
        || Format::of(path).or_else(|error| if path.is_file() { open(path).and(Err(error)) } else { Err(error) });
    let read = || match options.format.map_or_else(of_name, Ok)? {
        Format::Ply => Source::parse(path, ply::read),
        Format::Pcd => Source::parse(path, pcd::read),
        Format::Obj => Source::parse(path, obj::read),
        Format::Off => Source::parse(path, off::read),
        format @ (Format::Table | Format::Pts | Format::Xyzn | Format::Xyzrgb) => {
            Source::parse(path, |source| table::read(source, format, options))
        }
        Format::Npy => arrays::cloud(npy::read_fields(path)?).context("byte 0"),
        Format::Bin => kitti::read(path, options.bin_columns),
        #[cfg(feature = "npz")]
        Format::Npz => arrays::cloud(tensor_core::files::npz::read(path)?).context("byte 0"),
        #[cfg(feature = "las")]
        Format::Las => las::read(path),
        #[cfg(feature = "stl")]
        Format::Stl => stl::read(path),
        #[allow(unreachable_patterns, reason = "that depends on the features")]
        other => {
            let name = format!("{other:?}");
            bail!(
                Format,
                "reading {} needs the feature `{}` of tapeworks-ops-pointcloud",
                name.to_uppercase(),
                name.to_lowercase()
            )
        }
    };
    read().context(path.display())
}

/// Writes a `.ply`, an `.obj` or an `.xyz` file atomically. Coordinates may be `f32` or `f64`, and none is rounded.
///
/// PLY is binary and OBJ is text, and both hold the whole cloud. XYZ is text and has no place for faces.
#[located]
pub fn write(path: impl AsRef<Path>, cloud: &Cloud) -> Result<()> {
    let path = path.as_ref();
    let extension = format::extension(path);
    write_atomically(path, |writer| match extension.as_str() {
        "ply" => ply::write(writer, &cloud.checked()?),
        "obj" => obj::write(writer, &cloud.checked()?),
        "xyz" => xyz::write(writer, &cloud.checked()?),
        _ => bail!(Argument, "a cloud is written as .ply, .obj or .xyz, got the extension {extension:?}"),
    })
}
