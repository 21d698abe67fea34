//! One array in NumPy's `.npy` format.
//!
//! Versions 1 to 3 are read, in either byte order and in C or Fortran order. Stored `f16` becomes `f32`, and integer
//! types that are not a [`DType`](crate::DType) become `i64`. Objects, text and complex numbers are refused.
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
mod literal;

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::path::Path;

pub(super) use header::Header;
use header::Item;
pub use header::MAX_HEADER_BYTES;

use super::input::Input;
use super::{open, read_raw, write_atomically, write_raw};
use crate::memory::Buffer;
use crate::{Context, Result, Shape, Tensor, bail, ensure, located};

/// Reads an array as a contiguous tensor. One in Fortran order takes twice its size while it is reordered.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    parse(path.as_ref(), |header, input| match header.item {
        Item::Number(..) => header.read_numbers(input),
        Item::Text(_) => bail!(Format, "the array holds text, and not numbers"),
        Item::Record(_) => bail!(Format, "the array holds records with named fields, which `npy::read_fields` reads"),
    })
}

/// Reads each field of an array of records as a tensor, and leaves out those of text. A plain array has one, with an empty name.
#[located]
pub fn read_fields(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    parse(path.as_ref(), |header, input| {
        let mut fields = BTreeMap::new();
        header.read_fields(input, "", &mut fields).map(|()| fields)
    })
}

fn parse<T>(path: &Path, read: impl FnOnce(Header, &mut Input) -> Result<T>) -> Result<T> {
    let parse = |(file, size)| Input::new(BufReader::new(file)).parse(|input| read(Header::read(input, size)?, input));
    open(path).and_then(parse).context(path.display())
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
    fn read_numbers(&self, data: &mut dyn Read) -> Result<Tensor> {
        let Item::Number(encoding, order) = self.item else { bail!(Format, "the array holds no plain numbers") };
        if !self.is_fortran {
            return read_raw(data, encoding, order, self.shape.clone());
        }
        let reversed = read_raw(data, encoding, order, self.shape.iter().rev().copied().collect())?;
        reversed.permute((0..reversed.rank()).rev())?.contiguous()
    }

    /// Adds the numbers that follow the header to `found`, as `name` or as `name.field`.
    pub(super) fn read_fields(
        self,
        data: &mut dyn Read,
        name: &str,
        found: &mut BTreeMap<String, Tensor>,
    ) -> Result<()> {
        let (count, size) = (self.shape.element_count()?, self.item.size() as usize);
        let fields = match self.item {
            Item::Record(fields) => fields,
            Item::Text(_) => return Ok(std::io::copy(data, &mut std::io::sink()).map(drop)?),
            Item::Number(..) => {
                let is_new = found.insert(name.to_owned(), self.read_numbers(data)?).is_none();
                ensure!(is_new, Format, "two arrays are named {}", super::Quoted(name));
                return Ok(());
            }
        };
        ensure!(!self.is_fortran || self.shape.len() < 2, Format, "records of several axes must be in C order");
        let (mut records, mut start) = (Buffer::<u8>::dirty(count * size)?, 0usize);
        data.read_exact(&mut records)?;
        for field in fields.into_iter().filter(|field| field.size() > 0) {
            let width = field.size() as usize;
            let mut column = Buffer::<u8>::dirty(count * width)?;
            column
                .chunks_mut(width)
                .zip(records.chunks(size))
                .for_each(|(own, all)| own.copy_from_slice(&all[start..][..width]));
            start = start.saturating_add(width);
            let shape: Shape = self.shape.iter().chain(field.shape.iter()).copied().collect();
            let name = if name.is_empty() { field.name } else { format!("{name}.{}", field.name) };
            Self { item: field.item, is_fortran: false, shape }.read_fields(&mut &column[..], &name, found)?;
        }
        Ok(())
    }
}
