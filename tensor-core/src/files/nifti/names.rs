//! The names of the files that hold a volume.

use std::path::{Path, PathBuf};

use crate::files::has_extension;
use crate::{Result, bail};

/// A path taken apart as `stem.extension` or `stem.extension.gz`.
pub(super) struct Name<'a> {
    path: &'a Path,
    /// The path without `.gz`.
    plain: PathBuf,
    pub is_gzip: bool,
}

impl<'a> Name<'a> {
    pub(super) fn new(path: &'a Path) -> Self {
        let is_gzip = has_extension(path, &["gz"]);
        Self { path, plain: if is_gzip { path.with_extension("") } else { path.to_owned() }, is_gzip }
    }

    /// Whether the extension before any `.gz` is this one, in any letter case.
    pub(super) fn is(&self, extension: &str) -> bool {
        has_extension(&self.plain, &[extension])
    }

    pub(super) fn is_pair(&self) -> bool {
        self.is("hdr") || self.is("img")
    }

    /// The half of a pair with this extension, spelled like the half that was named.
    pub(super) fn half(&self, extension: &str) -> PathBuf {
        if self.is(extension) {
            return self.path.to_owned();
        }
        let is_upper = self.plain.extension().is_some_and(|own| own == own.to_ascii_uppercase());
        let half = self.plain.with_extension(if is_upper { extension.to_uppercase() } else { extension.to_owned() });
        half.with_added_extension(self.path.extension().filter(|_| self.is_gzip).unwrap_or_default())
    }

    /// The half of a pair with this extension, in whatever spelling it exists.
    pub(super) fn find_half(&self, extension: &str) -> Result<PathBuf> {
        let expected = self.half(extension);
        if self.is(extension) {
            return Ok(expected);
        }
        let cases = [extension.to_owned(), extension.to_uppercase()].map(|case| self.plain.with_extension(case));
        let others = cases.iter().flat_map(|plain| ["", "gz", "GZ"].map(|gzip| plain.with_added_extension(gzip)));
        match [expected.clone()].into_iter().chain(others).find(|path| path.exists()) {
            Some(path) => Ok(path),
            None => bail!(Io, "the other half of this pair, {}, is missing", expected.display()),
        }
    }
}
