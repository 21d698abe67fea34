//! Formats that are not read, and what to do with them.

use std::path::Path;

use super::has_extension;
use crate::{Result, bail};

pub(super) const DICOM: &str =
    "DICOM, which is not read. Convert the folder of its series to NIfTI: `dcm2niix -z y FOLDER`";
const HDF5: &str =
    "HDF5, which is not read. Convert a dataset in Python: `numpy.save(\"a.npy\", h5py.File(path)[name][()])`";
const GLTF: &str = "glTF or GLB, which is not read. Convert it in Python: `trimesh.load_mesh(path).export(\"a.ply\")`";
const E57: &str = "E57, which is not read. Convert it: `pdal translate a.e57 a.ply`";
const POINTER: &str = "a pointer of Git LFS, and not the file itself. Fetch that: `git lfs pull`";
pub(super) const PICKLE: &str = "a zip archive or a pickle, as PyTorch's `torch.save` writes, and reading a pickle means running \
    its code. Convert it in Python: `safetensors.torch.save_file(torch.load(path, weights_only=True), \"model.safetensors\")`";

/// The byte at which each format has its signature.
const SIGNATURES: [(usize, &[u8], &str); 7] = [
    (128, b"DICM", DICOM),
    (0, b"\x89HDF\r\n\x1a\n", HDF5),
    (0, b"MATLAB 7.3 MAT-file", HDF5),
    (0, b"glTF", GLTF),
    (0, b"ASTM-E57", E57),
    (0, b"version https://git-lfs", POINTER),
    (2, b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", PICKLE),
];

/// An error if a file's first bytes show such a format. A few have no signature, and go by their names.
pub(super) fn refuse(path: &Path, start: &[u8]) -> Result<()> {
    let is_at = |place: usize, signature: &[u8]| start.get(place..).is_some_and(|rest| rest.starts_with(signature));
    let format = match SIGNATURES.into_iter().find(|&(place, signature, _)| is_at(place, signature)) {
        Some((.., format)) => format,
        None if is_at(0, b"PK\x03\x04") && start.windows(9).any(|name| name == b"/data.pkl") => PICKLE,
        None if matches!(start, [0x80, 2..=5, ..]) && has_extension(path, &["pkl", "pickle", "pt", "pth"]) => PICKLE,
        None if has_extension(path, &["dcm", "dicom", "ima"]) => DICOM,
        None if has_extension(path, &["gltf"]) => GLTF,
        None => return Ok(()),
    };
    bail!(Format, "byte 0: this is {format}")
}
