//! Volumes in the NIfTI-1, NIfTI-2 and Analyze 7.5 formats: `.nii`, or `.hdr` with `.img`, each perhaps gzipped.
//!
//! ```
//! use tensor_core::files::nifti::{self, Geometry, Volume};
//! use tensor_core::{DType, Tensor};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (scan, mask) = (folder.path().join("scan.nii.gz"), folder.path().join("mask.nii.gz"));
//! let geometry = Geometry::from_affine([[-2.0, 0.0, 0.0, 90.0], [0.0, 2.0, 0.0, -126.0], [0.0, 0.0, 3.0, -72.0]]);
//! nifti::write(&scan, &Volume::new(Tensor::ones([4, 5, 6], DType::F32)?, geometry))?;
//!
//! // A result that is written with the scan's geometry lies on top of it in any viewer.
//! let Volume { data, geometry, .. } = nifti::read(&scan)?;
//! assert_eq!(geometry.orientation().as_deref(), Some("LAS"));
//! nifti::write(&mask, &Volume::new(data.to_dtype(DType::U8)?, geometry))?;
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod fields;
mod geometry;
mod header;
mod intent;
mod names;
mod read;
mod write;

pub use fields::Version;
pub use header::MAX_HEADER_BYTES;
pub use intent::Intent;
pub(super) use read::{is_pair, read_volume};
pub use read::{read, read_as};
pub use write::{write, write_as};

pub use super::volume::Volume;
pub use crate::geometry::{Affine, Geometry, Qform, Sform};
