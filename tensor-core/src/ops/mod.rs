//! The methods of [`Tensor`](crate::Tensor), by subject.

mod arithmetic;
mod cast;
mod compare;
mod dispatch;
mod functions;
mod index;
mod join;
#[cfg(feature = "linalg")]
mod linalg;
mod lines;
mod lookup;
mod matmul;
mod operand;
mod order;
mod pad;
mod rearrange;
mod recurrence;
mod reduce;
mod slice;
mod view;

pub(crate) use cast::{convert, exactly};
pub(crate) use compare::Comparison;
#[cfg(feature = "linalg")]
pub use linalg::Triangle;
pub use lines::Order;
pub use operand::TensorOperand;
pub use order::{Side, Unique};
pub use pad::Padding;
pub use view::INFER;
