//! Every call into NVIDIA's libraries.
//!
//! These are cudarc's raw bindings. Its safe types panic in `Drop` and `Clone`, report a failed free in a later call,
//! and do not bind the context before they free. Its bindings panic if a library is missing, so each library is
//! looked for first.

mod blas;
mod cache;
mod compiler;
mod module;
mod staging;

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

pub(super) use compiler::Compiler;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUmemPool_attribute as PoolAttribute, CUresult};
pub(super) use module::{Function, Module};

use super::{MOST_DEVICES, Pool, Properties};
use crate::{Error, Result, bail, ensure};

/// The first version that tells a kernel's parameters.
const OLDEST_DRIVER: c_int = 12040;

/// All work goes on the context's default stream.
const STREAM: sys::CUstream = null_mut();

/// An open device. It stays open until the process ends.
#[derive(Clone, Copy)]
pub(crate) struct Gpu(&'static State);

struct State {
    context: sys::CUcontext,
    pool: sys::CUmemoryPool,
    properties: Properties,
    compiler: &'static Compiler,
    blas: Mutex<blas::Handle>,
    staging: Mutex<staging::Staging>,
}

// SAFETY: the driver's handles may be used on any thread.
unsafe impl Send for State {}
// SAFETY: the driver locks for itself, and the cuBLAS handle and the staging slots are behind mutexes.
unsafe impl Sync for State {}

/// Memory of the device's pool, freed on drop.
pub(super) struct Allocation {
    gpu: Gpu,
    address: u64,
    bytes: usize,
}

impl Gpu {
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        static OPEN: [OnceLock<State>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];
        let Some(slot) = OPEN.get(ordinal) else { bail!(Device, "the ordinal must be below {MOST_DEVICES}") };
        if let Some(state) = slot.get() {
            return Ok(Self(state));
        }
        static OPENING: Mutex<()> = Mutex::new(());
        let _alone = lock(&OPENING);
        if slot.get().is_none() {
            _ = slot.set(State::new(ordinal as c_int)?);
        }
        Ok(Self(slot.wait()))
    }

    pub(super) fn properties(self) -> &'static Properties {
        &self.0.properties
    }

    /// Makes this the calling thread's device, as every other call needs.
    fn bind(self) -> Result<()> {
        // SAFETY: the context is never released.
        check(unsafe { sys::cuCtxSetCurrent(self.0.context) })
    }

    pub(crate) fn synchronize(self) -> Result<()> {
        self.bind()?;
        // SAFETY: the call takes no pointer.
        check(unsafe { sys::cuStreamSynchronize(STREAM) })
    }

    pub(crate) fn pool(self) -> Result<Pool> {
        self.bind()?;
        let read = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: both attributes are 64-bit counts.
            check(unsafe { sys::cuMemPoolGetAttribute(self.0.pool, attribute, (&raw mut bytes).cast()) })?;
            Ok::<_, Error>(bytes as usize)
        };
        Ok(Pool {
            used: read(PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            reserved: read(PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
        })
    }

    pub(super) fn trim(self) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the pool lives as long as the context.
        check(unsafe { sys::cuMemPoolTrimTo(self.0.pool, 0) })
    }

    /// `bytes` must not be 0.
    pub(super) fn allocate(self, bytes: usize) -> Result<Allocation> {
        self.bind()?;
        let mut address = 0;
        // SAFETY: `address` is valid for the write, and the pool lives as long as the context.
        let mut attempt = || check(unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.0.pool, STREAM) });
        // Queued frees may make room.
        attempt().or_else(|_| self.trim().and_then(|()| attempt()))?;
        Ok(Allocation { gpu: self, address, bytes })
    }
}

