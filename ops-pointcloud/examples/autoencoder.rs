//! Trains a PointNet encoder with a folding decoder, and draws its reconstructions of shapes that it has not seen.

mod common;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use autograd::{Context, Layer, Module, Result, Tape, Tensor, Var};
use clap::Parser;
use common::{Loss, perceptron, picture, program, shapes, train};
use ops_nn::{Adam, Linear, Sequential, relu};
use ops_pointcloud::files::{Cloud, Format};
use ops_pointcloud::{chamfer, max_pool, to_unit_ball};
use tensor_core::{RandomStream, ensure};

const CODE: usize = 64;
const WIDTH: usize = 96;
const BATCH: usize = 8;
const GENERATED_SHAPES: usize = 200;
/// The shapes that are kept out of training and drawn, if there are at least twice as many.
const HELD_OUT: usize = 4;
/// The points of a drawn cloud.
const DRAWN_POINTS: usize = 4000;

/// Trains a PointNet encoder with a folding decoder.
#[derive(Parser)]
struct Options {
    /// A folder of meshes or clouds. Without one, vases, boxes, cones and rings are generated.
    folder: Option<PathBuf>,
    /// The loss to train with.
    #[arg(long, default_value = "chamfer")]
    loss: Loss,
    /// The steps of training.
    #[arg(long, default_value_t = 2000)]
    steps: usize,
    /// The points that each step draws from each shape.
    #[arg(long, default_value = "384")]
    points: NonZeroUsize,
    /// The seed of the shapes, the weights and the draws.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder that gets `autoencoder.svg`.
    #[arg(long, default_value = "target")]
    output: PathBuf,
}

#[derive(Module)]
struct Autoencoder {
    per_point: Sequential,
    to_code: Sequential,
    /// With `from_sphere`, this is the first layer on a code and a point together. Apart, the code passes it only once.
    from_code: Linear,
    from_sphere: Linear,
    fold: Sequential,
}

impl Autoencoder {
    fn new(random: &mut RandomStream) -> Result<Self> {
        Ok(Self {
            per_point: perceptron(&[3, 64, 128], random)?,
            to_code: perceptron(&[128, 128, CODE], random)?,
            from_code: Linear::new(CODE, WIDTH, random)?,
            from_sphere: Linear::new(3, WIDTH, random)?,
            fold: perceptron(&[WIDTH, WIDTH, WIDTH, 3], random)?,
        })
    }

    /// Reconstructs clouds, `[B, N, 3]`, by folding `count` random points of a sphere.
    fn forward<'t>(&self, clouds: Var<'t>, count: usize) -> Result<Var<'t>> {
        let sphere = clouds.tape().input(shapes::sphere(count, &mut clouds.tape().random())?);
        let codes = self.to_code.forward(max_pool(self.per_point.forward(clouds)?)?)?;
        let joined = (self.from_code.forward(codes)?.unsqueeze(1)? + self.from_sphere.forward(sphere))?;
        self.fold.forward(relu(joined)?)
    }
}

fn main() -> ExitCode {
    program::exit(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let (mut random, points) = (RandomStream::new(options.seed), options.points.get());
    let mut clouds = match &options.folder {
        Some(folder) => load_folder(folder)?,
        None => (0..GENERATED_SHAPES).map(|kind| shapes::mesh(kind, &mut random)).collect::<Result<_>>()?,
    };
    for cloud in &mut clouds {
        cloud.points = to_unit_ball(cloud.points.clone())?.points;
    }
    std::fs::create_dir_all(&options.output).context(options.output.display())?;
    let holds_out = clouds.len() >= 2 * HELD_OUT;
    let (shown, trained) = (&clouds[..HELD_OUT.min(clouds.len())], &clouds[if holds_out { HELD_OUT } else { 0 }..]);

    let model = Autoencoder::new(&mut random)?;
    train(Adam::new(&model, 2e-3), options.steps, options.seed, |tape| {
        let chosen = tape.random().integers([BATCH], 0..trained.len() as i64)?.to_vec::<i64>()?;
        let draw = |index: i64| shapes::draw(&trained[index as usize], points, tape);
        let batch = tape.input(Tensor::stack(&chosen.into_iter().map(draw).collect::<Result<Vec<_>>>()?, 0)?);
        options.loss.between(model.forward(batch.clone(), points)?, batch)
    })?;

    let tape = Tape::with_stream(random).recording(false).training(false);
    let (mut truths, mut reconstructions) = (Vec::new(), Vec::new());
    for cloud in shown {
        let input = tape.input(shapes::draw(cloud, points, &tape)?.unsqueeze(0)?);
        let (output, truth) =
            (model.forward(input, DRAWN_POINTS)?.squeeze(0)?, shapes::draw(cloud, DRAWN_POINTS, &tape)?);
        let distance: f64 = chamfer(output.clone(), tape.input(truth.clone()))?.item()?;
        let title = if holds_out { "unseen shape" } else { "training shape" };
        println!("{title} {}: Chamfer distance {distance:.2e}", truths.len() + 1);
        truths.push((title.to_owned(), truth));
        reconstructions.push((format!("reconstruction, {distance:.1e}"), output.detach()?));
    }
    let path = options.output.join("autoencoder.svg");
    picture::write(&path, shown.len(), &[truths, reconstructions].concat())?;
    println!("Wrote {}.", path.display());
    Ok(())
}

/// Every file of a known format, in the order of the names.
fn load_folder(folder: &Path) -> Result<Vec<Cloud>> {
    let list = || std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>();
    let mut paths = list().context(folder.display())?;
    paths.retain(|path| path.is_file() && Format::of(path).is_ok());
    paths.sort();
    ensure!(!paths.is_empty(), Argument, "{}: the folder holds no cloud or mesh", folder.display());
    paths.iter().map(|path| program::load(path)).collect()
}
