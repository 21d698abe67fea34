//! The main functions of a crate's leak scenarios, workloads and reference cases.
//!
//! `cargo xtask` finds them by convention, as bench targets with `harness = false` and these names:
//!
//! | Target | Made with | Run by |
//! |---|---|---|
//! | `leaks` | [`leak_scenarios!`] | `cargo xtask leaktest` |
//! | `workloads` | [`run_workloads`] | `cargo xtask bench` |
//! | `reference` | [`run_reference`] | `cargo xtask reference` |
//!
//! Without xtask, `cargo bench --bench leaks` runs all of one crate's scenarios, and likewise for the others. With
//! `test = true` on a target, `cargo test` runs it too.
//!
//! With `--device`, every reference case runs there, and is skipped if its op has no kernel. A scenario or workload
//! runs there if it is marked with `on_cuda`, and then puts its tensors on [`device()`].

mod leaks;
mod place;
pub mod protocol;
mod reference;
mod workloads;

#[doc(hidden)]
pub use autograd::check::CountingAllocator;
pub use leaks::{Scenario, run_scenarios};
pub use place::{device, is_emulated, sized};
pub use reference::{Case, Tolerance, Verdict, run_reference};
pub use workloads::{Timer, Workload, run_workloads};
