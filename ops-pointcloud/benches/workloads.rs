//! The timed workloads of the point-cloud ops.

use std::process::ExitCode;

use autograd::{Result, Tape, Tensor};
use harness::{Timer, Workload, device, run_workloads, sized};
use ops_pointcloud::{Emd, Plan, Sinkhorn, chamfer, nndistance};
use tensor_core::{DType, Keep, RandomStream, ensure};

const MILLION: usize = 1_000_000;
/// What an untrained network emits, and the ordinary case to compare with.
const AWKWARD: [&str; 6] = ["ordinary", "collapsed", "nearly-collapsed", "duplicated", "collinear", "far-apart"];

fn main() -> ExitCode {
    let mut workloads = vec![
        Workload::new("chamfer-small", |timer| time_chamfer(timer, [cube(1024, 20.0, 0)?, cube(2048, 10.0, 1)?]))
            .on_cuda(),
        Workload::new("chamfer-batch", |timer| time_chamfer(timer, surfaces(sized(32, 2), 2048, 1.2)?))
            .on_cuda()
            .when_emulated("2 pairs"),
        Workload::new("chamfer-1m", |timer| time_chamfer(timer, surfaces(1, sized(MILLION, 2000), 1.02)?))
            .on_cuda()
            .when_emulated("2000 points"),
        Workload::new("emd-2k", |timer| time_exact_emd(timer, surfaces(1, 2048, 1.2)?)),
        Workload::new("emd-8k", |timer| time_exact_emd(timer, surfaces(1, 8192, 1.2)?)),
        Workload::new("sinkhorn-4k", |timer| time_sinkhorn(timer, surfaces(1, sized(4096, 1024), 1.2)?))
            .on_cuda()
            .when_emulated("1024 points"),
    ];
    workloads.extend(further_workloads().into_iter().map(Workload::only_by_name));
    run_workloads(&workloads)
}

/// Large and awkward clouds, for which there is no peer.
fn further_workloads() -> Vec<Workload> {
    let cubes = |n, m| Result::<_>::Ok([cube(n, 1.0, 0)?, cube(m, 1.0, 1)?]);
    let mut workloads = vec![
        Workload::new("sinkhorn-100k", |timer| time_sinkhorn(timer, surfaces(1, 100_000, 1.2)?)),
        Workload::new("emd-100k", |timer| time_emd_once(timer, 0.01, surfaces(1, 100_000, 1.2)?)),
        Workload::new("emd-100k-cubes", move |timer| time_emd_once(timer, 0.01, cubes(100_000, 100_000)?)),
        Workload::new("emd-batch", |timer| time_emd_once(timer, 0.01, surfaces(sized(32, 2), sized(2048, 128), 1.2)?))
            .on_cuda()
            .when_emulated("2 pairs of 128 points"),
        Workload::new("emd-unequal", move |timer| time_exact_emd(timer, cubes(2000, 3001)?)),
    ];
    for kind in AWKWARD {
        for (size, count) in [("100k", MILLION / 10), ("1m", MILLION)] {
            let work = move |timer: &mut Timer| time_chamfer(timer, awkward(kind, count)?);
            workloads.push(Workload::new(format!("chamfer-{size}-{kind}"), work));
        }
        for (size, count, tolerance) in [("2k", 2000, 0.0), ("20k", 20_000, 0.01)] {
            let work = move |timer: &mut Timer| time_emd_once(timer, tolerance, awkward(kind, count)?);
            workloads.push(Workload::new(format!("emd-{size}-{kind}"), work));
        }
    }
    workloads
}

fn cube(count: usize, side: f64, seed: u64) -> Result<Tensor> {
    RandomStream::new(seed).uniform_on([1, count, 3], DType::F32, device())? * side
}

