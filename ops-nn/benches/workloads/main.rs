//! The timed workloads of this crate.

mod mlp;
mod resnet;
mod spatial;

use std::process::ExitCode;

use harness::Workload;

#[rustfmt::skip]
const TOPICS: &[fn() -> Vec<Workload>] = &[
    resnet::workloads,
    spatial::workloads,
    mlp::workloads,
];

fn main() -> ExitCode {
    harness::run_workloads(&TOPICS.iter().flat_map(|workloads| workloads()).collect::<Vec<_>>())
}
