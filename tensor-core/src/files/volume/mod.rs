//! One reader for volumes in every format: NIfTI and Analyze, and with the features of those names `nrrd`, `metaimage` and
//! `mgz`. Each gives its geometry in NIfTI's axes, so [`nifti::write`] converts it.
//!
//! ```no_run
//! use tensor_core::files::{nifti, volume};
//!
//! nifti::write("scan.nii.gz", &volume::read("scan.nrrd")?)?;
//! # Ok::<(), tensor_core::Error>(())
//! ```

#[cfg(feature = "metaimage")]
mod metaimage;
#[cfg(feature = "mgz")]
mod mgh;
#[cfg(feature = "nrrd")]
mod nrrd;
mod stream;
#[cfg(any(feature = "metaimage", feature = "nrrd"))]
mod text;
mod voxels;

use std::io::Read;
use std::path::Path;

pub(super) use stream::Stream;
pub(super) use voxels::Voxels;

use super::nifti::{self, Intent};
use super::{first_bytes, foreign, has_extension, open};
use crate::geometry::Geometry;
use crate::{Context, DType, Result, Tensor, bail, ensure, located};

/// Voxels, and where they lie.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Volume {
    /// The values. The axes of space come first and in the file's order, then time, then components such as colours.
    pub data: Tensor,
    /// How many of the first axes may be those of space. It is 3, except for an image whose next axis is something else.
    pub spatial_axes: usize,
    /// The place of the voxels in the scanner or in a template.
    pub geometry: Geometry,
    /// What the values mean. A new volume has none.
    pub intent: Intent,
}

#[located]
impl Volume {
    /// A volume of these voxels. For a result, give the geometry of the scan that it came from.
    pub fn new(data: Tensor, geometry: Geometry) -> Self {
        Self { data, spatial_axes: 3, geometry, intent: Intent::default() }
    }

    /// The values, with axes of length 1 put in so that nothing but space is among the first three.
    pub fn data_with_space_first(&self) -> Result<Tensor> {
        let space = if self.data.rank() > self.spatial_axes { self.spatial_axes } else { 3 };
        (space..3).try_fold(self.data.clone(), |data, axis| data.unsqueeze(axis))
    }
}

/// Reads a volume as contiguous floats, in the format that its first bytes show. Either half names a pair of `.hdr` and `.img`.
///
/// Nothing is lost to `f32`: that is the dtype for unscaled `f32` and integers of up to 16 bits, and all else is `f64`.
/// Reordering the voxels takes twice the tensor's size for a moment.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Volume> {
    read_any(path.as_ref(), None).context(path.as_ref().display())
}

/// Like [`read`], straight into `dtype`: `f32` to halve the memory, or integers for labels.
///
/// Floats round. A voxel that an integer dtype cannot hold is an error. In a file of scaled integers, the step that is
/// nearest to a whole number counts as that number.
#[located]
pub fn read_as(path: impl AsRef<Path>, dtype: DType) -> Result<Volume> {
    read_any(path.as_ref(), Some(dtype)).context(path.as_ref().display())
}

fn read_any(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    match Format::of(path)? {
        Format::Nifti => nifti::read_volume(path, dtype),
        #[cfg(feature = "nrrd")]
        Format::Nrrd => nrrd::read(path, dtype),
        #[cfg(feature = "metaimage")]
        Format::MetaImage => metaimage::read(path, dtype),
        #[cfg(feature = "mgz")]
        Format::Mgh => mgh::read(path, dtype),
        #[allow(unreachable_patterns, reason = "that depends on the features")]
        other => other.refuse(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Nifti,
    Nrrd,
    MetaImage,
    Mgh,
}

impl Format {
    /// What is not known is left to the reader of NIfTI, which says what it expected.
    pub(super) fn of(path: &Path) -> Result<Self> {
        ensure!(
            !path.is_dir(),
            Io,
            "this is a folder, and not a file. Scans in folders are usually {}",
            foreign::DICOM
        );
        let start = first_bytes(&mut open(path)?.0)?;
        let mut expanded = [0; 4];
        let is_mgh = Stream::whole(path)?.input()?.read_exact(&mut expanded).is_ok() && expanded == [0, 0, 0, 1];
        // A MetaImage header has no signature, and its keys may come in any order.
        let has_key = |key: &[u8]| start.split(|&byte| byte == b'\n').any(|line| line.starts_with(key));
        let signs = [
            (nifti::is_pair(path), Self::Nifti),
            (start.starts_with(b"NRRD"), Self::Nrrd),
            (is_mgh, Self::Mgh),
            (has_key(b"ObjectType =") || has_key(b"NDims =") || has_extension(path, &["mha", "mhd"]), Self::MetaImage),
        ];
        Ok(signs.into_iter().find(|&(is_seen, _)| is_seen).map_or(Self::Nifti, |(_, format)| format))
    }

    pub(super) fn refuse<T>(self) -> Result<T> {
        let (name, feature) = match self {
            Self::Nifti => ("NIfTI", "nifti"),
            Self::Nrrd => ("NRRD", "nrrd"),
            Self::MetaImage => ("MetaImage (MHA)", "metaimage"),
            Self::Mgh => ("FreeSurfer's MGH or MGZ", "mgz"),
        };
        bail!(Format, "byte 0: this is {name}, which `files::volume::read` reads if the feature `{feature}` is on")
    }
}
