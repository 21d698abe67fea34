//! A CRC-32 in a file's metadata, which shows damage that leaves the file well formed.

use std::io::{self, Write};

use crc32fast::Hasher;
use tensor_core::files::safetensors::Contents;
use tensor_core::files::{Quoted, write_raw};
use tensor_core::{Result, ensure};

use super::unread;

pub(super) const KEY: &str = "tapeworks.checksum";

/// Adds the checksum of the tensors, and of the metadata whose keys are `covered`.
pub(super) fn seal(mut contents: Contents, covered: fn(&str) -> bool) -> Result<Contents> {
    contents.metadata.insert(KEY.to_owned(), compute(&contents, covered)?);
    Ok(contents)
}

/// Checks the checksum, if there is one.
pub(super) fn verify(contents: &Contents, covered: fn(&str) -> bool) -> Result<()> {
    let Some(saved) = contents.metadata.get(KEY) else { return Ok(()) };
    let found = compute(contents, covered)?;
    ensure!(
        *saved == found,
        Format,
        "the file is damaged or was edited: its `{KEY}` is {}, and its contents give {found:?}. Use another copy of it",
        Quoted(saved)
    );
    Ok(())
}

/// It goes by the contents in the order of their names, and not by the file's layout. Files depend on every byte here.
fn compute(contents: &Contents, covered: fn(&str) -> bool) -> Result<String> {
    let mut sum = Sum(Hasher::new());
    for (key, text) in contents.metadata.iter().filter(|(key, _)| covered(key)) {
        write!(sum, "{key}\0{text}\0")?;
    }
    for (name, tensor) in &contents.tensors {
        write!(sum, "{name}\0{}\0", tensor.dtype())?;
        tensor.shape().iter().try_for_each(|length| write!(sum, "{length}\0"))?;
        match unread::is_unread(tensor) {
            true => unread::for_each_part(tensor, |_, part| write_raw(&mut sum, &part))?,
            false => write_raw(&mut sum, tensor)?,
        }
    }
    Ok(format!("{:08x}", sum.0.finalize()))
}

struct Sum(Hasher);

impl Write for Sum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