impl State {
    /// It checks all that an op will need, so that a device that opens also works.
    fn new(ordinal: c_int) -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose initialisers ask nothing of us.
        static HAS_DRIVER: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
        ensure!(*HAS_DRIVER, Device, "NVIDIA's driver (libcuda) was not found; install it, or use the device `cpu`");
        let (mut version, mut count, mut device, mut name) = (0, 0, 0, [0u8; 256]);
        // SAFETY: the library is there, and each pointer is to a local of the type and size that the call writes.
        unsafe {
            check(sys::cuInit(0))?;
            check(sys::cuDriverGetVersion(&mut version))?;
            ensure!(
                version >= OLDEST_DRIVER,
                Device,
                "the driver must support CUDA 12.4 or later, got {}.{}",
                version / 1000,
                version % 1000 / 10
            );
            check(sys::cuDeviceGetCount(&mut count))?;
            ensure!(ordinal < count, Device, "there is no such device: the driver shows {count}");
            check(sys::cuDeviceGet(&mut device, ordinal))?;
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: `value` is valid for the write.
            check(unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) }).map(|()| value as u32)
        };
        let properties = Properties {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            architecture: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            kilohertz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as usize,
            driver_version: version as u32,
        };
        let compiler = Compiler::for_device(version / 1000, properties.architecture)?;
        // NVRTC finds that a part of itself is missing only when it compiles.
        compiler.compile(r#"extern "C" __global__ void nothing() {}"#, properties.architecture, &[])?;
        ensure!(
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 1,
            Device,
            "the device must have memory pools"
        );

        let (mut context, mut pool, mut keep_all) = (null_mut(), null_mut(), u64::MAX);
        // SAFETY: each pointer is to a local of the type that the call takes. Zeros are the defaults of a pool's settings, whose
        // fields differ between versions.
        let blas = unsafe {
            check(sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
            check(sys::cuCtxSetCurrent(context))?;
            let blas = blas::Handle::new().inspect_err(|_| _ = sys::cuDevicePrimaryCtxRelease_v2(device))?;
            let mut settings: sys::CUmemPoolProps = std::mem::zeroed();
            settings.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            // The location is its kind and then the device, which later versions put in a union.
            (&raw mut settings.location)
                .cast::<[c_int; 2]>()
                .write([sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int, device]);
            check(sys::cuMemPoolCreate(&mut pool, &settings))?;
            // By default a pool gives its memory back whenever the host waits, and must then map it again. Other libraries
            // share the device's own pool, so this one is ours.
            let threshold = PoolAttribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            check(sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_all).cast()))?;
            blas
        };
        Ok(Self { context, pool, properties, compiler, blas: blas.into(), staging: Mutex::default() })
    }
}

impl Allocation {
    pub(super) fn address(&self) -> u64 {
        self.address
    }

    /// Queues the filling of the allocation from `source`, which has its size.
    pub(super) fn write(&mut self, source: &[u8]) -> Result<()> {
        assert_eq!(source.len(), self.bytes);
        self.gpu.bind()?;
        lock(&self.gpu.0.staging).upload(self.address, source)
    }

    /// Waits for the bytes from `start` on.
    pub(super) fn read(&self, start: usize, target: &mut [u8]) -> Result<()> {
        assert!(start <= self.bytes && target.len() <= self.bytes - start);
        self.gpu.bind()?;
        let source = self.address + start as u64;
        // SAFETY: both sides have that many bytes, and the call returns once the queued work and the copy have ended.
        check(unsafe { sys::cuMemcpyDtoH_v2(target.as_mut_ptr().cast(), source, target.len()) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // This may be a thread that has never used the device. A free only fails after a fault, which every later
        // call reports too.
        let _ = self.gpu.bind();
        // SAFETY: the pool gave this address, and all work that uses it is ahead on the same stream.
        unsafe { sys::cuMemFreeAsync(self.address, STREAM) };
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check(status: CUresult) -> Result<()> {
    let cause = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => bail!(OutOfMemory, "the device is out of memory"),
        CUresult::CUDA_ERROR_NO_DEVICE => "; there is no GPU, or CUDA_VISIBLE_DEVICES hides it",
        CUresult::CUDA_ERROR_STUB_LIBRARY => "; take the toolkit's folder `stubs` off the library path",
        CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => "; use fewer threads in a block, or `__launch_bounds__`",
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
        | CUresult::CUDA_ERROR_LAUNCH_FAILED => " for an earlier kernel; this process can no longer use the device",
        _ => "",
    };
    bail!(Device, "the CUDA driver reported {status:?}{cause}")
}
