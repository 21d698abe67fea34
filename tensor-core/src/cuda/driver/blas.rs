//! cuBLAS.

use std::ptr::{null_mut, without_provenance_mut};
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
        let Product { dtype, sides: [rows, columns, depth], count, left, right, out, adds } = *product;
        let operation = |x: Matrices| if x.is_transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        macro_rules! call {
            ($gemm:path) => {
                // SAFETY: the two factors are read on the host before the call returns. All else is device memory.
                unsafe {
                    $gemm(
                        handle,
                        operation(left),
                        operation(right),
                        rows,
                        columns,
                        depth,
                        &1.0,
                        without_provenance_mut(left.address as usize),
                        left.leading,
                        left.stride,
                        without_provenance_mut(right.address as usize),
                        right.leading,
                        right.stride,
                        &u8::from(adds).into(),
                        without_provenance_mut(out.address as usize),
                        out.leading,
                        out.stride,
                        count,
                    )
                }
            };
        }
        check(if dtype == DType::F32 {
            call!(sys::cublasSgemmStridedBatched)
        } else {
            call!(sys::cublasDgemmStridedBatched)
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
