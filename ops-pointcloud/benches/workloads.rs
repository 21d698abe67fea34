//! The timed workloads of the point-cloud ops.

use std::process::ExitCode;

use autograd::{Result, Tape, Tensor};
use harness::{Timer, Workload, run_workloads};
use ops_pointcloud::{chamfer, nndistance};
use tensor_core::{DType, Keep, RandomStream, ensure};

const MILLION: usize = 1_000_000;
/// What an untrained network emits, and the ordinary case to compare with.
const AWKWARD: [&str; 6] =
    ["ordinary", "collapsed", "nearly-collapsed", "duplicated", "collinear", "far-apart"];

fn main() -> ExitCode {
    let mut workloads = vec![
        Workload::new("chamfer-small", |timer| {
            time_chamfer(timer, [cube(1024, 20.0, 0)?, cube(2048, 10.0, 1)?])
        }),
        Workload::new("chamfer-batch", |timer| time_chamfer(timer, surfaces(32, 2048, 1.2)?)),
        Workload::new("chamfer-1m", |timer| time_chamfer(timer, surfaces(1, MILLION, 1.02)?)),
    ];
    for kind in AWKWARD {
        for (size, count) in [("100k", MILLION / 10), ("1m", MILLION)] {
            let work = move |timer: &mut Timer| time_chamfer(timer, awkward(kind, count)?);
            workloads.push(Workload::new(format!("chamfer-{size}-{kind}"), work).only_by_name());
        }
    }
    run_workloads(&workloads)
}

fn cube(count: usize, side: f64, seed: u64) -> Result<Tensor> {
    RandomStream::new(seed).uniform([1, count, 3], DType::F32)? * side
}

/// Points on the unit sphere, scaled along each axis, with normal noise.
fn sphere(batch: usize, count: usize, scales: [f32; 3], noise: f64, seed: u64) -> Result<Tensor> {
    let mut random = RandomStream::new(seed);
    let rays = random.normal([batch, count, 3], DType::F32)?;
    let points = ((&rays / rays.norm_over(Keep(-1))?)? * Tensor::from_slice(&scales, [3])?)?;
    points + (random.normal(rays.shape(), DType::F32)? * noise)?
}

/// A stretched sphere and a round one.
fn surfaces(batch: usize, count: usize, stretch: f32) -> Result<[Tensor; 2]> {
    Ok([sphere(batch, count, [stretch, 1.0, 1.0], 0.01, 0)?, sphere(batch, count, [1.0; 3], 0.01, 1)?])
}

/// A cloud of one of the [`AWKWARD`] kinds, and an exact sphere: from its centre all points are equally near.
fn awkward(kind: &str, count: usize) -> Result<[Tensor; 2]> {
    let x = match kind {
        "collapsed" => sphere(1, count, [0.0; 3], 0.0, 0)?,
        "nearly-collapsed" => sphere(1, count, [0.0; 3], 1e-3, 0)?,
        "duplicated" => sphere(1, 100, [1.0; 3], 0.01, 0)?.repeat([1, count / 100, 1])?,
        "collinear" => sphere(1, count, [1.0, 0.0, 0.0], 0.0, 0)?,
        "far-apart" => (sphere(1, count, [1.0; 3], 0.01, 0)? + 100.0)?,
        _ => sphere(1, count, [1.02, 1.0, 1.0], 0.01, 0)?,
    };
    Ok([x, sphere(1, count, [1.0; 3], 0.0, 1)?])
}

fn ensure_close(what: &str, got: f64, want: f64) -> Result<()> {
    ensure!((got - want).abs() <= 1e-4 * want.abs(), Check, "{what} is {got}, not {want}");
    Ok(())
}

/// The loss and its gradient for x.
fn time_chamfer(timer: &mut Timer, [x, y]: [Tensor; 2]) -> Result<()> {
    let (loss, gradient) = timer.time(|| {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let loss = chamfer(x.clone(), tape.input(y.clone()))?;
        Ok((loss.item::<f64>()?, loss.backward()?.of(&x)?))
    })?;
    ensure!(gradient.norm()?.item::<f64>()? > 0.0, Check, "there is no gradient");
    let tape = Tape::inference();
    let both = nndistance(tape.input(x.clone()), tape.input(y.clone()))?;
    let mut total = 0.0;
    for (neighbours, [queries, targets]) in both.iter().zip([[&x, &y], [&y, &x]]) {
        let distances = neighbours.distances.value();
        total += distances.mean()?.item::<f64>()?;
        for query in 0..8 {
            let gaps = (targets.select(0, 0)? - queries.select(0, 0)?.select(0, query)?)?;
            let (found, least) =
                (distances.select(0, 0)?.select(0, query)?, gaps.square()?.sum_over(-1)?.min()?);
            ensure_close("a nearest distance", found.item()?, least.item()?)?;
        }
    }
    ensure_close("the loss", loss, total)
}
