//! Deforms a brain by a known field, finds that field again from the two images alone, and draws before and after.
//!
//! ```text
//! cargo run --release -p tapeworks-ops-volume --example register -- T1.nii.gz
//! ```

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use autograd::{Error, ErrorKind, Layer, Param, Result, Tape, Tensor, Var};
use clap::Parser;
use indicatif::ProgressIterator;
use ops_nn::{Adam, Interpolation, Optimizer, Upsample};
use ops_volume::{Grid, Outside, Sampler, Scan, bending_energy, jacobian_determinant, local_cross_correlation, warp};
use tensor_core::files::write_atomically;
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream, s};

/// The size of a voxel, in millimetres.
const SPACING: f64 = 2.0;
/// For each stage, how many voxels lie between the knots of its velocity, and its first rate.
const STAGES: [(usize, f64); 2] = [(8, 0.3), (4, 0.1)];

/// Registers a scan to a deformed copy of itself. Without a file it uses a generated phantom.
#[derive(Parser)]
struct Arguments {
    /// A NIfTI volume.
    scan: Option<PathBuf>,
    /// The number of steps in each of the two stages.
    #[arg(long, default_value_t = 40)]
    steps: usize,
    /// The picture. Its rows are before and after, and each has the moving image, the fixed one and their difference.
    #[arg(long, default_value = "register.png")]
    output: PathBuf,
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(Arguments { scan, steps, output }: Arguments) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let moving = prepare(scan.map_or_else(|| phantom(random), Scan::read)?)?;
    let sides = moving.shape()[2..].to_vec();
    let knots = |gap: usize| [vec![1, 3], sides.iter().map(|side| side.div_ceil(gap).max(3)).collect()].concat();

    // Lengths are in voxels, until they are printed.
    let tape = Tape::inference();
    let known = displacement(tape.input((random.normal(knots(16), DType::F32)? * 3.0)?), &sides)?;
    let fixed = warp(tape.input(moving.clone()), known.clone())?.detach()?;

    let mut velocity = Tensor::zeros(knots(STAGES[0].0), DType::F32)?;
    for (gap, rate) in STAGES {
        let param = Param::new(resize(tape.input(velocity), &knots(gap)[2..])?.detach()?);
        fit(&param, [&moving, &fixed], steps, rate)?;
        velocity = param.value();
    }
    let found = displacement(tape.input(velocity), &sides)?;

    let head = fixed.greater(0.05)?.squeeze(1)?;
    let length =
        |field: Tensor| (field.square()?.sum_over(1)?.sqrt()?.masked_select(&head)?.mean()? * SPACING)?.item::<f64>();
    let (before, after) = (length(known.value().clone())?, length((known.value() - found.value())?)?);
    let least: f64 = jacobian_determinant(found.clone())?.value().min()?.item()?;
    println!(
        "mean error in the head: {before:.2} mm before, {after:.2} mm after; least Jacobian determinant: {least:.2}"
    );
    draw(&output, [&moving, warp(tape.input(moving.clone()), found)?.value()], &fixed)?;
    println!("wrote {}, with a peak of {} MiB", output.display(), Account::process(Device::CPU).usage().peak / MIB);
    Ok(())
}

/// Blotches in a ball.
fn phantom(random: &mut RandomStream) -> Result<Scan> {
    let grid = Grid::new([48; 3], [[SPACING, 0.0, 0.0, 0.0], [0.0, SPACING, 0.0, 0.0], [0.0, 0.0, SPACING, 0.0]])?;
    let blotches = Scan::new(random.normal([48; 3], DType::F32)?, grid.clone())?.blur(3.0)?.z_scores(None)?;
    let is_inside = |index: usize| {
        [48 * 48, 48, 1].iter().map(|stride| (index / stride % 48).abs_diff(24).pow(2)).sum::<usize>() < 400
    };
    Scan::new(((blotches.into_data() + 5.0)? * Tensor::from_fn([48; 3], |index| f32::from(is_inside(index)))?)?, grid)
}

/// The head in the scan's first channel, from 0 to 1, as a batch.
fn prepare(scan: Scan) -> Result<Tensor> {
    let head = scan.foreground()?;
    let mut scan = scan.percentile_window(0.5, 99.5, &head)?.crop_to(&head, 10)?;
    if scan.grid().orientation().is_some() {
        scan = scan.reorient("RAS")?;
    }
    scan.blur(SPACING / 2.0)?.to_spacing([SPACING; 3])?.into_data().narrow(0, ..1)?.unsqueeze(0)
}

fn resize<'t>(field: Var<'t>, sides: &[usize]) -> Result<Var<'t>> {
    Upsample::to([sides[0], sides[1], sides[2]], Interpolation::LinearAlignedCorners).forward(field)
}

/// The velocity is integrated at half the resolution, as in VoxelMorph.
fn displacement<'t>(velocity: Var<'t>, sides: &[usize]) -> Result<Var<'t>> {
    let halves: Vec<usize> = sides.iter().map(|side| side.div_ceil(2)).collect();
    let field = Sampler::new().outside(Outside::Border).integrate_velocity(resize((velocity / 2.0)?, &halves)?, 5)?;
    resize((field * 2.0)?, sides)
}

fn fit(velocity: &Param, [moving, fixed]: [&Tensor; 2], steps: usize, rate: f64) -> Result<()> {
    let mut optimizer = Adam::new(velocity, rate);
    for step in (0..steps).progress() {
        let tape = Tape::new();
        let moved = warp(tape.input(moving.clone()), displacement(tape.param(velocity)?, &moving.shape()[2..])?)?;
        let penalty = (bending_energy(tape.param(velocity)?)? * 0.003)?;
        let loss = (local_cross_correlation(moved, tape.input(fixed.clone()), 9)? + penalty)?;
        optimizer.set_rate(rate * (1.0 - step as f64 / steps as f64));
        optimizer.step(loss.backward()?)?;
    }
    Ok(())
}

/// The middle slice, with the first axis to the right and the second upwards.
fn draw(path: &Path, moved: [&Tensor; 2], fixed: &Tensor) -> Result<()> {
    let view = |volume: &Tensor| volume.slice(s![0, 0, .., .., volume.shape()[4] / 2])?.transpose(0, 1)?.flip(0);
    let row = |moved: &Tensor| Tensor::cat(&[view(moved)?, view(fixed)?, (view(moved)? - view(fixed)?)?.abs()?], 1);
    let picture = Tensor::cat(&[row(moved[0])?, row(moved[1])?], 0)?.unsqueeze(0)?.unsqueeze(0)?;
    let picture = Upsample::by(4, Interpolation::Linear).forward(Tape::inference().input(picture))?.detach()?;
    let picture = (picture.flatten(0, 2)? * 255.0)?.to_dtype(DType::U8)?;
    let ([height, width], pixels) = (picture.shape().to_array()?, picture.to_vec::<u8>()?);
    write_atomically(path, |file| {
        let written = png::Encoder::new(file, width as u32, height as u32).write_header().and_then(|mut writer| {
            writer.write_image_data(&pixels)?;
            writer.finish()
        });
        written.map_err(|error| Error::new(ErrorKind::Io, error))
    })
}
