//! Replacing a file in one move.
//!
//! A writer holds a lock on its temporary file, which the system releases when the process dies. That is how a later
//! writer tells what a killed one has left.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tempfile::{NamedTempFile, PersistError};

use crate::{Context, Result, bail, ensure, located};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A temporary file's name is a dot, the start of its target's name, a dot, so many random letters, and [`SUFFIX`].
const RANDOM_LETTERS: usize = 6;
const SUFFIX: &str = ".tapeworks.partial";
/// Leaves room for the rest within any file system's limit on a name.
const MOST_TARGET_BYTES: usize = 100;

/// Some network file systems keep locks to one machine. So the temporary file of another target must also have been
/// untouched for this long to count as abandoned.
const IDLE_TIME: Duration = Duration::from_secs(60 * 60);

/// A folder of n entries is searched once in n/this writes, so that filling one does not take quadratic time.
const ENTRIES_PER_WRITE: usize = 256;

/// Lets `write` fill a temporary file beside `path`, and then renames it to `path`.
///
/// A reader, or a run that is killed meanwhile, finds the old file or the new one and never a part. A kill leaves the
/// temporary file, whose name ends in `.partial`, until a later write removes it. A file that exists keeps its
/// permissions, and a symbolic link stays one.
#[located]
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let path = path.as_ref();
    let replace = || -> Result<()> {
        let path = follow_links(path)?;
        let old = path.metadata().ok();
        ensure!(old.as_ref().is_none_or(Metadata::is_file), Io, "only a plain file can be replaced");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let prefix = format!(".{}.", &name[..name.floor_char_boundary(MOST_TARGET_BYTES)]);
        remove_abandoned(folder, &prefix);
        let temporary = create_locked(folder, &prefix)?;
        if let Some(old) = old {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::with_capacity(1 << 16, temporary.as_file());
        write(&mut writer)?;
        writer.into_inner().map_err(|error| error.into_error())?.sync_all()?;
        Ok(rename(temporary, &path)?)
    };
    replace().context(path.display())
}

/// Windows cannot replace a file that is open, as it is for a moment by another writer or a virus scanner. So it is given two seconds.
fn rename(mut temporary: NamedTempFile, path: &Path) -> io::Result<()> {
    let mut attempts = if cfg!(windows) { 0..200 } else { 0..0 };
    while let Err(PersistError { error, file }) = temporary.persist(path) {
        if error.kind() != io::ErrorKind::PermissionDenied || attempts.next().is_none() {
            return Err(error);
        }
        temporary = file;
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn create_locked(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    // Creating the file here gives it the usual permissions, and not a temporary file's private ones.
    tempfile::Builder::new().prefix(prefix).rand_bytes(RANDOM_LETTERS).suffix(SUFFIX).make_in(folder, |path| {
        let file = File::create_new(path)?;
        // Where the file system has no locks, nobody gets the one that it takes to remove the file either.
        _ = file.lock();
        // Another writer may have removed the file before it was locked. This error asks for a new name.
        if path.try_exists()? { Ok(file) } else { Err(io::ErrorKind::AlreadyExists.into()) }
    })
}

/// Removes the temporary files of killed writers. A failure to do so is no reason to fail the write.
fn remove_abandoned(folder: &Path, prefix: &str) {
    static WRITES_UNTIL_SEARCH: Mutex<BTreeMap<PathBuf, usize>> = Mutex::new(BTreeMap::new());
    let pauses = || WRITES_UNTIL_SEARCH.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(writes) = pauses().get_mut(folder).filter(|writes| **writes > 0) {
        *writes -= 1;
        return;
    }
    let Ok(entries) = folder.read_dir() else { return };
    let mut count = 0;
    for entry in entries.map_while(Result::ok) {
        _ = remove_if_abandoned(&entry, prefix);
        count += 1;
    }
    if count >= ENTRIES_PER_WRITE {
        pauses().insert(folder.to_owned(), count / ENTRIES_PER_WRITE);
    }
}

fn remove_if_abandoned(entry: &DirEntry, prefix: &str) -> io::Result<()> {
    let name = entry.file_name();
    let Some(stem) = name.to_str().and_then(|name| name.strip_suffix(SUFFIX)) else { return Ok(()) };
    let metadata = entry.metadata()?;
    let has_same_target = stem.strip_prefix(prefix).is_some_and(|letters| letters.len() == RANDOM_LETTERS);
    if metadata.is_file() && (has_same_target || metadata.modified()?.elapsed().is_ok_and(|idle| idle > IDLE_TIME)) {
        let file = File::open(entry.path())?;
        file.try_lock_shared()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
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
