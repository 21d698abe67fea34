//! The leak scenarios of the point-cloud ops.

use autograd::check::Steps;
use autograd::{Result, Tape, Tensor};
use harness::{Scenario, device, sized};
use ops_pointcloud::{Emd, Sinkhorn, chamfer, ico_sphere, mesh_normal_consistency, nndistance, surface_distance};
use tensor_core::memory::MIB;
use tensor_core::{DType, RandomStream, ensure};

harness::leak_scenarios![
    // 64 bytes for each of 3072 points, for the tensors and the trees. An N×M matrix would be 8 MiB.
    Scenario::new("nndistance")
        .steps(20, 1000)
        .peak_bytes(3072 * 64)
        .heap_allowance(MIB)
        .on_cuda()
        .when_emulated("2 + 8 steps", |it| it.steps(2, 8))
        .run(unused_direction),
    // 448 bytes for each point, mostly for the bidders' shortlists. The heap has no room to hide N×M either.
    Scenario::new("emd")
        .steps(2, 4)
        .peak_bytes(3072 * 448)
        .heap_allowance(MIB)
        .on_cuda()
        .when_emulated("128 and 256 points", |it| it.peak_bytes(384 * 448))
        .cpu_variant("exact", |steps| emd(steps, &Emd::exact()))
        .variant("approximate", |steps| emd(steps, &Emd::approximate())),
    // 192 bytes for each point, however many iterations there are: its copy in f64, its tree and its potentials.
    Scenario::new("sinkhorn")
        .steps(2, 8)
        .peak_bytes(3072 * 192)
        .heap_allowance(MIB)
        .on_cuda()
        .when_emulated("64 and 128 points", |it| it.peak_bytes(192 * 192))
        .run(sinkhorn),
    // 1,500 bytes for each of 642 vertices, which have three edges and two faces each.
    Scenario::new("mesh").steps(5, 50).peak_bytes(642 * 1500).run(mesh),
    // 72 bytes for each point, of which 24 are the sums in f64. One more copy of the clouds would not fit.
    Scenario::new("chamfer-large")
        .steps(1, 2)
        .peak_bytes(2_000_000 * 72)
        .on_cuda()
        .when_emulated("1500 points in each cloud", |it| it.peak_bytes(3000 * 72))
        .run(chamfer_large),
];

fn cube(random: &mut RandomStream, count: usize, side: f64) -> Result<Tensor> {
    random.uniform_on([1, count, 3], DType::F32, device())? * side
}

fn ensure_close(what: &str, got: f64, want: f64) -> Result<()> {
    ensure!(want > 0.0 && (got - want).abs() <= 1e-3 * want, Check, "{what} is {got}, not {want}");
    Ok(())
}

/// Σ x·∂L/∂x, which by Euler's theorem is k·L for a loss that scales with the k-th power of all its points.
fn moment(points: &Tensor, gradient: Tensor) -> Result<f64> {
    (gradient.to_dtype(DType::F64)? * points.to_dtype(DType::F64)?)?.sum()?.item()
}

/// The distances from the second cloud are computed and never used.
fn unused_direction(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    for _ in steps {
        let tape = Tape::new();
        let (x, y) = (tape.watch(cube(&mut random, 1024, 20.0)?), tape.input(cube(&mut random, 2048, 10.0)?));
        let [from_x, _from_y] = nndistance(x.clone(), y)?;
        let loss = from_x.distances.sum()?;
        // Each point's gradient is twice the way from its neighbour.
        let squares = loss.backward()?.of(&x)?.square()?.sum()?;
        ensure_close("the squared gradient", squares.item()?, 4.0 * loss.item::<f64>()?)?;
    }
    Ok(())
}

fn chamfer_large(steps: &mut Steps) -> Result<()> {
    let mut random = RandomStream::new(0);
    for _ in steps {
        let tape = Tape::new();
        let x = tape.watch(cube(&mut random, sized(1_000_000, 1500), 1.0)?);
        let y = tape.watch(cube(&mut random, sized(1_000_000, 1500), 1.0)?);
        let loss = chamfer(x.clone(), y.clone())?;
        let gradients = loss.backward()?;
        let moments = moment(x.value(), gradients.of(&x)?)? + moment(y.value(), gradients.of(&y)?)?;
        ensure_close("the gradients' moment", moments, 2.0 * loss.item::<f64>()?)?;
    }
    Ok(())
}

fn emd(steps: &mut Steps, emd: &Emd) -> Result<()> {
    let (mut random, count) = (RandomStream::new(0), sized(1024, 128));
    for _ in steps {
        let tape = Tape::new();
        let (x, y) = (tape.watch(cube(&mut random, count, 20.0)?), tape.watch(cube(&mut random, 2 * count, 10.0)?));
        let loss = emd.solve(x.clone(), y.clone())?.value.sum()?;
        let gradients = loss.backward()?;
        let moments = moment(x.value(), gradients.of(&x)?)? + moment(y.value(), gradients.of(&y)?)?;
        ensure_close("the gradients' moment", moments, loss.item()?)?;
    }
    Ok(())
}

fn sinkhorn(steps: &mut Steps) -> Result<()> {
    let (mut random, count) = (RandomStream::new(0), sized(1024, 64));
    for _ in steps {
        let tape = Tape::new();
        let (x, y) = (tape.watch(cube(&mut random, count, 20.0)?), tape.input(cube(&mut random, 2 * count, 10.0)?));
        let divergence = Sinkhorn::converged().blur(4.0).tolerance(1e-4).solve(x.clone(), y.clone())?;
        // The gradients add up to the way from the mean of y to that of x.
        let total = divergence.value.sum()?.backward()?.of(&x)?.sum()?;
        let way = (x.value().mean()? - y.value().mean()?)?.item::<f64>()?;
        ensure_close("the sum of the gradient", total.item()?, 3.0 * way)?;
    }
    Ok(())
}

/// The bending does not change with the scale, and the squared distances grow with its square.
fn mesh(steps: &mut Steps) -> Result<()> {
    let (mut random, sphere) = (RandomStream::new(0), ico_sphere(3)?);
    for _ in steps {
        let tape = Tape::new();
        let (x, vertices) = (tape.watch(cube(&mut random, 500, 1.0)?), tape.watch(sphere.vertices().clone()));
        let distance = surface_distance(x.clone(), vertices.clone(), &sphere)?.distances.mean()?;
        let gradients = (mesh_normal_consistency(vertices.clone(), &sphere)? + &distance)?.backward()?;
        let moments = moment(x.value(), gradients.of(&x)?)? + moment(vertices.value(), gradients.of(&vertices)?)?;
        ensure_close("the gradients' moment", moments, 2.0 * distance.item::<f64>()?)?;
    }
    Ok(())
}
