//! What the stand-in counts: waits, launches and multiply-adds. A pair of points in space takes three of those.

use autograd::{Result, Tape, Tensor, Var};
use cuda_stand_in::{Counts, count};
use ops_pointcloud::{
    Batch, Distance, Emd, FarthestPoints, Sinkhorn, ball_query, chamfer, interpolate, knn, nndistance,
};
use tensor_core::{DType, Device};

use super::batch;
use crate::clouds::Kind;

type Work = for<'t> fn(Var<'t>, Var<'t>) -> Result<()>;

fn counts(kind: Kind, size: usize, dtype: DType, work: Work) -> Result<Counts> {
    let (tape, device) = (Tape::new(), Device::cuda(0)?);
    let cloud = |seed| batch(kind, [1, size, 3], seed).to_dtype(dtype)?.to_device(device);
    let (x, y): (Tensor, Tensor) = (cloud(1)?, cloud(2)?);
    let (outcome, counts) = count(|| work(tape.watch(x), tape.watch(y)));
    outcome.map(|()| counts)
}

#[test]
#[ignore = "needs the stand-in"]
fn searches_and_the_steps_of_sinkhorn_do_not_wait_on_the_stand_in() -> Result<()> {
    let cases: [(u64, Work); 5] = [
        (0, |x, y| chamfer(Batch::ragged(x, [7]), y)?.backward().map(drop)),
        (0, |x, y| knn(x, y, 3, Distance::Squared)?.distances.sum()?.backward().map(drop)),
        (0, |x, y| interpolate(x, y.clone(), y, 3)?.sum()?.backward().map(drop)),
        (2, |x, y| ball_query(x, y, 3, 0.5).map(drop)),
        (2, |x, y| Sinkhorn::annealed().solve(x, y)?.value.sum()?.backward().map(drop)),
    ];
    for (case, (waits, work)) in cases.into_iter().enumerate() {
        assert_eq!(counts(Kind::Uniform, 20, DType::F32, work)?.waits, waits, "case {case}");
    }
    Ok(())
}

/// The stand-in has two multiprocessors at 1 MHz. In f64, a second allows them 10⁶ multiply-adds.
#[test]
#[ignore = "needs the stand-in"]
fn no_launch_takes_a_second_on_the_stand_in() -> Result<()> {
    let cases: [(usize, Work); 6] = [
        (800, |x, y| nndistance(x, y).map(drop)),
        (800, |x, y| knn(x, y, 2, Distance::Squared).map(drop)),
        (800, |x, y| ball_query(x, y, 2, 1e-3).map(drop)),
        (800, |x, _| FarthestPoints::new(600).sample(x).map(drop)),
        (800, |x, y| Emd::within(0.5).solve(x, y).map(drop)),
        (400, |x, y| Sinkhorn::annealed().blur(2.0).solve(x, y).map(drop)),
    ];
    for (case, (size, work)) in cases.into_iter().enumerate() {
        let counts = counts(Kind::Uniform, size, DType::F64, work)?;
        assert!(counts.multiply_adds > 1_000_000 && counts.most_multiply_adds < 1_000_000, "case {case}: {counts:?}");
    }
    Ok(())
}

/// The manual's figure is from `POINTS=1000000`.
#[test]
#[ignore = "needs the stand-in"]
fn a_search_of_surfaces_leaves_out_most_pairs_on_the_stand_in() -> Result<()> {
    let size: u64 = std::env::var("POINTS").map_or(1 << 15, |count| count.parse().unwrap());
    let counts = counts(Kind::Sphere, size as usize, DType::F32, |x, y| chamfer(x, y).map(drop))?;
    let per_query = counts.multiply_adds / (3 * 2 * size);
    println!("Each of {size} points met {per_query} points and boxes.");
    assert!(per_query < (size / 1000).max(400) && counts.waits == 0, "{counts:?}");
    Ok(())
}
