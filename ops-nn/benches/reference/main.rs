//! The reference cases of this crate. Each topic knows its own cases by their `op`.

mod norms;
mod operators;
mod ops;
mod optimizers;
mod second_order;
mod spatial;
mod swin;

use std::process::ExitCode;

use autograd::Result;
use harness::{Case, Verdict};

#[rustfmt::skip]
const TOPICS: &[fn(&Case) -> Result<Verdict>] = &[
    second_order::run,
    ops::run,
    optimizers::run,
    norms::run,
    spatial::run,
    operators::run,
    swin::run,
];

fn main() -> ExitCode {
    harness::run_reference(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"), |case| {
        let mut verdicts = TOPICS.iter().map(|run| run(case));
        verdicts.find(|verdict| !matches!(verdict, Ok(Verdict::Unknown))).unwrap_or(Ok(Verdict::Unknown))
    })
}
