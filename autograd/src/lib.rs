#![doc = include_str!("../README.md")]

// The derives name this crate, and its own ops use them like anyone's.
extern crate self as autograd;

mod budget;
pub mod check;
mod functional;
mod module;
mod op;
mod ops;
mod pass;
mod recompute;
mod tape;
mod tiles;
mod var;
mod warning;

pub use autograd_derive::{Module, Saved};
pub use budget::{Budget, Budgeted, Forecast, Share, budgeted, budgeted_many};
pub use functional::{Arguments, grad, hessian, hessian_vector_product, jacobian, jvp, value_and_grad};
pub use module::{
    Evaluating, FromFn, Layer, Module, Param, ParamId, ParamWriter, Summary, WeakParam, from_fn, visit_child,
};
pub use op::{AnyOrderOp, Arity, Each, Fixed, Forward, Many, Maybe, One, Op, Rearrangement, Saved, apply};
pub use ops::{Combine, Operand, einsum};
pub use pass::{Backward, GradientKey, Gradients};
pub use recompute::{Checkpointed, Fingerprint, Replay, checkpoint, checkpoint_many};
pub use tape::{Leaf, Report, Retained, Tape};
pub use tensor_core::{self, Context, Error, ErrorKind, Result, Tensor};
pub use tiles::{Fold, Keeps, Region, Tiling};
pub use var::Var;
pub use warning::warn;
