//! The reference cases of the point-cloud ops.

mod meshes;
mod neighbours;
mod transport;

use std::process::ExitCode;

use autograd::{Gradients, Result, Tape, Tensor, Var};
use harness::{Case, Tolerance, Verdict, run_reference};

fn main() -> ExitCode {
    run_reference(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/reference"), |case| {
        match case.text("kind") {
            Some("nndistance") => neighbours::nearest(case),
            Some("chamfer") => neighbours::chamfer(case),
            Some("knn") => neighbours::several(case),
            Some("ball_query") => neighbours::ball(case),
            Some("fps") => neighbours::farthest(case),
            Some("meshes") => meshes::run(case),
            Some("metrics") => neighbours::metrics(case),
            Some("emd_equal" | "emd_general") => transport::emd(case),
            Some("sinkhorn") => transport::sinkhorn(case),
            Some("generated") if harness::is_emulated() => return Ok(Verdict::Skipped("too large for the stand-in")),
            Some("generated") => neighbours::generated(case).and_then(|()| transport::generated(case)),
            _ => return Ok(Verdict::Unknown),
        }
        .map(|()| Verdict::Passed)
    })
}

fn usual_tolerance(case: &Case) -> Tolerance {
    Tolerance::OfLargest(case.by_dtype(1e-11, 1e-5))
}

/// The options that are stored under the case's own name.
fn own_options(case: &Case) -> Result<serde_json::Value> {
    case.option(case.name())
}

fn watch_clouds<'t>(case: &Case, tape: &'t Tape) -> Result<[Var<'t>; 2]> {
    Ok([tape.watch(case.input("x")?), tape.watch(case.input("y")?)])
}

/// Compares the gradients of x and y with `grad_x` and `grad_y`, each between a prefix and a suffix.
fn expect_gradients(
    case: &Case,
    [prefix, suffix]: [&str; 2],
    gradients: &Gradients,
    inputs: &[Var; 2],
    tolerance: Tolerance,
) -> Result<()> {
    for (name, input) in ["x", "y"].iter().zip(inputs) {
        case.expect(&format!("{prefix}grad_{name}{suffix}"), &gradients.of(input)?, tolerance)?;
    }
    Ok(())
}

/// The two clouds that SplitMix64 gives for the options `{part}_seed` and `{part}_n`.
fn generate(case: &Case, part: &str) -> Result<[Tensor; 2]> {
    let mut state: u64 = case.option(&format!("{part}_seed"))?;
    let mut next = || {
        state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((z ^ z >> 31) >> 40) as f64 / f64::from(1 << 24)
    };
    let mut cloud = |name: &str| {
        let points = Tensor::from_fn([case.option(&format!("{part}_n"))?, 3], |_| next())?;
        case.expect(&format!("{part}.{name}_head"), &points.narrow(0, ..4)?, Tolerance::Exact)?;
        points.to_dtype(case.dtype())?.to_device(case.device())
    };
    Ok([cloud("x")?, cloud("y")?])
}
