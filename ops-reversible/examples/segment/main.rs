//! From a scanner's files to labels in the scan's own space, within a memory budget: trains a narrow reversible U-Net to find grey
//! and white matter, and scores it on a slab that it never saw.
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

use autograd::{Budget, Context, Layer, Module, Result, Tape, Tensor, Var};
use clap::Parser;
use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};
use ops_nn::data::{Batches, Dataset, TensorDataset};
use ops_nn::{Adam, Optimizer};
use ops_volume::{Augmentation, DiceCrossEntropy, Labels, Scan, SlidingWindow, Subject, score};
use tensor_core::memory::{Account, MIB};
use tensor_core::{Device, RandomStream};
use unet::{Design, UNet};

/// The rest, grey matter and white matter.
const CLASSES: usize = 3;
const PATCH: [usize; 3] = [32; 3];
const BATCH: usize = 2;
const RATE: f64 = 5e-3;

/// Trains a reversible U-Net to label grey and white matter. Without files it uses a generated phantom.
#[derive(Parser)]
struct Arguments {
    /// A T1-weighted NIfTI volume, and its maps of grey and of white matter. Each may have its own orientation and spacing.
    #[arg(num_args = 3, action = clap::ArgAction::Set, value_names = ["T1", "GREY", "WHITE"])]
    files: Option<Vec<PathBuf>>,
    /// The number of training steps.
    #[arg(long, default_value_t = 200)]
    steps: usize,
    /// The size of the network's voxels, in millimetres.
    #[arg(long, value_name = "MM", default_value_t = 1.0)]
    spacing: f64,
    /// The memory for the volumes, the network and its steps, in MiB.
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    budget: usize,
    /// Trains and predicts in mixed precision.
    #[arg(long)]
    bf16: bool,
    /// The folder for `labels.nii.gz` and `slice.png`.
    #[arg(long, default_value = ".")]
    output: PathBuf,
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(Arguments { files, steps, spacing, budget, bf16, output }: Arguments) -> Result<()> {
    let _budget = Budget::new(budget.saturating_mul(MIB))?;
    let (start, mut random) = (Instant::now(), RandomStream::new(0));
    let subject = match files.as_deref() {
        Some([scan, grey, white]) => subject::read(scan, [grey, white], spacing)?,
        _ => subject::phantom(spacing, &mut random)?,
    };
    std::fs::create_dir_all(&output).context(output.display())?;
    let design = Design { inputs: 1, classes: CLASSES, widths: [16, 32, 64, 96, 128], blocks: 1, is_plain: false };
    let model = UNet::new(&design, &mut random)?;
    println!("{} params; the network sees {}", model.param_count(), subject.scan().grid());

    // No training patch touches the middle sixth of the slices.
    let grid = subject.scan().grid();
    let [width, height, depth] = grid.sides().map(|side| side as isize);
    let slab = |from: isize, to: isize| grid.window([0..width, 0..height, from * depth / 12..to * depth / 12]);
    let part = |grid| Subject::new(subject.scan().onto(&grid)?, subject.labels().onto(&grid)?);
    train(&model, [part(slab(0, 5)?)?, part(slab(7, 12)?)?], steps, bf16)?;

    let (labels, held_out) = (predict(&model, subject.scan(), bf16)?, slab(5, 7)?);
    for (class, name) in [(1, "grey"), (2, "white")] {
        let score = score(&labels.onto(&held_out)?, &subject.labels().onto(&held_out)?, class)?;
        println!("{name} matter in the held-out slices: Dice {:.3}, HD95 {:.1} mm", score.dice(), score.hausdorff_95());
    }

    let (volume, slice) = (output.join("labels.nii.gz"), output.join("slice.png"));
    picture::write(&slice, &subject, &labels, grid.sides()[2] / 2)?;
    labels.restore_grid()?.write(&volume)?;
    let peak = Account::process(Device::CPU).usage().peak / MIB;
    println!(
        "wrote {} and {} after {:.0?}, with a peak of {peak} MiB",
        volume.display(),
        slice.display(),
        start.elapsed()
    );
    Ok(())
}

fn train(model: &UNet, subjects: [Subject; 2], steps: usize, bf16: bool) -> Result<()> {
    let augmentation =
        Augmentation::new(PATCH).by_class([1.0, 3.0, 3.0]).flips([true; 3]).rotation([0.2; 3]).probability(0.2);
    let patches = TensorDataset::new([Tensor::from_slice(&[0u8, 1], [2])?])?.map(move |[index], random| {
        let (patch, labels) = augmentation.draw(&subjects[usize::from(index.item::<u8>()?)], random)?;
        Ok([patch.into_data(), labels.into_data()])
    });
    let mut optimizer = Adam::new(model, RATE).weight_decay(1e-5);
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta} {msg}").expect("the template is valid");
    let bar = ProgressBar::new(steps as u64).with_style(style);
    for (step, batch) in Batches::new(patches, BATCH)?.steps(0..steps).enumerate().progress_with(bar.clone()) {
        let ([patches, labels], tape) = (batch?, Tape::new().mixed_precision(bf16));
        let loss = DiceCrossEntropy::new().over_batch().forward(logits(model, &tape, patches)?, labels)?;
        // A short rise, then a straight line down to zero.
        optimizer.set_rate(RATE * ((step + 1) as f64 / 10.0).min(1.0 - step as f64 / steps as f64));
        optimizer.step(loss.backward()?.clip_norm(1.0)?)?;
        bar.set_message(format!("loss {:.3}", loss.item::<f64>()?));
    }
    Ok(())
}

/// Group norm has learnt the statistics of patches, so the windows have their size.
fn predict(model: &UNet, scan: &Scan, bf16: bool) -> Result<Labels> {
    let bar = ProgressBar::no_length();
    let windows = SlidingWindow::new(PATCH).progress(move |done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    windows.labels(scan, |window| logits(model, &Tape::inference().mixed_precision(bf16), window)?.detach())
}

/// The first convolution has no bias, so the tissues' intensities are moved to around 0.
fn logits<'t>(model: &UNet, tape: &'t Tape, patches: Tensor) -> Result<Var<'t>> {
    model.forward(tape.input(((patches - 0.75)? * 4.0)?))
}
