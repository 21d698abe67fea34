//! Replacing a file in one move.

use std::fs::{File, Metadata};
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use crate::{Context, Result, bail, ensure};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Lets `write` fill a temporary file beside `path`, and then renames it to `path`.
///
/// A reader, or a run that is killed meanwhile, finds the old file or the new one and never a part. A kill can leave
/// the temporary file behind; its name starts with a dot and ends in `.partial`. A file that exists keeps its
/// permissions, and a symbolic link stays one.
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let path = path.as_ref();
    let replace = || -> Result<()> {
        let path = follow_links(path)?;
        let old = path.metadata().ok();
        ensure!(old.as_ref().is_none_or(Metadata::is_file), Io, "only a plain file can be replaced");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Creating the file here gives it the usual permissions, and not a temporary file's private ones.
        let temporary =
            tempfile::Builder::new().prefix(".").suffix(".partial").make_in(folder, |path| File::create_new(path))?;
        if let Some(old) = old {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::with_capacity(1 << 16, temporary.as_file());
        write(&mut writer)?;
        writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        temporary.persist(&path).map_err(|error| error.error)?;
        Ok(())
    };
    replace().context(path.display())
}

/// The file that `path` leads to, which need not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    bail!(Io, "the path leads through more than {MAX_LINKS} symbolic links")
}