/// Points on the unit sphere, scaled along each axis, with normal noise.
fn sphere(batch: usize, count: usize, scales: [f32; 3], noise: f64, seed: u64) -> Result<Tensor> {
    let mut random = RandomStream::new(seed);
    let rays = random.normal_on([batch, count, 3], DType::F32, device())?;
    let points = ((&rays / rays.norm_over(Keep(-1))?)? * Tensor::from_slice(&scales, [3])?.to_device(device()))?;
    points + (random.normal_on(rays.shape(), DType::F32, device())? * noise)?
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
    timer.show_inputs([&x, &y])?;
    timer.show_results([&gradient, &Tensor::scalar(loss)?])?;
    ensure!(gradient.norm()?.item::<f64>()? > 0.0, Check, "there is no gradient");
    let tape = Tape::inference();
    let both = nndistance(tape.input(x.clone()), tape.input(y.clone()))?;
    let mut total = 0.0;
    for (neighbours, [queries, targets]) in both.iter().zip([[&x, &y], [&y, &x]]) {
        let distances = neighbours.distances.value();
        total += distances.mean()?.item::<f64>()?;
        for query in 0..8 {
            let gaps = (targets.select(0, 0)? - queries.select(0, 0)?.select(0, query)?)?;
            let (found, least) = (distances.select(0, 0)?.select(0, query)?, gaps.square()?.sum_over(-1)?.min()?);
            ensure_close("a nearest distance", found.item()?, least.item()?)?;
        }
    }
    ensure_close("the loss", loss, total)
}

fn solve(emd: &Emd, [x, y]: &[Tensor; 2]) -> Result<Plan> {
    let tape = Tape::inference();
    Ok(emd.solve(tape.input(x.clone()), tape.input(y.clone()))?.plans.remove(0))
}

/// Checks that the first pair's plan costs what it says, and that this is proved to be within `tolerance` of the optimum.
fn check_plan(plan: &Plan, [x, y]: &[Tensor; 2], tolerance: f64) -> Result<()> {
    let gaps = (x.select(0, 0)?.index_select(0, &plan.x_indices)? - y.select(0, 0)?.index_select(0, &plan.y_indices))?;
    let cost = (gaps.to_dtype(DType::F64)?.norm_over(-1)? * &plan.masses)?.sum()?;
    ensure_close("the plan's cost", cost.item()?, plan.upper)?;
    let (Plan { lower, upper, .. }, tolerance) = (plan, tolerance.max(1e-11));
    ensure!(upper - lower <= tolerance * upper, Check, "the bounds {lower} and {upper} are too far apart");
    Ok(())
}

fn time_exact_emd(timer: &mut Timer, clouds: [Tensor; 2]) -> Result<()> {
    let plan = timer.time(|| solve(&Emd::exact(), &clouds))?;
    timer.show_inputs(&clouds)?;
    timer.show_results([&Tensor::scalar(plan.upper)?])?;
    check_plan(&plan, &clouds, 0.0)
}

/// A tolerance of 0 asks for the exact distance.
fn time_emd_once(timer: &mut Timer, tolerance: f64, clouds: [Tensor; 2]) -> Result<()> {
    let emd = if tolerance > 0.0 { Emd::within(tolerance) } else { Emd::exact() };
    if device().is_cuda() {
        // The first run compiles the kernels.
        solve(&emd, &surfaces(1, 8, 1.2)?)?;
    }
    check_plan(&timer.time_once(|| solve(&emd, &clouds))?, &clouds, tolerance)
}

/// The annealed divergence and its gradient for x.
fn time_sinkhorn(timer: &mut Timer, clouds: [Tensor; 2]) -> Result<()> {
    let (value, gradient) = timer.time(|| {
        let tape = Tape::new();
        let x = tape.watch(clouds[0].clone());
        let value = Sinkhorn::annealed().solve(x.clone(), tape.input(clouds[1].clone()))?.value.sum()?;
        Ok((value.item::<f64>()?, value.backward()?.of(&x)?))
    })?;
    timer.show_inputs(&clouds)?;
    timer.show_results([&gradient, &Tensor::scalar(value)?])?;
    // Undoing the stretch costs the mean of (0.2·x)²/2, which is 0.02/3. Sampling adds a little, and more for fewer points.
    ensure!((0.006..sized(0.009, 0.018)).contains(&value), Check, "the divergence is {value}, not about 0.007");
    let widening = (gradient * &clouds[0])?.select(-1, 0)?.sum()?.item::<f64>()?;
    ensure!(widening > 0.0, Check, "the gradient does not undo the stretch");
    Ok(())
}
