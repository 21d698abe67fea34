//! cuBLAS.

use std::ptr::{from_ref, null_mut, without_provenance_mut};
use std::sync::LazyLock;

use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cublasStatus_t as Status};

use super::{Gpu, lock};
use crate::cuda::kernels::{Matrices, Product};
use crate::{DType, Result, bail, ensure};

/// It lives until the process ends. It keeps its defaults: the default stream, and factors on the host.
pub(super) struct Handle {
    raw: sys::cublasHandle_t,
    allows_tf32: bool,
}

impl Handle {
    pub(super) fn new() -> Result<Self> {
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
        Ok(Self { raw: handle, allows_tf32: false })
    }
}

impl Gpu {
    pub(in crate::cuda) fn allow_tf32(self, is_allowed: bool) {
        lock(&self.0.blas).allows_tf32 = is_allowed;
    }

    pub(in crate::cuda) fn multiply(self, product: &Product) -> Result<()> {
        self.bind()?;
        let handle = lock(&self.0.blas);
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
                        handle.raw,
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
        let arithmetic = match dtypes[0] {
            DType::F32 => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        check(match dtypes[0] {
            DType::F32 if !handle.allows_tf32 => call!(sys::cublasSgemmStridedBatched, f32),
            DType::F64 => call!(sys::cublasDgemmStridedBatched, f64),
            _ => call!(
                sys::cublasGemmStridedBatchedEx,
                f32,
                factors,
                result,
                arithmetic,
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
