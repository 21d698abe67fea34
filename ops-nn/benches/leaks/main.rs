//! The leak scenarios of this crate.

mod failures;
mod loops;
mod mlp;
mod ranks;
mod spatial;

use std::process::ExitCode;

use autograd::check::CountingAllocator;
use harness::Scenario;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[rustfmt::skip]
const TOPICS: &[fn() -> Vec<Scenario>] = &[
    spatial::scenarios,
    loops::scenarios,
    failures::scenarios,
    ranks::scenarios,
];

fn main() -> ExitCode {
    harness::run_scenarios(&TOPICS.iter().flat_map(|scenarios| scenarios()).collect::<Vec<_>>())
}
