#![doc = include_str!("../README.md")]

mod leaks;
mod meter;
mod place;
#[doc(hidden)]
pub mod protocol;
mod reference;
mod serve;
mod workloads;

#[doc(hidden)]
pub use autograd::check::CountingAllocator as __CountingAllocator;
pub use leaks::{Scenario, run_scenarios};
pub use place::{device, is_emulated, sized, this_program};
pub use reference::{Case, Tolerance, Verdict, run_reference};
pub use workloads::{Timer, Workload, run_workloads};
