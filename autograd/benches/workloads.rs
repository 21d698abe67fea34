//! The timed workloads of the core.

use std::process::ExitCode;

use autograd::{Result, Tape};
use harness::{Timer, Workload, device, sized};
use tensor_core::{DType, Device, RandomStream, ensure};

fn main() -> ExitCode {
    harness::run_workloads(&[
        Workload::new("matmul", matmul).on_cuda().when_emulated("sides of 128"),
        Workload::new("small-ops", small_ops).on_cuda(),
    ])
}

/// The product of two 1024×1024 matrices.
fn matmul(timer: &mut Timer) -> Result<()> {
    let mut random = RandomStream::new(0);
    let mut matrix = || random.normal_on([sized(1024, 128); 2], DType::F32, device());
    let (a, b) = (matrix()?, matrix()?);
    let product = timer.time(|| a.matmul(&b))?;
    timer.show_inputs([&a, &b])?;
    timer.show_results([&product])?;
    // The row sums of a·b are a times the row sums of b.
    let expected = (&a * b.sum_over(1))?.sum_over(1)?;
    let error: f64 = ((product.sum_over(1)? - &expected)?.norm()? / expected.norm())?.item()?;
    ensure!(error < 1e-5, Check, "the row sums are off by {error}");
    Ok(())
}

/// The gradient through 3000 ops on 16 values, which measures the cost of recording one op.
fn small_ops(timer: &mut Timer) -> Result<()> {
    let weights = RandomStream::new(0).uniform_on([16], DType::F32, device())?;
    let gradient = timer.time(|| {
        let tape = Tape::new();
        let w = tape.watch(weights.clone());
        let y = (0..1000).try_fold(w.clone(), |y, _| (y * &w + &w)?.tanh())?;
        y.sum()?.backward()?.of(&w)
    })?;
    timer.show_inputs([&weights])?;
    timer.show_results([&gradient])?;
    let (weights, gradient) = (weights.to_device(Device::CPU)?, gradient.to_device(Device::CPU)?);
    for (w, got) in weights.to_dtype(DType::F64)?.to_vec::<f64>()?.into_iter().zip(gradient.to_vec::<f32>()?) {
        let (_, slope) = (0..1000).fold((w, 1.0), |(y, slope): (f64, f64), _| {
            let next = (y * w + w).tanh();
            (next, (1.0 - next * next) * (slope * w + y + 1.0))
        });
        ensure!((f64::from(got) - slope).abs() < 1e-4, Check, "the slope at {w} is {got}, and not {slope}");
    }
    Ok(())
}
