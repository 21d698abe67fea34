//! The workloads of `../bench.py` that a Rust peer can run, timed the same way.

use std::hint::black_box;
use std::time::Instant;

use crate::with_kiddo::{Clouds, Order};
use crate::{Result, heap, with_burn, with_candle, with_kiddo};

pub type Step = Box<dyn FnMut() -> Result<()>>;
type Setup = fn() -> Result<Step>;

const CASES: &[(&str, &str, Setup)] = &[
    ("chamfer-small", "kiddo", || with_kiddo::chamfer(Clouds::cubes()?, Order::Given)),
    ("chamfer-small", "kiddo tree-order", || with_kiddo::chamfer(Clouds::cubes()?, Order::Tree)),
    ("chamfer-batch", "kiddo", || with_kiddo::chamfer(Clouds::batch()?, Order::Given)),
    ("chamfer-batch", "kiddo tree-order", || with_kiddo::chamfer(Clouds::batch()?, Order::Tree)),
    ("chamfer-1m", "kiddo", || with_kiddo::chamfer(Clouds::million()?, Order::Given)),
    ("chamfer-1m", "kiddo tree-order", || with_kiddo::chamfer(Clouds::million()?, Order::Tree)),
    ("adaptive", "candle", with_candle::adaptive),
    ("adaptive", "burn", with_burn::adaptive),
    ("conv2d", "candle", with_candle::conv2d),
    ("conv2d", "burn", with_burn::conv2d),
    ("conv3d", "burn", with_burn::conv3d),
    ("mlp", "candle", with_candle::mlp),
    ("mlp", "burn", with_burn::mlp),
    ("matmul", "candle", with_candle::matmul),
    ("matmul", "burn", with_burn::matmul),
    ("small-ops", "candle", with_candle::small_ops),
    ("small-ops", "burn", with_burn::small_ops),
];

/// Wraps `work` so that the compiler cannot discard what it returns.
pub fn step<T>(mut work: impl FnMut() -> Result<T> + 'static) -> Result<Step> {
    Ok(Box::new(move || {
        black_box(work()?);
        Ok(())
    }))
}

/// Median of the runs that fit in two seconds, after a warm-up; three runs at least.
fn median_ms(step: &mut Step) -> Result<f64> {
    step()?;
    let mut times = Vec::new();
    let first = Instant::now();
    while times.len() < 3 || first.elapsed().as_secs() < 2 {
        let start = Instant::now();
        step()?;
        times.push(1e3 * start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0)
}

pub fn names() -> Vec<&'static str> {
    let mut names: Vec<&str> = CASES.iter().map(|case| case.0).collect();
    names.dedup();
    names
}

pub fn run(workloads: &[&str]) -> Result<()> {
    let known = names();
    if let Some(name) = workloads.iter().find(|name| !known.contains(name)) {
        return Err(format!("no workload {name}; there are {}", known.join(", ")).into());
    }
    for (workload, peer, setup) in CASES {
        if workloads.is_empty() || workloads.contains(workload) {
            let mut step = setup()?;
            let (ms, peak) = (median_ms(&mut step)?, heap::peak_of(step)?);
            println!(r#"{{"workload": "{workload}", "peer": "{peer}", "ms": {ms:.3}, "peak_bytes": {peak}}}"#);
        }
    }
    Ok(())
}
