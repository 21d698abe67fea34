//! Replacing a file in one move.

use std::fs::{File, Metadata};
use std::io::BufWriter;
use std::path::Path;

use crate::{Context, Result, ensure};

/// Lets `write` fill a temporary file beside `path`, and then renames it to `path`.
///
/// A reader, or a run that is killed meanwhile, finds the old file or the new one and never a part. A kill can leave
/// the temporary file behind; its name starts with a dot and ends in `.partial`. A file that exists keeps its
/// permissions.
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let path = path.as_ref();
    let replace = || -> Result<()> {
        // A link stays a link to the same file.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let old = path.metadata().ok();
        ensure!(old.as_ref().is_none_or(Metadata::is_file), Io, "only a plain file can be replaced");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Creating the file here gives it the usual permissions, and not a temporary file's private ones.
        let temporary =
            tempfile::Builder::new().prefix(".").suffix(".partial").make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::with_capacity(1 << 16, temporary.as_file());
        write(&mut writer)?;
        writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        if let Some(old) = old {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        temporary.persist(&path).map_err(|error| error.error)?;
        Ok(())
    };
    replace().context(path.display())
}
