//! Tests of the file formats. Their inputs are put together byte by byte from each format's description.

mod atomic;
mod nifti;
mod numpy;
mod safetensors;
mod volumes;

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use tempfile::TempDir;
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, ErrorKind, RandomStream, Result, Tensor};

const DTYPES: [DType; 6] = [DType::F32, DType::F64, DType::I64, DType::U32, DType::U8, DType::Bool];

/// A temporary folder.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, bytes: &[u8]) -> PathBuf {
        // Some file systems wait for the disk when a file is overwritten.
        fs::remove_file(self.path(name)).ok();
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).unwrap().to_vec().unwrap()
}

/// A strided `[4, 3, 2]` tensor.
fn strided(dtype: DType) -> Result<Tensor> {
    Tensor::from_fn([2, 3, 4], |index| index as i64)?.to_dtype(dtype)?.transpose(0, 2)
}

#[track_caller]
fn assert_same(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dtype(), found.shape(), values(found)), (expected.dtype(), expected.shape(), values(expected)));
}

/// Reads a file, which must cost under a mebibyte. An error must be one line with the file and the byte.
#[track_caller]
fn attempt<T>(path: &Path, read: impl Fn(PathBuf) -> Result<T>) -> Result<T> {
    let account = Account::new(Device::CPU);
    account.set_budget(Some(MIB));
    let result = account.run(|| read(path.to_owned()));
    if let Err(error) = &result {
        let message = error.to_string();
        assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::Limit), "{:?}: {message}", error.kind());
        assert!(message.starts_with(path.to_str().unwrap()) && message.contains("byte "), "{message}");
        assert!(message.len() < 1000 && !message.contains(char::is_control), "{message:?}");
        assert_eq!(account.usage().live, 0);
    }
    result
}

#[track_caller]
fn assert_refused<T: Debug>(name: &str, bytes: &[u8], read: impl Fn(PathBuf) -> Result<T>, cause: &str) {
    let message = attempt(&Folder::new().save(name, bytes), read).unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

/// Every truncation of a valid file is an error, and any corruption is an error or a small result.
fn assert_survives_damage<T>(name: &str, valid: &[u8], read: impl Fn(PathBuf) -> Result<T>) {
    let folder = Folder::new();
    assert!(attempt(&folder.save(name, valid), &read).is_ok());
    for length in 0..valid.len() {
        assert!(attempt(&folder.save(name, &valid[..length]), &read).is_err(), "{name} was read from {length} bytes");
    }
    let random = RandomStream::new(1);
    for trial in 0..1000 {
        let (mut bytes, [first, second, noise, _]) = (valid.to_vec(), random.block(trial));
        bytes[first as usize % valid.len()] = noise as u8;
        bytes[second as usize % valid.len()] = [0, 0x7f, 0xff, b'9'][trial as usize % 4];
        drop(attempt(&folder.save(name, &bytes), &read));
    }
}
