//! Checks for your own ops and training loops. The built-in ones are tested with the same.

mod allocation;
mod gradient;
#[allow(unsafe_code)]
mod heap;
mod leak;
mod lines;
mod steps;

pub use allocation::{sweep_allocations, sweep_op_allocations};
pub use gradient::{GradientCheck, scrambled};
pub use heap::{CountingAllocator, resident_bytes};
pub use leak::{Failure, LeakCheck, LeakReport, Meter, Reading};
pub use lines::Holder;
pub use steps::{Step, Steps};
