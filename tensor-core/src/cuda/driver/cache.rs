//! Compiled kernels on disk. Any failure here only means that a kernel is compiled again.
//!
//! A file holds a checksum of the code, all that the code was made from, and the code.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use crate::files::write_atomically;

/// Names the folder. If it is empty, nothing is cached.
const VARIABLE: &str = "TAPEWORKS_KERNEL_CACHE";

fn hash(bytes: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes)
}

fn path(key: &str) -> Option<PathBuf> {
    let folder =
        env::var_os(VARIABLE).map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("tapeworks/kernels")))?;
    (!folder.as_os_str().is_empty()).then(|| folder.join(format!("{:016x}.cubin", hash(key.as_bytes()))))
}

pub(super) fn read(key: &str) -> Option<Vec<u8>> {
    let bytes = fs::read(path(key).filter(|path| path.is_file())?).ok()?;
    let (checksum, rest) = bytes.split_first_chunk()?;
    rest.strip_prefix(key.as_bytes()).filter(|code| hash(code).to_le_bytes() == *checksum).map(<[u8]>::to_vec)
}

pub(super) fn write(key: &str, code: &[u8]) {
    if let Some(path) = path(key).filter(|path| path.parent().is_some_and(|folder| fs::create_dir_all(folder).is_ok()))
    {
        _ = write_atomically(path, |file| {
            Ok(file.write_all(&[&hash(code).to_le_bytes(), key.as_bytes(), code].concat())?)
        });
    }
}
