//! The formats, and what a caller can say about a file.

use std::path::Path;

use tensor_core::{Result, bail};

/// A format that [`read`](super::read) knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `.ply`: ASCII, or binary in either byte order.
    Ply,
}

const EXTENSIONS: &[(&str, Format)] = &[("ply", Format::Ply)];

impl Format {
    /// The format that the extension of `path` names, in any letter case.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let extension = extension(path.as_ref());
        match EXTENSIONS.iter().find(|(known, _)| *known == extension) {
            Some(&(_, format)) => Ok(format),
            None => {
                let known: Vec<_> = EXTENSIONS.iter().map(|&(known, _)| known).collect();
                bail!(Format, "the extension must be one of {}, got {extension:?}", known.join(", "))
            }
        }
    }
}

/// The extension in lower case, or nothing.
pub(super) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What [`read_with`](super::read_with) should know about a file.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReadOptions {
    pub(super) format: Option<Format>,
}

impl ReadOptions {
    /// The format, whatever the extension is.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }
}
