//! Scores one point-cloud file against another.

#[path = "common/program.rs"]
mod program;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use autograd::{Result, Tape, Tensor, Var};
use clap::Parser;
use ops_pointcloud::files::{self, Cloud};
use ops_pointcloud::{Emd, Metrics, Sinkhorn};
use serde_json::{Map, json};

/// From no distance to the 95th percentile: blue, yellow and red.
const PALETTE: [[f64; 3]; 3] = [[40.0, 90.0, 200.0], [245.0, 220.0, 80.0], [200.0, 30.0, 30.0]];

/// Scores one point cloud against another. Lengths are in the files' own unit.
#[derive(Parser)]
struct Options {
    /// The prediction.
    a: PathBuf,
    /// The truth.
    b: PathBuf,
    /// Prints one JSON object.
    #[arg(long)]
    json: bool,
    /// The distance below which a point counts for the F-score [default: 1% of B's diagonal].
    #[arg(long)]
    threshold: Option<f64>,
    /// The α of the density-aware Chamfer distance, which suits clouds of about unit size.
    #[arg(long, default_value_t = 1000.0)]
    alpha: f64,
    /// Adds the earth mover's distance, certified to within 1%.
    #[arg(long)]
    emd: bool,
    /// Adds the exact earth mover's distance, which is slower.
    #[arg(long, conflicts_with = "emd")]
    exact_emd: bool,
    /// Adds the Sinkhorn divergence.
    #[arg(long)]
    sinkhorn: bool,
    /// The blur of the Sinkhorn divergence [default: 5% of B's diagonal].
    #[arg(long, requires = "sinkhorn")]
    blur: Option<f64>,
    /// Writes A coloured by its distance to B, from blue at 0 to red at the 95th percentile.
    #[arg(long, visible_alias = "colored", value_name = "FILE.ply")]
    coloured: Option<PathBuf>,
}

/// A name, a value, and the convention behind it.
type Score = (&'static str, f64, String);

fn main() -> ExitCode {
    program::exit(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let (cloud, tape) = (program::load(&options.a)?, Tape::inference());
    let (a, b) = (tape.input(cloud.points.clone()), tape.input(program::load(&options.b)?.points));
    let counts = [a.length(0)?, b.length(0)?];
    let metrics = Metrics::new(a.clone(), b.clone())?;
    let scores = score(options, &metrics, a, b)?;
    if let Some(path) = &options.coloured {
        write_coloured(path, cloud, metrics.neighbours()[0].distances.value())?;
    }

    let mut out = std::io::stdout().lock();
    if options.json {
        let scores = scores.into_iter().map(|(name, value, _)| (name.to_owned(), json!(value)));
        let object: Map<_, _> = scores.chain([("points".to_owned(), json!(counts))]).collect();
        return Ok(writeln!(out, "{}", json!(object))?);
    }
    writeln!(
        out,
        "A: {}, {} points\nB: {}, {} points",
        options.a.display(),
        counts[0],
        options.b.display(),
        counts[1]
    )?;
    writeln!(out, "e is a point's distance to the nearest point of the other cloud.\n")?;
    scores.iter().try_for_each(|(name, value, convention)| Ok(writeln!(out, "{name:<15}{value:>13.6e}  {convention}")?))
}

fn score<'t>(options: &Options, metrics: &Metrics<'t>, a: Var<'t>, b: Var<'t>) -> Result<Vec<Score>> {
    let diagonal: f64 = (b.value().max_over(0)? - b.value().min_over(0)?)?.norm()?.item()?;
    let size = if diagonal > 0.0 { diagonal } else { 1.0 };
    let (threshold, alpha) = (options.threshold.unwrap_or(0.01 * size), options.alpha);
    let shares = metrics.f_score(threshold)?;
    let mut scores = vec![
        ("chamfer", metrics.cd_l2()?.item()?, "mean e² from A plus mean e² from B (CD-L2, as in PyTorch3D)".into()),
        ("cd_l1", metrics.cd_l1()?.item()?, "mean e from A and mean e from B, averaged".into()),
        ("hausdorff", metrics.hausdorff()?.item()?, "the largest e of either cloud".into()),
        ("threshold", threshold, "τ, which is compared with e and not with e²".into()),
        ("precision", shares.precision.item()?, "the share of A with e < τ".into()),
        ("recall", shares.recall.item()?, "the share of B with e < τ".into()),
        ("fscore", shares.f_score.item()?, "the harmonic mean of precision and recall".into()),
        ("dcd", metrics.density_aware(alpha, 1.0)?.item()?, format!("density-aware Chamfer, α = {alpha} and λ = 1")),
    ];
    if options.emd || options.exact_emd {
        let emd = if options.exact_emd { Emd::exact() } else { Emd::approximate() };
        let plan = emd.solve(a.clone(), b.clone())?.plans.remove(0);
        scores.push(("emd", plan.upper, "the mean Euclidean distance moved, each cloud having the mass 1".into()));
        scores.push(("emd_lower", plan.lower, "no way of moving A onto B costs less".into()));
    }
    if options.sinkhorn {
        let blur = options.blur.unwrap_or(0.05 * size);
        let divergence = Sinkhorn::converged().blur(blur).solve(a, b)?;
        scores.push(("sinkhorn", divergence.value.item()?, format!("debiased, cost ½|x − y|², blur {blur:.3e}")));
        let error = divergence.convergence[0].marginal_error;
        scores.push(("sinkhorn_error", error, "the L1 error of its plans' marginals".into()));
    }
    Ok(scores)
}

fn write_coloured(path: &Path, mut cloud: Cloud, distances: &Tensor) -> Result<()> {
    let distances = distances.to_vec::<f64>()?;
    let reddest = *distances.clone().select_nth_unstable_by(distances.len() * 95 / 100, f64::total_cmp).1;
    let colour = |&distance: &f64| {
        let place = if distance > 0.0 { 2.0 * (distance / reddest).min(1.0) } else { 0.0 };
        let stretch = usize::from(place > 1.0);
        let (from, to, share) = (PALETTE[stretch], PALETTE[stretch + 1], place - stretch as f64);
        [0, 1, 2].map(|channel| (from[channel] + share * (to[channel] - from[channel])) as u8)
    };
    cloud.colours = Some(Tensor::from_vec(distances.iter().flat_map(colour).collect(), [distances.len(), 3])?);
    files::write(path, &cloud)?;
    eprintln!("{}: red is a distance of {reddest:.3e} or more", path.display());
    Ok(())
}
