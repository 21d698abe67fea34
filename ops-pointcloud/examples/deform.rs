//! Deforms a sphere into a mesh, writes the result, and draws the stages.

#[expect(dead_code, reason = "the other examples use the rest")]
mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use autograd::{Context, Param, Result, Tape, Tensor};
use clap::Parser;
use common::{picture, program, shapes};
use ops_nn::{Adam, Optimizer};
use ops_pointcloud::files::{self, Cloud};
use ops_pointcloud::{
    Laplacian, chamfer, ico_sphere, mesh_edge_loss, mesh_laplacian_smoothing, mesh_normal_consistency, sample_mesh,
    surface_distance, to_unit_ball,
};
use tensor_core::RandomStream;

/// The points that each step draws from each surface.
const POINTS: usize = 5000;

/// Deforms a sphere into a mesh.
#[derive(Parser)]
struct Options {
    /// A mesh or a cloud. Without one, a generated vase is the target.
    target: Option<PathBuf>,
    /// How often the faces of the icosahedron are divided.
    #[arg(long, default_value_t = 4)]
    level: usize,
    /// The steps of training.
    #[arg(long, default_value_t = 500)]
    steps: usize,
    /// The folder that gets `deform.ply` and `deform.svg`.
    #[arg(long, default_value = "target")]
    output: PathBuf,
}

fn main() -> ExitCode {
    program::exit(run(&Options::parse()))
}

fn run(options: &Options) -> Result<()> {
    let mut target =
        options.target.as_deref().map_or_else(|| shapes::mesh(0, &mut RandomStream::new(0)), program::load)?;
    let ball = to_unit_ball(target.points)?;
    target.points = ball.points;
    std::fs::create_dir_all(&options.output).context(options.output.display())?;

    let sphere = ico_sphere(options.level)?;
    let vertices = Param::new(sphere.vertices().clone());
    let (mut optimizer, mut panels) = (Adam::new(&vertices, 1e-2), Vec::<(String, Tensor)>::new());
    for step in 0..=options.steps {
        let tape = Tape::seeded(0, step);
        let (moved, wanted) = (tape.param(&vertices)?, tape.input(shapes::draw(&target, POINTS, &tape)?));
        let drawn = sample_mesh(moved.clone(), sphere.faces(), POINTS)?.points;
        if [0, options.steps / 32, options.steps / 16, options.steps / 4, options.steps].contains(&step) {
            let squares = surface_distance(wanted.clone(), moved.clone(), &sphere)?.distances;
            println!(
                "step {step:>5}: the target is {:.4} radii from the surface",
                squares.sqrt()?.mean()?.item::<f64>()?
            );
            panels.push((format!("step {step}"), drawn.detach()?));
        }
        if step == options.steps {
            panels.push(("target".to_owned(), wanted.detach()?));
            break;
        }
        let smoothness = (mesh_laplacian_smoothing(moved.clone(), &sphere, Laplacian::Uniform)? * 0.1)?;
        let flatness = (mesh_normal_consistency(moved.clone(), &sphere)? * 0.01)?;
        let loss = (chamfer(drawn, wanted)? + mesh_edge_loss(moved, &sphere, 0.0) + smoothness + flatness)?;
        optimizer.set_rate(1e-2 * (1.0 - step as f64 / options.steps as f64));
        optimizer.step(loss.backward()?)?;
    }

    let [mesh_path, picture_path] = ["deform.ply", "deform.svg"].map(|name| options.output.join(name));
    let mut mesh = Cloud::new(((vertices.value().to_dtype(ball.radii.dtype())? * ball.radii)? + ball.centres)?);
    mesh.faces = Some(sphere.faces().clone());
    files::write(&mesh_path, &mesh)?;
    picture::write(&picture_path, 3, &panels)?;
    println!("Wrote {} and {}.", mesh_path.display(), picture_path.display());
    Ok(())
}
