//! Trains a classifier on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017).
//!
//! With `--checkpoint`, a run that is stopped goes on from its last epoch, and ends bit for bit like an unbroken one.

#[path = "../common/fashion.rs"]
mod fashion;

use std::path::PathBuf;

use autograd::{Layer, Module, Result, Tape, Tensor};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use ops_nn::data::{Batches, TensorDataset};
use ops_nn::{Activation, AdamW, Checkpoint, Dropout, Linear, MetricLog, Optimizer, Sequential};
use ops_nn::{accuracy, cross_entropy, schedule};
use tensor_core::memory::Account;
use tensor_core::{Context, DType, Device, RandomStream, ensure};

/// Trains a classifier on Fashion-MNIST.
#[derive(Parser)]
struct Options {
    /// The folder of the four gzipped IDX files. Debian's package dataset-fashion-mnist fills the default.
    #[arg(default_value = fashion::FOLDER)]
    folder: PathBuf,
    /// Passes over the training set.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    epochs: u16,
    /// Decides the first weights, the order of the samples and the dropout.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Trains and tests in mixed precision.
    #[arg(long)]
    bf16: bool,
    /// Saves here after each epoch, and resumes from here if the file exists.
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// Logs each epoch to this .csv or .jsonl file.
    #[arg(long)]
    log: Option<PathBuf>,
}

fn main() -> Result<()> {
    let Options { folder, epochs, seed, bf16, checkpoint, log } = Options::parse();
    let dataset = |split| TensorDataset::new(fashion::read(&folder, split)?).context(folder.display());
    let training = Batches::new(dataset("train")?, 128)?.shuffled(seed);
    let test = Batches::new(dataset("t10k")?, 1000)?;
    let model = network(&mut RandomStream::new(seed))?;
    let (per_epoch, steps) = (training.per_epoch(), usize::from(epochs) * training.per_epoch());
    let (mut optimizer, rate) = (AdamW::new(&model, 0.0), schedule::cosine(2e-3, 0.0, steps)?);

    let mut first = 0;
    if let Some(path) = checkpoint.as_ref().filter(|path| path.exists()) {
        let saved = Checkpoint::read(path)?;
        let (old_seed, old_epochs): (u64, u16) = saved.value("options")?;
        ensure!(
            (old_seed, old_epochs) == (seed, epochs),
            Argument,
            "{} is of a run with --seed {old_seed} --epochs {old_epochs}",
            path.display()
        );
        first = saved.value("step")?;
        saved.restore(&model, &mut [&mut optimizer])?;
    }
    let mut log = log.map(|path| MetricLog::open(path, ["loss", "accuracy"], first)).transpose()?;

    println!("{} params, from step {first} of {steps}", model.param_count());
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {eta} left");
    let bar = ProgressBar::new(steps as u64).with_position(first as u64).with_style(style.expect("it is valid"));
    let mut total = 0.0;
    for (step, batch) in (first..).zip(training.steps(first..steps)) {
        let ([images, labels], tape) = (batch?, Tape::seeded(seed, step).mixed_precision(bf16));
        let loss = cross_entropy(model.forward(tape.input(features(&images)?))?, labels)?;
        total += loss.item::<f64>()?;
        optimizer.set_rate(rate(step));
        optimizer.step(loss.backward()?)?;
        bar.inc(1);

        let done = step + 1;
        if done.is_multiple_of(per_epoch) {
            let (epoch, loss) = (done / per_epoch, std::mem::take(&mut total) / per_epoch as f64);
            let (score, live) = (evaluate(&model, &test, bf16)?, Account::process(Device::CPU).usage().live);
            bar.suspend(|| println!("epoch {epoch}: loss {loss:.4}, test accuracy {score:.4}, {live} live bytes"));
            if let Some(log) = &mut log {
                log.record(step, [loss, score])?;
            }
            if let Some(path) = &checkpoint {
                let state = Checkpoint::of(&model).with_optimizer(&optimizer)?;
                state.with_value("step", &done)?.with_value("options", &(seed, epochs))?.save(path)?;
            }
        }
    }
    bar.finish_and_clear();
    println!("test accuracy: {:.2}%", 100.0 * evaluate(&model, &test, bf16)?);
    Ok(())
}

fn network(random: &mut RandomStream) -> Result<Sequential> {
    Ok(Sequential::new()
        .then(Linear::new(28 * 28, 512, random)?)
        .then(Activation::Gelu)
        .then(Dropout::new(0.1)?)
        .then(Linear::new(512, 256, random)?)
        .then(Activation::Gelu)
        .then(Linear::new(256, 10, random)?))
}

/// Rows of pixels, with about zero mean and unit variance.
fn features(images: &Tensor) -> Result<Tensor> {
    (images.flatten(1, -1)?.to_dtype(DType::F32)? - 73.0)? / 90.0
}

fn evaluate(model: &Sequential, batches: &Batches<2>, bf16: bool) -> Result<f64> {
    let (tape, mut hits, mut count) = (Tape::inference().mixed_precision(bf16), 0.0, 0.0);
    for batch in batches.epoch(0) {
        let [images, labels] = batch?;
        hits += accuracy(model.forward(tape.input(features(&images)?))?.value(), &labels)? * labels.len() as f64;
        count += labels.len() as f64;
    }
    Ok(hits / count)
}
