//! Tests of the file formats. Their inputs are put together from each format's description.

mod cloud;
mod las;
mod limits;
mod matrix;
mod meshes;
mod pcd;
mod ply;
mod stl;
mod table;

use std::fs;

use ops_pointcloud::files::{self, Cloud, ReadOptions};
use tempfile::TempDir;
use tensor_core::memory::{Account, MIB};
use tensor_core::{Device, Element, ErrorKind, RandomStream, Result, Tensor};

/// Reads `bytes` as the file `name`, within a mebibyte. An error must be one line with the file and the place.
#[track_caller]
fn read_with(name: &str, bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Cloud> {
    thread_local!(static FOLDER: TempDir = TempDir::new().unwrap());
    let (path, account) = (FOLDER.with(|folder| folder.path().join(name)), Account::new(Device::CPU));
    fs::write(&path, bytes)?;
    account.set_budget(Some(MIB));
    let result = account.run(|| files::read_with(&path, options));
    fs::remove_file(&path)?;
    if let Err(error) = &result {
        let message = error.to_string();
        let place = message.strip_prefix(&format!("{}: ", path.display())).unwrap_or_default();
        assert!(place.starts_with("line ") || place.starts_with("byte "), "{message}");
        assert!([ErrorKind::Format, ErrorKind::Limit].contains(&error.kind()), "{message}");
        assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
    }
    result
}

#[track_caller]
fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Cloud> {
    read_with(name, bytes, &ReadOptions::default())
}

/// The rows of a part of a cloud, or none if it is absent.
fn rows<'a, T: Element>(part: impl Into<Option<&'a Tensor>>) -> Vec<[T; 3]> {
    part.into().map_or(Vec::new(), |tensor| tensor.as_slice::<T>().unwrap().as_chunks().0.to_vec())
}

#[track_caller]
fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, cause: &str) {
    let message = read(name, bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

/// A truncated file is refused unless at least `enough` bytes are left. A corrupted one is refused, or gives a cloud
/// whose parts fit together.
fn assert_survives_damage(name: &str, valid: &[u8], enough: usize) {
    const INSERTS: [&str; 8] = ["", "\n", "-", "4000000000", "\"", ",", "é", "\0"];
    read(name, valid).unwrap();
    for end in 0..valid.len() {
        assert!(read(name, &valid[..end]).is_err() || end >= enough, "{name} was read from {end} bytes");
    }
    for [at, insert, other, noise] in (0..400).map(|trial| RandomStream::new(2).block(trial).map(|bits| bits as usize))
    {
        let mut bytes = valid.to_vec();
        bytes[other % valid.len()] ^= if noise & 256 == 0 { 0 } else { noise as u8 };
        bytes.splice(at % valid.len()..=at % valid.len(), INSERTS[insert % INSERTS.len()].bytes());
        if let Ok(mut cloud) = read(name, bytes) {
            cloud.drop_non_finite().unwrap();
        }
    }
}
