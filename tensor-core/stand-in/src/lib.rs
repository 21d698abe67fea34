//! A stand-in for the CUDA driver, NVRTC and cuBLAS that runs kernels on the CPU and checks every access to memory.
//!
//! It is for tests only. The back end runs on it unchanged, in a child process that is given the [`environment`];
//! `cargo xtask emulate COMMAND…` starts one. This crate's README says what it checks and what it cannot.

mod library;

use std::ffi::OsString;
use std::{env, io};

/// The variable that sets the size of the emulated device's memory in bytes. The default is 1 GiB.
pub const MEMORY_VARIABLE: &str = "TAPEWORKS_STAND_IN_MEMORY";

const FOLDER_VARIABLE: &str = "TAPEWORKS_STAND_IN";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// The variables under which a child process sees the stand-in as the driver, NVRTC and cuBLAS.
///
/// The first call builds it under the target folder. That fails without g++ or on anything but x86-64 Linux.
pub fn environment() -> io::Result<Vec<(String, OsString)>> {
    let folder = library::build()?;
    let inherited = env::var_os(SEARCH_PATH).unwrap_or_default();
    // An empty entry would mean the working folder.
    let inherited = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
    let search_path = env::join_paths([folder.clone()].into_iter().chain(inherited)).map_err(io::Error::other)?;
    Ok(vec![(SEARCH_PATH.to_owned(), search_path), (FOLDER_VARIABLE.to_owned(), folder.into())])
}

/// Whether this process was started under the [`environment`], so that a test should keep its inputs small.
pub fn is_active() -> bool {
    env::var_os(FOLDER_VARIABLE).is_some()
}
