//! What every reader must do, whatever its file holds.

pub mod clouds;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use peak_alloc::PeakAlloc;
use tempfile::TempDir;
use tensor_core::files::write_raw;
use tensor_core::memory::{Account, MIB};
use tensor_core::{Device, Result, Tensor};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The most bytes of memory for each byte of a file that is not compressed. A reader's text costs the most.
pub const PLAIN: usize = 100;

/// The same for deflate, which expands 1,032 times. A byte may then widen to 8, and be copied to be reordered.
pub const DEFLATED: usize = 1032 * 16;

/// A path in this process's own folder.
pub fn path(name: &str) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::with_prefix("tapeworks-fuzz-").unwrap());
    FOLDER.path().join(name)
}

/// Runs `work`, which must stay within `ratio` bytes of memory for each of `size`, on the ledger and on the heap.
pub fn bounded<T>(size: usize, ratio: usize, work: impl FnOnce() -> T) -> T {
    let (account, before) = (Account::new(Device::CPU), HEAP.current_usage());
    HEAP.reset_peak_usage();
    let outcome = account.run(work);
    let peak = account.usage().peak.max(HEAP.peak_usage().saturating_sub(before));
    assert!(peak <= MIB + ratio * size, "{size} bytes took {peak} bytes of memory");
    outcome
}

/// Reads `bytes` as a file of this name, within [`bounded`] memory. An error must be one short line that names the file.
pub fn read<T>(name: &str, bytes: &[u8], ratio: usize, reader: impl FnOnce(&Path) -> Result<T>) -> Option<T> {
    let path = path(name);
    fs::write(&path, bytes).unwrap();
    let check = |error: &tensor_core::Error| {
        let message = error.to_string();
        assert!(message.starts_with(path.to_str().unwrap()), "no file in {message:?}");
        assert!(!message.contains(char::is_control) && message.len() < 2000, "not one short line: {message:?}");
        assert_ne!(error.kind(), tensor_core::ErrorKind::OutOfMemory, "{message}");
    };
    bounded(bytes.len(), ratio, || reader(&path)).inspect_err(check).ok()
}

/// Asserts that the tensors have the same dtype, shape and bits.
pub fn assert_same(a: &Tensor, b: &Tensor) {
    let bits = |tensor| {
        let mut bytes = Vec::new();
        write_raw(&mut bytes, tensor).unwrap();
        bytes
    };
    assert_eq!((a.dtype(), a.shape()), (b.dtype(), b.shape()));
    assert!(bits(a) == bits(b), "{a} became {b}");
}

/// [`assert_same`] for named tensors.
pub fn assert_all_same(a: &BTreeMap<String, Tensor>, b: &BTreeMap<String, Tensor>) {
    assert!(a.keys().eq(b.keys()), "{:?} became {:?}", a.keys(), b.keys());
    a.values().zip(b.values()).for_each(|(a, b)| assert_same(a, b));
}
