//! NVRTC, which needs neither a device nor a driver.
//!
//! It is loaded here and not by cudarc, which takes the first version that it finds, and on Windows never that of CUDA 12.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::Library;

use crate::{Error, ErrorKind, Result, bail, ensure};

const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"]
};
const ADVICE: &str =
    "put the CUDA toolkit's libraries, or those of the Python package `nvidia-cuda-nvrtc`, on the library path";
const OLDEST: [c_int; 2] = [12, 4];

/// One release of NVRTC. It is never unloaded.
pub(in crate::cuda) struct Compiler {
    library: Library,
    /// The major and the minor version.
    pub(super) version: [c_int; 2],
}

/// Calls a function of NVRTC with the parameters' types written out, and checks its status.
macro_rules! call {
    ($compiler:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        $compiler.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())
            .map_err(|error| Error::new(ErrorKind::Device, error))
            .and_then(|function| $compiler.check(function($($argument),*)))
    };
}

type Program = *mut c_void;

impl Compiler {
    /// The first that is found.
    pub(in crate::cuda) fn any() -> Result<&'static Self> {
        Self::find(|_| Ok(()))
    }

    /// The first whose code a driver for this major version can load on this architecture.
    pub(super) fn for_device(driver: c_int, architecture: u32) -> Result<&'static Self> {
        Self::find(|compiler| {
            let [major, minor] = compiler.version;
            ensure!(
                major <= driver,
                Device,
                "a driver for CUDA {driver} cannot load the code of NVRTC {major}; update the driver, or put the libraries \
                 of CUDA {driver} on the library path"
            );
            let known = compiler.architectures()?;
            ensure!(
                known.contains(&(architecture as c_int)),
                Device,
                "NVRTC {major}.{minor} does not know the GPU's architecture, {architecture}, but only {known:?}; use another release"
            );
            Ok(())
        })
    }

    /// If none `suits`, the error is that of the first.
    fn find(suits: impl Fn(&Self) -> Result<()>) -> Result<&'static Self> {
        static LOADED: [OnceLock<Option<Compiler>>; NAMES.len()] = [const { OnceLock::new() }; NAMES.len()];
        let mut first_error = None;
        for compiler in
            LOADED.iter().zip(NAMES).filter_map(|(slot, name)| slot.get_or_init(|| Self::load(name)).as_ref())
        {
            match compiler.ensure_recent().and_then(|()| suits(compiler)) {
                Ok(()) => return Ok(compiler),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or_else(|| bail!(Device, "NVRTC (libnvrtc) was not found; {ADVICE}"), Err)
    }

    fn load(name: &str) -> Option<Self> {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the library's initialisers ask nothing of us, and both pointers are valid for the write.
        unsafe {
            let compiler = Self { library: Library::new(name).ok()?, version: [0; 2] };
            call!(compiler, nvrtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int)).ok()?;
            Some(Self { version: [major, minor], ..compiler })
        }
    }

    fn ensure_recent(&self) -> Result<()> {
        let [major, minor] = self.version;
        ensure!(self.version >= OLDEST, Device, "NVRTC must be of CUDA 12.4 or later, got {major}.{minor}; {ADVICE}");
        Ok(())
    }

    fn architectures(&self) -> Result<Vec<c_int>> {
        let mut count = 0;
        // SAFETY: the list has the length that NVRTC asked for.
        unsafe {
            call!(self, nvrtcGetNumSupportedArchs(&mut count => *mut c_int))?;
            let mut all = vec![0; count as usize];
            call!(self, nvrtcGetSupportedArchs(all.as_mut_ptr() => *mut c_int)).map(|()| all)
        }
    }

    /// Compiles to a cubin. PTX would not do, since a driver rejects that of a newer compiler.
    pub(in crate::cuda) fn compile(&self, source: &str, architecture: u32, options: &[&str]) -> Result<Vec<u8>> {
        let text = |text: &str| CString::new(text).map_err(|error| Error::new(ErrorKind::Argument, error));
        let (source, options) = (text(source)?, all_options(architecture, options));
        let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?;
        let (options, [major, minor]) = (Vec::from_iter(options.iter().map(|option| option.as_ptr())), self.version);
        let (mut program, mut size): (Program, usize) = (null_mut(), 0);
        // SAFETY: every text ends in a zero and outlives its call, each buffer has the size that NVRTC asked for, and the
        // program is destroyed last.
        unsafe {
            call!(self, nvrtcCreateProgram(
                &mut program => *mut Program, source.as_ptr() => *const c_char, c"kernel.cu".as_ptr() => *const c_char,
                0 => c_int, null() => *const c_void, null() => *const c_void
            ))?;
            let mut finish = || {
                let count = options.len() as c_int;
                if let Err(error) = call!(self, nvrtcCompileProgram(program => Program, count => c_int, options.as_ptr() => *const *const c_char))
                {
                    call!(self, nvrtcGetProgramLogSize(program => Program, &mut size => *mut usize))?;
                    let mut log = vec![0u8; size + 1];
                    call!(self, nvrtcGetProgramLog(program => Program, log.as_mut_ptr() => *mut u8))?;
                    let log = String::from_utf8_lossy(&log);
                    bail!(
                        Device,
                        "{error}, in version {major}.{minor} and for sm_{architecture}\n{}",
                        log.trim_end_matches(['\0', '\n'])
                    );
                }
                call!(self, nvrtcGetCUBINSize(program => Program, &mut size => *mut usize))?;
                ensure!(size > 0, Device, "NVRTC gave no code for sm_{architecture}");
                let mut cubin = vec![0u8; size];
                call!(self, nvrtcGetCUBIN(program => Program, cubin.as_mut_ptr() => *mut u8)).map(|()| cubin)
            };
            let cubin = finish();
            call!(self, nvrtcDestroyProgram(&mut program => *mut Program)).and(cubin)
        }
    }

    fn check(&self, status: c_int) -> Result<()> {
        // SAFETY: that is the function's type, and it gives a constant text for any status.
        let name = || unsafe {
            let name =
                self.library.get::<unsafe extern "C" fn(c_int) -> *const c_char>(b"nvrtcGetErrorString".as_slice());
            name.map_or_else(|_| status.to_string(), |name| CStr::from_ptr(name(status)).to_string_lossy().into_owned())
        };
        ensure!(status == 0, Device, "NVRTC reported {}", name());
        Ok(())
    }
}

pub(super) fn all_options(architecture: u32, further: &[&str]) -> Vec<String> {
    let target = format!("--gpu-architecture=sm_{architecture}");
    [&target, "--std=c++17", "-lineinfo"].iter().chain(further).map(|&option| option.to_owned()).collect()
}
