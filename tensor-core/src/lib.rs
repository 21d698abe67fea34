#![doc = include_str!("../README.md")]

// `#[located]` names this crate, which uses it like any other.
extern crate self as tensor_core;

pub mod call;
pub mod cpu;
pub mod cuda;
mod device;
mod dtype;
mod element;
mod error;
#[cfg(feature = "files")]
pub mod files;
pub mod geometry;
pub mod memory;
mod ops;
mod random;
mod shape;
mod tensor;

pub use device::Device;
pub use dtype::DType;
pub use element::{Element, Float, Number};
pub use error::{Context, Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use ndarray::{self, NewAxis, SliceInfoElem as SliceItem, s};
#[cfg(feature = "linalg")]
pub use ops::Triangle;
pub use ops::{INFER, Order, Padding, Side, TensorOperand, Unique};
pub use random::RandomStream;
pub use shape::{Axes, Axis, Keep, MAX_ELEMENTS, MAX_RANK, Reduction, Shape};
pub use tensor::{StorageId, Tag, Tensor};
pub use tensor_core_macros::located;
