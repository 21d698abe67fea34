//! Tensor files. Each format is a feature of its own name.
//!
//! Readers compare what a header claims with the size of the file before they allocate, and their errors name the file.
//! Writers replace a file atomically. Stored `f16` and `bf16` become `f32`, and integer types that are not a
//! [`DType`](crate::DType) become `i64`.

mod atomic;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npz")]
pub mod npz;
mod raw;
#[cfg(feature = "safetensors")]
pub mod safetensors;

pub use atomic::write_atomically;
pub use raw::{ByteOrder, Encoding, read_raw, write_raw};

/// Opens a file for reading and gives its size, against which a reader checks what the header claims.
///
/// A folder, a pipe or a device has no such size and is refused.
pub fn open(path: &std::path::Path) -> crate::Result<(std::fs::File, u64)> {
    let metadata = path.metadata()?;
    crate::ensure!(metadata.is_file(), Io, "this is a folder, a pipe or a device, and not a plain file");
    Ok((std::fs::File::open(path)?, metadata.len()))
}
