//! Trains a narrow reversible U-Net to find grey and white matter, and scores it on a slab that it never saw.
//!
//! ```text
//! cargo run --release -p tapeworks-ops-reversible --example segment -- T1.nii.gz GREY.nii.gz WHITE.nii.gz
//! ```

mod picture;
mod subject;
#[path = "../common/unet.rs"]
mod unet;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use autograd::{Context, Layer, Module, Result, Tape, Tensor};
use clap::Parser;
use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};
use ops_nn::{Adam, Dice, Optimizer, bce_with_logits};
use subject::{CLASSES, PATCH, Subject};
use tensor_core::files::nifti::{self, Volume};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream, s};
use unet::{Design, UNet};

const BATCH: usize = 2;
const RATE: f64 = 5e-3;

/// Trains a reversible U-Net to label grey and white matter. Without files it uses a generated phantom.
#[derive(Parser)]
struct Arguments {
    /// A T1-weighted NIfTI volume, and its maps of grey and of white matter.
    #[arg(num_args = 3, action = clap::ArgAction::Set, value_names = ["T1", "GREY", "WHITE"])]
    files: Option<Vec<PathBuf>>,
    /// The number of training steps.
    #[arg(long, default_value_t = 200)]
    steps: usize,
    /// The folder for `labels.nii.gz` and `slice.png`.
    #[arg(long, default_value = ".")]
    output: PathBuf,
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(Arguments { files, steps, output }: Arguments) -> Result<()> {
    let (start, mut random) = (Instant::now(), RandomStream::new(0));
    let subject = match files.as_deref() {
        Some([scan, grey, white]) => Subject::read(scan, grey, white)?,
        _ => Subject::phantom(&mut random)?,
    };
    std::fs::create_dir_all(&output).context(output.display())?;
    let design = Design { inputs: 1, classes: CLASSES, widths: [16, 32, 64, 96, 128], blocks: 1, is_plain: false };
    let model = UNet::new(&design, &mut random)?;
    let slab = subject.held_out();
    println!("{} params; slices {slab:?} of {} are held out", model.param_count(), subject.scan.shape());

    train(&model, &subject, steps, &mut random)?;
    let labels = predict(&model, &subject.scan)?;
    let [found, truth] = [&labels, &subject.labels].map(|labels| labels.narrow(2, slab.clone())?.to_vec::<u8>());
    let (found, truth) = (found?, truth?);
    let [grey, white] = [1, 2].map(|class| dice(&found, &truth, class));
    println!("Dice on the held-out slices: grey matter {grey:.3}, white matter {white:.3}");

    let (volume, slice) = (output.join("labels.nii.gz"), output.join("slice.png"));
    picture::write(&slice, &subject, &labels, slab.start.midpoint(slab.end))?;
    nifti::write(&volume, &Volume::new(labels, subject.geometry))?;
    let peak = Account::process(Device::CPU).usage().peak / MIB;
    println!(
        "wrote {} and {} after {:.0?}, with a peak of {peak} MiB",
        volume.display(),
        slice.display(),
        start.elapsed()
    );
    Ok(())
}

fn train(model: &UNet, subject: &Subject, steps: usize, random: &mut RandomStream) -> Result<()> {
    let mut optimizer = Adam::new(model, RATE).weight_decay(1e-5);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(steps as u64).with_style(style);
    for step in (0..steps).progress_with(bar.clone()) {
        let ((patches, targets), tape) = (subject.batch(BATCH, random)?, Tape::new());
        let logits = model.forward(tape.input(patches))?;
        let overlap = Dice::new().forward(logits.clone().sigmoid()?, &targets)?;
        let loss = (overlap + bce_with_logits(logits, targets)?)?;
        // A short rise, then a straight line down to zero.
        optimizer.set_rate(RATE * ((step + 1) as f64 / 10.0).min(1.0 - step as f64 / steps as f64));
        optimizer.step(loss.backward()?.clip_norm(1.0)?)?;
        bar.set_message(format!("loss {:.3}", loss.item::<f64>()?));
    }
    Ok(())
}

/// The likeliest class of each voxel. Group norm has learnt the statistics of patches, so it gets patches here too.
fn predict(model: &UNet, scan: &Tensor) -> Result<Tensor> {
    let starts = |side: usize| (0..side).step_by(PATCH).map(move |start| start.min(side - PATCH));
    let [width, height, depth] = scan.shape().to_array()?;
    let corners = starts(width).flat_map(|x| starts(height).flat_map(move |y| starts(depth).map(move |z| [x, y, z])));
    let mut labels = Tensor::zeros(scan.shape(), DType::U8)?;
    for [x, y, z] in corners.collect::<Vec<_>>().into_iter().progress() {
        let (tape, place) = (Tape::inference(), s![x..x + PATCH, y..y + PATCH, z..z + PATCH]);
        let logits = model.forward(tape.input(scan.slice(place)?.reshape([1, 1, PATCH, PATCH, PATCH])?))?;
        labels.slice_assign(place, logits.value().select(0, 0)?.argmax(0)?.to_dtype(DType::U8)?)?;
    }
    Ok(labels)
}

/// Twice the voxels that both give to `class`, over the sum of those that each does.
fn dice(found: &[u8], truth: &[u8], class: u8) -> f64 {
    let both = found.iter().zip(truth).filter(|&(&found, &truth)| found == class && truth == class).count();
    2.0 * both as f64 / found.iter().chain(truth).filter(|&&label| label == class).count() as f64
}
