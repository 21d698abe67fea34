//! Trains a small network to fold a sphere onto a scan, and writes the fitted cloud and a picture.

mod common;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use autograd::{Context, Layer, Result, Tape};
use clap::Parser;
use common::{Loss, perceptron, picture, program, shapes, train};
use ops_nn::Adam;
use ops_pointcloud::files::{self, Cloud};
use ops_pointcloud::{chamfer, to_unit_ball};
use tensor_core::{DType, RandomStream};

/// The points of the cloud that is scored and written.
const FITTED_POINTS: usize = 20_000;

/// Trains a small network to fold a sphere onto a scan.
#[derive(Parser)]
struct Options {
    /// A cloud or a mesh. Without one, a generated vase is fitted.
    scan: Option<PathBuf>,
    /// The loss to train with.
    #[arg(long, default_value = "chamfer")]
    loss: Loss,
    /// The steps of training.
    #[arg(long, default_value_t = 1500)]
    steps: usize,
    /// The points that each step draws from the sphere, and from the scan.
    #[arg(long, default_value = "1024")]
    points: NonZeroUsize,
    /// The seed of the weights and the draws.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder that gets `fit.ply` and `fit.svg`.
    #[arg(long, default_value = "target")]
    output: PathBuf,
}

fn main() -> ExitCode {
    program::exit(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let mut random = RandomStream::new(options.seed);
    let mut scan = options.scan.as_deref().map_or_else(|| shapes::mesh(0, &mut random), program::load)?;
    let ball = to_unit_ball(scan.points)?;
    scan.points = ball.points;
    std::fs::create_dir_all(&options.output).context(options.output.display())?;

    let model = perceptron(&[3, 128, 128, 128, 3], &mut random)?;
    let sphere = shapes::sphere(FITTED_POINTS, &mut random)?;
    let target = shapes::draw(&scan, FITTED_POINTS, &Tape::with_stream(random.fork()))?;
    let evaluate = || {
        let tape = Tape::inference();
        let folded = model.forward(tape.input(sphere.clone()))?;
        Result::<_>::Ok((folded.detach()?, chamfer(folded, tape.input(target.clone()))?.item::<f64>()?))
    };
    let (_, before) = evaluate()?;
    train(Adam::new(&model, 3e-3), options.steps, options.seed, |tape| {
        let folded = model.forward(tape.input(shapes::sphere(options.points.get(), &mut tape.random())?))?;
        options.loss.between(folded, tape.input(shapes::draw(&scan, options.points.get(), tape)?))
    })?;
    let (fitted, after) = evaluate()?;
    println!(
        "The Chamfer distance in the unit ball went from {before:.3e} to {after:.3e}, {:.0}-fold.",
        before / after
    );

    let [cloud_path, picture_path] = ["fit.ply", "fit.svg"].map(|name| options.output.join(name));
    files::write(&cloud_path, &Cloud::new(((fitted.to_dtype(DType::F64)? * ball.radii)? + ball.centres)?))?;
    let panels = [("sphere", sphere), ("folded sphere", fitted), ("scan", target)];
    picture::write(&picture_path, panels.len(), &panels.map(|(title, points)| (title.to_owned(), points)))?;
    println!("Wrote {} and {}.", cloud_path.display(), picture_path.display());
    Ok(())
}
