//! Reading a volume.

use std::path::Path;

use super::Volume;
use super::fields::Fields;
use super::header::Header;
use super::names::Name;
use crate::files::volume::{Format, Stream};
use crate::{Context, DType, Result, located};

/// [`volume::read`](crate::files::volume::read) for NIfTI and Analyze alone. It applies the header's slope and intercept.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Volume> {
    read_if_nifti(path.as_ref(), None).context(path.as_ref().display())
}

/// Like [`read`], straight into `dtype`, as [`volume::read_as`](crate::files::volume::read_as).
#[located]
pub fn read_as(path: impl AsRef<Path>, dtype: DType) -> Result<Volume> {
    read_if_nifti(path.as_ref(), Some(dtype)).context(path.as_ref().display())
}

fn read_if_nifti(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    match Format::of(path)? {
        Format::Nifti => read_volume(path, dtype),
        other => other.refuse(),
    }
}

pub(in crate::files) fn is_pair(path: &Path) -> bool {
    Name::new(path).is_pair()
}

pub(in crate::files) fn read_volume(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    let name = Name::new(path);
    let (header, data) = if name.is_pair() {
        let header_path = name.find_half("hdr")?;
        let header = read_header(&header_path, true).context(header_path.display())?;
        let voxel_path = name.find_half("img")?;
        let read = |mut stream: Stream| {
            // The first voxels of a plain `.img` can look like gzip's magic.
            stream.is_compressed &=
                Name::new(&voxel_path).is_gzip || stream.size != header.voxels.start + header.voxels.bytes();
            header.voxels.read(stream, dtype)
        };
        let data = Stream::whole(&voxel_path).and_then(read).context(voxel_path.display())?;
        (header, data)
    } else {
        let header = read_header(path, false)?;
        let data = header.voxels.read(Stream::whole(path)?, dtype)?;
        (header, data)
    };
    Ok(Volume { data, spatial_axes: header.spatial_axes, geometry: header.geometry, intent: header.intent })
}

fn read_header(path: &Path, is_pair: bool) -> Result<Header> {
    Header::parse(&Stream::whole(path)?.input()?.parse(Fields::read)?, is_pair)
}
