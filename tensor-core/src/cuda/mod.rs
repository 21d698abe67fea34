//! What CUDA kernels are built from, here and in op crates.
//!
//! This module is always there, so an op crate needs no `#[cfg]`. Without the `cuda` feature no tensor is ever on a
//! GPU, [`Tensor::is_cuda`](crate::Tensor::is_cuda) is a constant `false`, and the compiler drops the branch.
//!
//! An elementwise op is a [`formula!`]:
//!
//! ```
//! use tensor_core::{Result, Tensor, cuda};
//!
//! cuda::formula! {
//!     static SWISH: cuda::FLOATS = |x; beta| "x * sigmoid(beta * x)";
//! }
//!
//! fn swish(x: Tensor, beta: f64) -> Result<Tensor> {
//!     if x.is_cuda() { SWISH.apply([x], [beta]) } else { x.map(|x| x / (1.0 + (-beta * x).exp())) }
//! }
//! ```
//!
//! Anything else is a [`program!`], whose text is usually a `.cu` file beside the op, given by `include_str!`:
//!
//! ```
//! use tensor_core::cuda::{self, Grid};
//! use tensor_core::{Result, Tensor};
//!
//! cuda::program! {
//!     static ROWS: cuda::FLOATS = [r#"
//!         // One block for each row.
//!         extern "C" __global__ void row_norms(T* norms, View<const T> x, i64 columns, T epsilon) {
//!             T squares = 0;
//!             for (i64 column = threadIdx.x; column < columns; column += blockDim.x) {
//!                 squares += square(x[blockIdx.x * columns + column]);
//!             }
//!             squares = block_sum(squares);
//!             if (threadIdx.x == 0) norms[blockIdx.x] = sqrt(squares + epsilon);
//!         }
//!     "#];
//! }
//!
//! fn row_norms(x: &Tensor, epsilon: f64) -> Result<Tensor> {
//!     if !x.is_cuda() {
//!         return (x.clone().square()?.sum_over(1)? + epsilon)?.sqrt();
//!     }
//!     let [rows, columns] = x.shape().to_array()?;
//!     let mut norms = cuda::dirty([rows], x.dtype(), x.device())?;
//!     ROWS.kernel("row_norms", x)?.launch(Grid::new(rows, 128), (&mut norms, x, columns, epsilon))?;
//!     Ok(norms)
//! }
//!
//! // In a test: every program of the library `my_ops` compiles for every dtype, and none spills registers.
//! fn kernels_compile() -> Result<()> {
//!     if cuda::ensure_compiler().is_ok() {
//!         cuda::compile_all("my_ops")?;
//!     }
//!     Ok(())
//! }
//! ```
//!
//! A program is compiled for a dtype when that is first used, and kept, also on disk. Its text cannot include headers. It follows
//! the [`PRELUDE`], in which `T` is the dtype. [`Argument`] lists what a launch accepts for each kind of parameter.
//!
//! A device has one stream. Launches, allocations and frees are queued on it and return at once, so scratch may be
//! dropped right after the launch that uses it. Only reading a value waits.

#[cfg(feature = "cuda-unversioned")]
#[allow(unsafe_code)]
mod driver;
#[cfg(not(feature = "cuda-unversioned"))]
#[path = "driver/absent.rs"]
mod driver;
mod formula;
pub(crate) mod kernels;
mod launch;
mod program;
mod storage;

pub(crate) use driver::Gpu;
pub use formula::Formula;
#[cfg(feature = "cuda-unversioned")]
#[doc(hidden)]
pub use inventory as __inventory;
pub use kernels::gemm;
pub use launch::{Argument, Arguments, ByValue, Grid, Kernel, Strided};
#[doc(hidden)]
pub use program::Registered as __Registered;
pub use program::{Program, compile_all, ensure_compiler};
pub use storage::dirty;
pub(crate) use storage::{DeviceStorage, constant, dirty_in, download, upload};

#[doc(inline)]
pub use crate::{__cuda_formula as formula, __cuda_program as program};
use crate::{DType, Device, Result, located};

/// The text in front of every program.
///
#[doc = concat!("```cpp\n", include_str!("prelude.cu"), "```")]
pub const PRELUDE: &str = include_str!("prelude.cu");

/// The dtypes of [`with_float!`](crate::with_float).
pub const FLOATS: &[DType] = &[DType::F32, DType::F64];

/// The dtypes of [`with_number!`](crate::with_number).
pub const NUMBERS: &[DType] = &[DType::F32, DType::F64, DType::I64, DType::U32, DType::U8];

/// [`FLOATS`] and the halves, for a program that names its large tensors' elements `Stored`; see the [`PRELUDE`].
pub const FLOATS_AND_HALVES: &[DType] = &[DType::F32, DType::F64, DType::BF16, DType::F16];

/// The dtypes of [`with_element!`](crate::with_element).
pub const ELEMENTS: &[DType] = &[DType::F32, DType::F64, DType::I64, DType::U32, DType::U8, DType::Bool];

/// The most devices that a process can use.
pub(crate) const MOST_DEVICES: usize = 64;

/// What the driver says of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// The compute capability: 90 for `sm_90`.
    pub architecture: u32,
    /// The number of multiprocessors. A launch needs a few blocks for each to fill the device.
    pub multiprocessors: usize,
    /// The clock rate of those.
    pub kilohertz: usize,
    /// The newest CUDA version that the driver supports: 13000 for 13.0.
    pub driver_version: u32,
}

/// The driver's own count of Tapeworks' memory pool on a device, in bytes. It is independent of the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pool {
    /// Allocated now.
    pub used: usize,
    /// Taken from the device: what is used, and what waits for reuse.
    pub reserved: usize,
}

/// Describes a CUDA device. The CPU is an error here, as it is for [`pool`] and [`empty_cache`].
#[located]
pub fn properties(device: Device) -> Result<&'static Properties> {
    Ok(Gpu::of(device)?.properties())
}

/// Waits for the device, and reads its pool.
#[located]
pub fn pool(device: Device) -> Result<Pool> {
    device.synchronize()?;
    Gpu::of(device)?.pool()
}

/// Waits for the device, and gives the pool's unused memory back to it, for other processes.
#[located]
pub fn empty_cache(device: Device) -> Result<()> {
    Gpu::of(device)?.trim()
}

/// Lets cuBLAS round the factors of `f32` products on this device to TF32, as PyTorch's `allow_tf32` does. They then keep
/// three digits in place of seven, and may use the tensor cores. It is off at first.
#[located]
pub fn allow_tf32(device: Device, is_allowed: bool) -> Result<()> {
    Gpu::of(device).map(|gpu| gpu.allow_tf32(is_allowed))
}

impl Gpu {
    pub(crate) fn of(device: Device) -> Result<Self> {
        crate::ensure!(device.is_cuda(), Device, "the device must be a CUDA one, got {device}; use `to_device`");
        Self::open(device.ordinal())
    }
}
