//! Loaded code, and launches.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use smallvec::SmallVec;

use super::{Gpu, STREAM, cache, check, compiler};
use crate::cuda::Properties;
use crate::{Error, ErrorKind, Result, ensure};

/// A cubin on a device. It is never unloaded.
pub(in crate::cuda) struct Module {
    gpu: Gpu,
    handle: sys::CUmodule,
}

/// A kernel of a [`Module`].
pub(in crate::cuda) struct Function {
    gpu: Gpu,
    handle: sys::CUfunction,
    parameter_sizes: Vec<usize>,
}

// SAFETY: the driver's handles may be used on any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Send for Function {}
// SAFETY: a function never changes, and the driver locks for itself.
unsafe impl Sync for Function {}

impl Module {
    /// Compiles `source` for the device, unless its code is on disk.
    pub(in crate::cuda) fn new(gpu: Gpu, source: &str) -> Result<Self> {
        let (compiler, Properties { name, architecture, .. }) = (gpu.0.compiler, gpu.properties());
        let key =
            format!("{name}\n{:?}\n{:?}\n{source}\0", compiler.version, compiler::all_options(*architecture, &[]));
        if let Some(module) = cache::read(&key).and_then(|cubin| Self::load(gpu, &cubin).ok()) {
            return Ok(module);
        }
        let cubin = compiler.compile(source, *architecture, &[])?;
        cache::write(&key, &cubin);
        Self::load(gpu, &cubin)
    }

    fn load(gpu: Gpu, cubin: &[u8]) -> Result<Self> {
        gpu.bind()?;
        let mut handle = null_mut();
        // SAFETY: the image is the compiler's whole output, and the driver copies it.
        check(unsafe { sys::cuModuleLoadData(&mut handle, cubin.as_ptr().cast()) })?;
        Ok(Self { gpu, handle })
    }

    pub(in crate::cuda) fn function(&self, name: &str) -> Result<Function> {
        self.gpu.bind()?;
        let name = CString::new(name).map_err(|error| Error::new(ErrorKind::Argument, error))?;
        let (mut handle, mut parameter_sizes) = (null_mut(), Vec::new());
        // SAFETY: the module is loaded, and the name ends in a zero.
        check(unsafe { sys::cuModuleGetFunction(&mut handle, self.handle, name.as_ptr()) })?;
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: both pointers are valid for the write. An index past the last parameter is an error value, and
            // before CUDA 13.2 it is the only way to count them.
            match unsafe { sys::cuFuncGetParamInfo(handle, parameter_sizes.len(), &mut offset, &mut size) } {
                CUresult::CUDA_ERROR_INVALID_VALUE => return Ok(Function { gpu: self.gpu, handle, parameter_sizes }),
                status => check(status)?,
            }
            parameter_sizes.push(size);
        }
    }
}

impl Function {
    /// Queues the kernel, if the arguments' number and sizes are those that the driver expects.
    pub(in crate::cuda) fn launch<'a>(
        &self,
        [blocks, threads]: [[u32; 3]; 2],
        shared_bytes: u32,
        arguments: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> Result<()> {
        let sizes = || arguments.clone().map(<[u8]>::len);
        ensure!(
            sizes().eq(self.parameter_sizes.iter().copied()),
            Argument,
            "the parameters have {:?} bytes, but the arguments have {:?}",
            self.parameter_sizes,
            sizes().collect::<Vec<_>>()
        );
        let mut pointers: SmallVec<[*mut c_void; 16]> =
            arguments.map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        self.gpu.bind()?;
        let ([x, y, z], [width, height, depth], pointers) = (blocks, threads, pointers.as_mut_ptr());
        // SAFETY: the driver copies one argument of the size just checked from each pointer, and writes to none. The
        // kernel is given device addresses alone, and Rust holds no reference into device memory.
        check(unsafe {
            sys::cuLaunchKernel(self.handle, x, y, z, width, height, depth, shared_bytes, STREAM, pointers, null_mut())
        })
    }
}
