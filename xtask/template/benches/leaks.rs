//! Loops that must not leak.

use autograd::check::Steps;
use autograd::{Result, Tape, Tensor};
use harness::Scenario;
use tensor_core::DType;

use crate_name::softplus;

harness::leak_scenarios![
    // The input, two outputs and a gradient of ¼ MiB each, and 2 MiB for scratch.
    Scenario::new("crate-name").steps(10, 100).peak_mib(3).run(one_output_unused),
];

/// The backward pass of the second call never runs, and its saved state must go all the same.
fn one_output_unused(steps: &mut Steps) -> Result<()> {
    for _ in steps {
        let tape = Tape::new();
        let x = tape.watch(Tensor::zeros([256, 256], DType::F32)?);
        let (used, _unused) = (softplus(x.clone())?, softplus(x.clone())?);
        let slope: f64 = used.sum()?.backward()?.of(&x)?.mean()?.item()?;
        assert!((slope - 0.5).abs() < 1e-6, "the slope at 0 is {slope}");
    }
    Ok(())
}
