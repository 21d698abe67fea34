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
    // Its images only name files of its own, and must not get into the user's cache of kernels.
    let variables =
        [(SEARCH_PATH, search_path), (FOLDER_VARIABLE, folder.into()), ("TAPEWORKS_KERNEL_CACHE", OsString::new())];
    Ok(variables.map(|(name, value)| (name.to_owned(), value)).into())
}

/// Whether this process was started under the [`environment`], so that a test should keep its inputs small.
pub fn is_active() -> bool {
    env::var_os(FOLDER_VARIABLE).is_some()
}

/// What one thread has asked of the stand-in.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Counts {
    /// The calls in which a real driver may wait for the device.
    pub waits: u64,
    /// The kernels that ran.
    pub launches: u64,
    /// The programs that NVRTC was given.
    pub compilations: u64,
    /// The calls of `fma` in kernels, which measure the work of searches and of attention.
    pub multiply_adds: u64,
    /// The most of those in one launch.
    pub most_multiply_adds: u64,
    /// The allocations from the device's default pool, and the changes to its settings.
    pub uses_of_the_shared_pool: u64,
}

/// Runs `work`, and counts what it does on this thread.
///
/// # Panics
/// Unless the stand-in [is active](is_active).
#[allow(unsafe_code, reason = "it calls the library")]
pub fn count<R>(work: impl FnOnce() -> R) -> (R, Counts) {
    let folder = std::path::PathBuf::from(env::var_os(FOLDER_VARIABLE).expect("`cargo xtask emulate` sets this"));
    let take = || {
        let mut counts = Counts::default();
        // SAFETY: the library is never unloaded, and the function fills a struct of these fields.
        unsafe {
            let library = libloading::Library::new(folder.join("libstand_in.so")).expect("the stand-in is built");
            library.get::<extern "C" fn(&mut Counts)>(b"stand_in_take_counts".as_slice()).expect("it has this")(
                &mut counts,
            );
        }
        counts
    };
    take();
    (work(), take())
}
