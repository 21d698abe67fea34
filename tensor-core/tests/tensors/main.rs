//! Tests of the public API. The oracles are ndarray, plain loops and the standard library.

mod cuda;
mod display;
mod elementwise;
mod errors;
mod files;
mod halves;
mod indexing;
mod interop;
mod kernels;
mod linalg;
mod matmul;
mod memory;
mod random;
mod reductions;
mod shapes;
mod support;
