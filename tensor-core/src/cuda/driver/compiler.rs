//! NVRTC, which needs neither a device nor a driver.

use std::ffi::{CString, c_int};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use crate::{Error, ErrorKind, Result, bail, ensure};

pub(in crate::cuda) fn ensure_compiler() -> Result<()> {
    version().map(drop)
}

/// The major and minor version of the NVRTC that was found.
pub(super) fn version() -> Result<(c_int, c_int)> {
    static VERSION: LazyLock<Option<(c_int, c_int)>> = LazyLock::new(|| {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the library's initialisers ask nothing of us, and it is only called once it has been found.
        let is_present = unsafe { sys::is_culib_present() && check(sys::nvrtcVersion(&mut major, &mut minor)).is_ok() };
        is_present.then_some((major, minor))
    });
    let advice =
        "put the CUDA toolkit's libraries, or those of the Python package `nvidia-cuda-nvrtc`, on the library path";
    let Some((major, minor)) = *VERSION else { bail!(Device, "NVRTC (libnvrtc) was not found; {advice}") };
    ensure!(major >= 12, Device, "NVRTC must be of CUDA 12 or later, got {major}.{minor}; {advice}");
    Ok((major, minor))
}

/// Compiles to a cubin. PTX would not do, since a driver rejects that of a newer compiler.
pub(in crate::cuda) fn compile(source: &str, architecture: u32, options: &[&str]) -> Result<Vec<u8>> {
    let (major, minor) = version()?;
    let text = |text: &str| CString::new(text).map_err(|error| Error::new(ErrorKind::Argument, error));
    let (source, target) = (text(source)?, format!("--gpu-architecture=sm_{architecture}"));
    let options = [&target, "--std=c++17", "-lineinfo"].into_iter().chain(options.iter().copied());
    let options = options.map(text).collect::<Result<Vec<_>>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

    let (mut program, mut size) = (Program(null_mut()), 0);
    // SAFETY: every text ends in a zero and outlives its call, and each buffer has the size that NVRTC asked for.
    unsafe {
        check(sys::nvrtcCreateProgram(&mut program.0, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null()))?;
        if let Err(error) = check(sys::nvrtcCompileProgram(program.0, options.len() as c_int, options.as_ptr())) {
            check(sys::nvrtcGetProgramLogSize(program.0, &mut size))?;
            let mut log = vec![0u8; size + 1];
            check(sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            bail!(Device, "{error}, in version {major}.{minor} and for sm_{architecture}\n{log}");
        }
        check(sys::nvrtcGetCUBINSize(program.0, &mut size))?;
        ensure!(size > 0, Device, "NVRTC gave no code for sm_{architecture}");
        let mut cubin = vec![0u8; size];
        check(sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()))?;
        Ok(cubin)
    }
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: NVRTC made this program, and nothing else refers to it.
            unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
        }
    }
}

fn check(status: nvrtcResult) -> Result<()> {
    ensure!(status == nvrtcResult::NVRTC_SUCCESS, Device, "NVRTC reported {status:?}");
    Ok(())
}
