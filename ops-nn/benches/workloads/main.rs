//! The timed workloads of this crate.

use std::process::ExitCode;

use harness::Workload;

#[rustfmt::skip]
const TOPICS: &[fn() -> Vec<Workload>] = &[
];

fn main() -> ExitCode {
    harness::run_workloads(&TOPICS.iter().flat_map(|workloads| workloads()).collect::<Vec<_>>())
}
