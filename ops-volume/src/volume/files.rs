//! Scans and labels in files.

use std::path::Path;

use tensor_core::files::{nifti, volume};
use tensor_core::{Context, DType, ErrorKind, INFER, Result, Tensor, ensure, located};

use super::{Grid, Kind, Labels, Scan, Volume};

/// The voxels as `[X, Y, Z, channels]`. A slice has one plane, and all axes after the third are channels.
fn read(path: &Path, dtype: DType) -> Result<(Tensor, Grid)> {
    let volume = volume::read_as(path, dtype)?;
    let (data, geometry) = (volume.data_with_space_first()?, volume.geometry);
    let [x, y, z] = [0, 1, 2].map(|axis| data.shape().get(axis).copied().unwrap_or(1));
    Ok((data.reshape([x, y, z, INFER])?, Grid::from_geometry([x, y, z], geometry).context(path.display())?))
}

#[located]
impl Scan {
    /// Reads a file in any format of [`volume::read`] as `f32`. Its axes after those of space, such as time, become the channels.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (data, grid) = read(path.as_ref(), DType::F32)?;
        Self::new(data.move_axis(-1, 0)?, grid)
    }
}

#[located]
impl Labels {
    /// Reads a file in any format of [`volume::read`] and of any dtype, whose values must be whole numbers and not negative.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (data, grid) = match read(path, DType::U8) {
            Err(error) if error.kind() == ErrorKind::DType => read(path, DType::U32),
            narrow => narrow,
        }
        .map_err(|error| {
            if error.kind() == ErrorKind::DType { error.context("labels are whole numbers from 0 on") } else { error }
        })?;
        ensure!(data.shape()[3] == 1, Shape, "{}: labels must be one volume, got {}", path.display(), data.shape()[3]);
        Self::new(data.squeeze(3)?, grid)
    }
}

#[located]
impl<K: Kind> Volume<K> {
    /// Writes a NIfTI file as [`nifti::write`] does. Several channels become its fourth axis.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let data = if self.data.len() == self.grid.voxels() {
            self.data.reshape(self.grid.sides())
        } else {
            self.data.move_axis(0, -1)
        };
        nifti::write(path, &nifti::Volume::new(data?, self.grid.geometry().clone()))
    }
}
