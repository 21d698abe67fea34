//! Trains a small 3-D denoiser on targets with artefacts, once with MSE and once with the volume loss.

#[path = "../common/mod.rs"]
mod common;
mod picture;
mod scan;

use std::path::PathBuf;
use std::process::ExitCode;

use autograd::{Layer, Module, Result, Tape, Tensor, Var, from_fn};
use clap::Parser;
use indicatif::{ProgressBar, ProgressIterator};
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions, Channels};
use ops_nn::{Adam, Conv, ConvOptions, Optimizer, ParamGroup, Sequential, relu};
use picture::Panel;
use scan::Scan;
use tensor_core::{RandomStream, s};

/// The side of a training patch, where the volume is large enough.
const PATCH: usize = 16;
const BATCH: usize = 4;
const FEATURES: usize = 16;
const RATE: f64 = 3e-3;

/// Trains a small 3-D denoiser on targets with artefacts, once with MSE and once with the volume loss.
#[derive(Parser)]
struct Arguments {
    /// The clean volume, as NIfTI or .npy. Its middle 96³ voxels are used. Without one, a phantom is generated.
    volume: Option<PathBuf>,
    /// Training steps for each loss.
    #[arg(long, default_value_t = 400)]
    steps: usize,
    /// The seed of the noise, the artefacts, the weights and the batches.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The picture to write.
    #[arg(long, default_value = "denoise.svg")]
    out: PathBuf,
}

fn main() -> ExitCode {
    common::exit_code(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let clean = arguments.volume.as_deref().map_or_else(scan::phantom, scan::read)?;
    let random = RandomStream::new(arguments.seed);
    let scan = Scan::corrupt(clean, &mut random.derive(0))?;
    let patch = scan.clean.shape().to_array()?.map(|side| side.min(PATCH));
    let robust = AdaptiveLoss::volume(patch, Channels::First(1), AdaptiveOptions::new().initial_scale(scan::NOISE))?;

    let trial = Trial { scan: &scan, patch, steps: arguments.steps, random: random.derive(1) };
    let by_mse = trial.denoise(&(), |residual| residual.square()?.mean())?;
    let by_volume_loss = trial.denoise(&robust, |residual| robust.mean(residual))?;

    println!("Root-mean-square error against the clean volume, whose values span 0 to 1:");
    let mut panels = vec![Panel::slice("clean", "the truth".to_owned(), &scan.clean)?];
    for (name, volume) in [
        ("noisy input", &scan.noisy),
        ("training target", &scan.target),
        ("MSE", &by_mse),
        ("volume loss", &by_volume_loss),
    ] {
        let error: f64 = (volume - &scan.clean)?.square()?.mean()?.sqrt()?.item()?;
        println!("  {name:<16} {error:.4}");
        panels.push(Panel::slice(name, format!("error {error:.4}"), volume)?);
    }
    panels.push(Panel {
        title: "learned α by frequency",
        caption: "black 0, white 2; lowest at bottom left".to_owned(),
        values: (robust.alpha()?.slice(s![0, .., .., 0])? / 2.0)?,
    });
    picture::write(&arguments.out, &panels)?;
    println!("Wrote {}", arguments.out.display());
    Ok(())
}

/// What the two trainings have in common, which is everything but the loss.
struct Trial<'a> {
    scan: &'a Scan,
    patch: [usize; 3],
    steps: usize,
    random: RandomStream,
}

impl Trial<'_> {
    /// Trains a network to correct the noisy volume toward the target, and gives the corrected volume.
    fn denoise(&self, latents: &dyn Module, loss: impl Fn(Var) -> Result<Var>) -> Result<Tensor> {
        let mut random = self.random.clone();
        let mut conv = |inputs, outputs| Conv::new(inputs, outputs, [3; 3], ConvOptions::new().padding(1), &mut random);
        let correction = Sequential::new()
            .then(conv(1, FEATURES)?)
            .then(from_fn(relu))
            .then(conv(FEATURES, FEATURES)?)
            .then(from_fn(relu))
            .then(conv(FEATURES, 1)?);
        let mut optimizer = Adam::new(&correction, RATE).group(latents, ParamGroup::new().rate_factor(10.0));
        for step in (0..self.steps).progress_with(ProgressBar::new(self.steps as u64)) {
            let (tape, [noisy, target]) = (Tape::new(), self.scan.patches(BATCH, self.patch, &mut random)?);
            let denoised = (correction.forward(tape.input(noisy.clone()))? + noisy)?;
            optimizer.set_rate(RATE * (1.0 - step as f64 / self.steps as f64));
            optimizer.step(loss((denoised - target)?)?.backward()?)?;
        }
        let noisy = self.scan.noisy.unsqueeze(0)?.unsqueeze(0)?;
        (correction.forward(Tape::inference().input(noisy.clone()))?.detach()? + noisy)?.squeeze([0, 1])
    }
}
