//! Writing a volume.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::names::Name;
use super::{Version, Volume, header};
use crate::files::{write_atomically, write_raw};
use crate::{Context, Result, ensure, located};

/// Writes `.nii`, or a pair of `.hdr` and `.img`, gzipped if the name ends in `.gz`. Each file is replaced atomically.
///
/// The voxels keep their dtype, with `bool` as `u8` and halves as `f32`, and are not scaled. The header is NIfTI-1, unless an axis is too
/// long for it.
#[located]
pub fn write(path: impl AsRef<Path>, volume: &Volume) -> Result<()> {
    let version = if header::fits_nifti1(volume.data.shape()) { Version::Nifti1 } else { Version::Nifti2 };
    write_as(path, volume, version)
}

/// Like [`write()`], with a header of the given version.
#[located]
pub fn write_as(path: impl AsRef<Path>, volume: &Volume, version: Version) -> Result<()> {
    write_volume(path.as_ref(), volume, version).context(path.as_ref().display())
}

fn write_volume(path: &Path, volume: &Volume, version: Version) -> Result<()> {
    let name = Name::new(path);
    ensure!(
        name.is("nii") || name.is_pair(),
        Argument,
        "the name of a volume must end in .nii, .hdr or .img, with or without .gz"
    );
    let volume = &Volume { data: volume.data_with_space_first()?.widened()?, ..volume.clone() };
    let header = header::describe(volume, version, name.is_pair())?.bytes;
    // The first axis varies fastest in the file.
    let voxels = volume.data.permute((0..volume.data.rank()).rev())?;
    let write_header = |writer: &mut dyn Write| Ok(writer.write_all(&header)?);
    if name.is_pair() {
        write_file(&name.half("img"), name.is_gzip, &|writer| write_raw(writer, &voxels))?;
        write_file(&name.half("hdr"), name.is_gzip, &write_header)
    } else {
        write_file(path, name.is_gzip, &|writer| write_header(writer).and_then(|()| write_raw(writer, &voxels)))
    }
}

fn write_file(path: &Path, is_gzip: bool, write: &dyn Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_atomically(path, |writer| {
        if !is_gzip {
            return write(writer);
        }
        // Level 1 has only fixed codes, which make noisy floats larger. Higher levels cost much and gain little.
        let mut encoder = GzEncoder::new(writer, Compression::new(2));
        write(&mut encoder)?;
        Ok(encoder.try_finish()?)
    })
}
