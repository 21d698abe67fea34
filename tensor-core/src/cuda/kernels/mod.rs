//! The kernels behind `Tensor`'s own methods, which have checked the arguments.

mod cast;
mod copy;
mod fold;
mod index;
mod matmul;
mod operand;
mod random;
mod scan;
mod sort;

pub(crate) use cast::cast;
pub(crate) use copy::{add, assign, choose, copy_as};
pub(crate) use fold::{Finish, Fold, fold, search};
pub(crate) use index::{
    check_indices, gather, scatter_add, scatter_add_in_f64, scatter_extreme, spread_indices, true_indices,
};
#[cfg(feature = "cuda-unversioned")]
pub(super) use matmul::Matrices;
pub(super) use matmul::Product;
pub use matmul::gemm;
pub(crate) use matmul::multiply;
pub(super) use operand::{Operand, form};
pub(crate) use random::{Distribution, draw};
pub(crate) use scan::running_sums;
pub(crate) use sort::ranking;

use crate::{DType, Device, Result};

/// Every dtype, for the programs that name their elements `Stored`. The order is that of `cast.cu`.
const ALL: &[DType] =
    &[DType::F32, DType::F64, DType::I64, DType::U32, DType::U8, DType::Bool, DType::BF16, DType::F16];

/// The prelude's `Wide`.
fn wide(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { DType::I64 }
}

/// Enough blocks to keep the device busy.
fn full_grid(device: Device) -> Result<usize> {
    Ok(8 * super::properties(device)?.multiprocessors)
}
