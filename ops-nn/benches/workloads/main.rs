//! The timed workloads of this crate.

mod attention;
mod fine_tune;
mod mlp;
mod resnet;
mod spatial;
mod steps;

use std::process::ExitCode;

use harness::Workload;

#[rustfmt::skip]
const TOPICS: &[fn() -> Vec<Workload>] = &[
    resnet::workloads,
    spatial::workloads,
    attention::workloads,
    mlp::workloads,
    steps::workloads,
    fine_tune::workloads,
];

fn main() -> ExitCode {
    harness::run_workloads(&TOPICS.iter().flat_map(|workloads| workloads()).collect::<Vec<_>>())
}
