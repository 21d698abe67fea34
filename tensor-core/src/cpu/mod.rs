//! What CPU kernels are built from, here and in op crates.

pub mod bits;
pub(crate) mod copy;
pub(crate) mod fold;
mod gemm;
pub(crate) mod halves;
pub(crate) mod map;
pub mod math;
mod matrix;
pub mod parallel;
mod pool;
mod prefetch;
pub(crate) mod scatter;
pub mod simd;
pub(crate) mod special;
pub(crate) mod walk;

pub(crate) use gemm::gemm_into;
pub use gemm::{Store, gemm};
pub use halves::rewrite;
pub use matrix::Matrix;
pub use prefetch::prefetch;
