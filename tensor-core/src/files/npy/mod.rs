//! One array in NumPy's `.npy` format.
//!
//! Versions 1 to 3 are read, in either byte order and in C or Fortran order. Stored `f16` becomes `f32`, and integer
//! types that are not a [`DType`](crate::DType) become `i64`. Objects, records, text and complex numbers are refused.
//!
//! ```
//! use tensor_core::Tensor;
//! use tensor_core::files::npy;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("x.npy");
//! npy::write(&path, &Tensor::from_vec(vec![1.0f32, 2.0], [2, 1])?)?;
//! assert_eq!(npy::read(&path)?.shape(), [2, 1]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod header;

use std::io::{BufReader, Write};
use std::path::Path;

pub(super) use header::Header;
pub use header::MAX_HEADER_BYTES;

use super::input::Input;
use super::{open, read_raw, write_atomically, write_raw};
use crate::{Context, Result, Tensor, located};

/// Reads an array as a contiguous tensor. One in Fortran order takes twice its size while it is reordered.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let read =
        |(file, size)| Input::new(BufReader::new(file)).parse(|input| Header::read(input, size)?.read_data(input));
    open(path).and_then(read).context(path.display())
}

/// Writes a tensor atomically, little-endian and in C order.
#[located]
pub fn write(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    write_atomically(path, |writer| write_to(writer, tensor))
}

pub(super) fn write_to(writer: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    header::write(writer, tensor)?;
    write_raw(writer, tensor)
}

impl Header {
    /// Reads the values that follow the header.
    pub(super) fn read_data(mut self, input: &mut Input) -> Result<Tensor> {
        if !self.is_fortran {
            return read_raw(input, self.encoding, self.order, self.shape);
        }
        self.shape.reverse();
        let reversed = read_raw(input, self.encoding, self.order, self.shape)?;
        reversed.permute((0..reversed.rank()).rev())?.contiguous()
    }
}
