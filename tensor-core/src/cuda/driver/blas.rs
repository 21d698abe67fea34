//! cuBLAS.

use std::ptr::{from_ref, null_mut, without_provenance_mut};
use std::sync::{LazyLock, PoisonError};

use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cublasStatus_t as Status};

use super::Gpu;
use crate::cuda::kernels::{Matrices, Product};
use crate::{DType, Result, bail, ensure};

/// It lives until the process ends. It keeps its defaults: the default stream, factors on the host, and no TF32.
pub(super) struct Handle(sys::cublasHandle_t);

impl Handle {
    fn new() -> Result<Self> {
        // SAFETY: this loads NVIDIA's library, whose initialisers ask nothing of us.
        static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
        ensure!(
            *IS_PRESENT,
            Device,
            "cuBLAS (libcublas) was not found; put the CUDA toolkit's libraries, or those of the Python package \
             `nvidia-cublas`, on the library path"
        );
        let mut handle = null_mut();
        // SAFETY: the library is there, and `handle` is valid for the write.
        check(unsafe { sys::cublasCreate_v2(&mut handle) })?;
        // By default, the parts of a long sum of halves may be added in half precision.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle has just been made.
        check(unsafe { sys::cublasSetMathMode(handle, mode) })?;
        Ok(Self(handle))
    }
}

impl Gpu {
    pub(in crate::cuda) fn multiply(self, product: &Product) -> Result<()> {
        self.bind()?;
        let mut slot = self.0.blas.lock().unwrap_or_else(PoisonError::into_inner);
        let handle = match &*slot {
            Some(handle) => handle.0,
            None => slot.insert(Handle::new()?).0,
        };
        let Product { dtypes, sides: [rows, columns, depth], count, left, right, out, adds } = *product;
        let operation = |x: Matrices| if x.is_transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        let [factors, result] = dtypes.map(|dtype| match dtype {
            DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
            DType::F16 => sys::cudaDataType::CUDA_R_16F,
            _ => sys::cudaDataType::CUDA_R_32F,
        });
        macro_rules! call {
            ($gemm:path, $number:ty $(, $factors:expr, $result:expr, $($last:expr),+)?) => {
                // SAFETY: the two factors are read on the host before the call returns. All else is device memory.
                unsafe {
                    $gemm(
                        handle,
                        operation(left),
                        operation(right),
                        rows,
                        columns,
                        depth,
                        from_ref::<$number>(&1.0).cast(),
                        without_provenance_mut(left.address as usize),
                        $($factors,)?
                        left.leading,
                        left.stride,
                        without_provenance_mut(right.address as usize),
                        $($factors,)?
                        right.leading,
                        right.stride,
                        from_ref::<$number>(&u8::from(adds).into()).cast(),
                        without_provenance_mut(out.address as usize),
                        $($result,)?
                        out.leading,
                        out.stride,
                        count,
                        $($($last),+)?
                    )
                }
            };
        }
        check(match dtypes[0] {
            DType::F32 => call!(sys::cublasSgemmStridedBatched, f32),
            DType::F64 => call!(sys::cublasDgemmStridedBatched, f64),
            _ => call!(
                sys::cublasGemmStridedBatchedEx,
                f32,
                factors,
                result,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT
            ),
        })
    }
}

fn check(status: Status) -> Result<()> {
    match status {
        Status::CUBLAS_STATUS_SUCCESS => Ok(()),
        Status::CUBLAS_STATUS_ALLOC_FAILED => bail!(OutOfMemory, "the device has no memory for cuBLAS's workspace"),
        Status::CUBLAS_STATUS_NOT_INITIALIZED => bail!(
            Device,
            "cuBLAS reported {status:?}; its major version must not be newer than the driver's, and libcublasLt must be \
             of the same release"
        ),
        _ => bail!(Device, "cuBLAS reported {status:?}"),
    }
}
