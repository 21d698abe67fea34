//! The workloads that a Rust peer can run, timed, metered and compared as `../bench.py` does.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use candle_core::Tensor;

use crate::with_kiddo::Order;
use crate::{Result, with_burn, with_candle, with_kiddo};

/// The values of a step's first result, which are only fetched for the comparison.
type Outcome = Box<dyn FnOnce() -> Result<Vec<f32>>>;
pub type Step = Box<dyn FnMut() -> Result<Outcome>>;
/// It takes the inputs that Tapeworks had.
type Setup = fn(&[Tensor]) -> Result<Step>;

/// The workload, the peer, the tolerance and the set-up. `../workloads.txt` lists the workloads, for those who cannot wait for a
/// build to ask.
const CASES: &[(&str, &str, f64, Setup)] = &[
    ("chamfer", "kiddo", 1e-2, |inputs| with_kiddo::chamfer(inputs, Order::Given)),
    ("chamfer", "kiddo tree-order", 1e-2, |inputs| with_kiddo::chamfer(inputs, Order::Tree)),
    ("adaptive", "candle", 1e-4, with_candle::adaptive),
    ("adaptive", "burn", 1e-4, with_burn::adaptive),
    ("conv2d", "candle", 1e-4, with_candle::conv2d),
    ("conv2d", "burn", 1e-4, with_burn::conv2d),
    ("conv3d", "burn", 1e-4, with_burn::conv3d),
    ("mlp", "candle", 1e-2, with_candle::mlp),
    ("mlp", "burn", 1e-2, with_burn::mlp),
    ("matmul", "candle", 1e-4, with_candle::matmul),
    ("matmul", "burn", 1e-4, with_burn::matmul),
    ("small-ops", "candle", 1e-4, with_candle::small_ops),
    ("small-ops", "burn", 1e-4, with_burn::small_ops),
];

pub fn step<T: 'static>(
    mut work: impl FnMut() -> Result<T> + 'static,
    values: fn(T) -> Result<Vec<f32>>,
) -> Result<Step> {
    Ok(Box::new(move || {
        let result = black_box(work()?);
        Ok(Box::new(move || values(result)))
    }))
}

/// Median of the runs that fit in two seconds; three runs at least.
fn median_ms(step: &mut Step) -> Result<f64> {
    let mut times = Vec::new();
    let first = Instant::now();
    while times.len() < 3 || first.elapsed().as_secs() < 2 {
        let start = Instant::now();
        drop(step()?);
        times.push(1e3 * start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0)
}

/// How far one step raises resident memory.
fn rise_bytes(step: &mut Step) -> Result<usize> {
    let status = |key: &str| -> Result<usize> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        Ok(1024
            * status.split(key).nth(1).and_then(|rest| rest.split_whitespace().next()).ok_or(key)?.parse::<usize>()?)
    };
    // SAFETY: the call takes no pointer, and touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
    std::fs::write("/proc/self/clear_refs", "5")?;
    let before = status("VmRSS:")?;
    let _outcome = step()?;
    Ok(status("VmHWM:")?.saturating_sub(before))
}

fn difference(got: &[f32], want: &[f32]) -> f64 {
    let error: f64 = got.iter().zip(want).map(|(&got, &want)| f64::from(got - want).powi(2)).sum();
    let size: f64 = want.iter().map(|&want| f64::from(want).powi(2)).sum();
    if got.len() == want.len() { (error / size).sqrt() } else { f64::NAN }
}

pub fn run(workload: &str, folder: &Path, peers: &[&str]) -> Result<()> {
    let paths = (0..).map(|index| folder.join(format!("input-{index}.npy"))).take_while(|path| path.exists());
    let inputs = paths.map(Tensor::read_npy).collect::<candle_core::Result<Vec<_>>>()?;
    let expected = with_candle::values(Tensor::read_npy(folder.join("result-0.npy"))?)?;
    for (kind, peer, tolerance, setup) in CASES {
        if workload.starts_with(kind) && (peers.is_empty() || peers.contains(peer)) {
            let mut step = setup(&inputs)?;
            let difference = difference(&step()?()?, &expected);
            let (ms, rise, agrees) = (median_ms(&mut step)?, rise_bytes(&mut step)?, difference <= *tolerance);
            let difference = if difference.is_finite() { format!("{difference:e}") } else { "null".to_owned() };
            println!(
                r#"{{"peer": "{peer}", "ms": {ms:.3}, "rise_bytes": {rise}, "difference": {difference}, "agrees": {agrees}}}"#
            );
        }
    }
    Ok(())
}
