//! What the examples share.

use std::path::Path;
use std::process::ExitCode;

use tensor_core::files::{nifti, npy};
use tensor_core::{Context, DType, INFER, Result, Shape, Tensor, ensure};

/// The voxels of a `.npy` or a NIfTI file, in the file's own shape.
pub(crate) fn read_volume(path: &Path, dtype: DType) -> Result<Tensor> {
    let is_npy = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let voxels = if is_npy { npy::read(path)? } else { nifti::read_as(path, dtype)?.data };
    ensure!(!voxels.is_empty(), Format, "{}: the shape {} has no voxels", path.display(), voxels.shape());
    voxels.to_dtype(dtype).context(path.display())
}

/// The voxels with three axes of space and one of channels. Missing axes get the length 1, and NaN becomes 0.
pub(crate) fn with_channels_last(voxels: Tensor) -> Result<Tensor> {
    let sides = voxels.shape().iter().copied().chain([1; 3]).take(3);
    let shape: Shape = sides.chain([INFER]).collect();
    voxels.map(|voxel| if voxel.is_nan() { 0.0 } else { voxel })?.reshape(shape)
}

/// Prints an error as one line.
pub(crate) fn exit_code(outcome: Result<()>) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
