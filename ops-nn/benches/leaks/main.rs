//! The leak scenarios of this crate.

mod budgets;
mod failures;
mod fine_tuning;
mod loops;
mod mlp;
mod ranks;
mod spatial;

use std::process::ExitCode;

use autograd::check::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn main() -> ExitCode {
    let topics = [
        spatial::scenarios(),
        budgets::scenarios(),
        loops::scenarios(),
        failures::scenarios(),
        ranks::scenarios(),
        fine_tuning::scenarios(),
    ];
    harness::run_scenarios(&topics.into_iter().flatten().collect::<Vec<_>>())
}
