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
