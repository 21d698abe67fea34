//! Tensor files. Each format is a feature of its own name, and the items here are what readers and writers share.
//! The feature `files` gives these alone, to a crate that adds a format.
//!
//! Readers compare what a header claims with what the file holds before they allocate. An error is one line with the
//! file, the byte and the cause. Writers replace a file atomically.

mod atomic;
#[cfg(any(feature = "nifti", feature = "npz"))]
mod compressed;
mod foreign;
#[cfg(any(feature = "nifti", feature = "npy", feature = "safetensors"))]
mod input;
#[cfg(feature = "nifti")]
pub mod nifti;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npz")]
pub mod npz;
mod raw;
#[cfg(feature = "safetensors")]
pub mod safetensors;
#[cfg(feature = "nifti")]
pub mod volume;

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

pub use atomic::write_atomically;
#[cfg(any(feature = "nifti", feature = "npz"))]
pub use compressed::MAX_DECOMPRESSED_BYTES;
pub use raw::{ByteOrder, Encoding, read_raw, write_raw};

use crate::{Result, ensure, located};

/// Opens a file for reading and gives its size, against which a reader checks what the header claims.
///
/// A folder, a pipe or a device has no such size and is refused. So is a well-known format that nothing here reads, such as
/// DICOM, with the way to convert it. The caller adds the path to an error.
#[located]
pub fn open(path: impl AsRef<Path>) -> Result<(File, u64)> {
    let path = path.as_ref();
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), Io, "this is a folder, a pipe or a device, and not a plain file");
    let mut file = File::open(path)?;
    foreign::refuse(path, &first_bytes(&mut file)?)?;
    Ok((file, metadata.len()))
}

/// Enough of a file to tell its format. The file is then at its start again.
fn first_bytes(file: &mut File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.by_ref().take(512).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(bytes)
}

/// Whether the last extension is one of these, in any letter case.
fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// Shows a file's own text in a message: in quotes, short, and on one line.
#[derive(Clone, Copy, Debug)]
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(80) {
            Some((end, _)) => write!(f, "{:?}…", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// Shows another parser's message, which may repeat any of a file's text, on one line and without a long middle.
#[derive(Clone, Copy, Debug)]
pub struct Abridged<T>(pub T);

impl<T: fmt::Display> fmt::Display for Abridged<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HALF: usize = 200;
        let text = self.0.to_string();
        let (head, tail) = (text.floor_char_boundary(HALF), text.ceil_char_boundary(text.len().saturating_sub(HALF)));
        let short = if head < tail { [&text[..head], &text[tail..]].join("…") } else { text };
        f.write_str(&short.replace(char::is_control, " "))
    }
}
