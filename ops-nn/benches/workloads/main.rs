//! The timed workloads of this crate.

mod mlp;
mod spatial;

use std::process::ExitCode;

use harness::Workload;

#[rustfmt::skip]
const TOPICS: &[fn() -> Vec<Workload>] = &[
    spatial::workloads,
    mlp::workloads,
];

fn main() -> ExitCode {
    harness::run_workloads(&TOPICS.iter().flat_map(|workloads| workloads()).collect::<Vec<_>>())
}
