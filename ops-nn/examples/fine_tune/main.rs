//! Fine-tunes DINOv2-small on Fashion-MNIST with LoRA, on frozen weights in bf16. It first checks the model against `transformers`.
//!
//! ```text
//! hf download facebook/dinov2-small model.safetensors --local-dir dinov2
//! cargo run --release -p tapeworks-ops-nn --example fine_tune -- dinov2/model.safetensors
//! ```

#[path = "../common/fashion.rs"]
mod fashion;
mod model;

use std::path::{Path, PathBuf};
use std::time::Instant;

use autograd::{Error, ErrorKind, Layer, Module, Result, Tape, Tensor, Var};
use clap::Parser;
use indicatif::ProgressIterator;
use ops_nn::data::{Batches, TensorDataset};
use ops_nn::{AdamW, Init, Interpolation, Linear, Optimizer, Upsample, Weights, accuracy, cross_entropy, schedule};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream, ensure};

use model::{Dinov2, FEATURES, is_adapter};

const BATCH: usize = 16;
const SIDE: usize = 112;
const TEST_IMAGES: usize = 1000;

/// Fine-tunes DINOv2-small on Fashion-MNIST with LoRA.
#[derive(Parser)]
struct Arguments {
    /// The model.safetensors of facebook/dinov2-small.
    weights: PathBuf,
    /// The folder of Fashion-MNIST's four gzipped IDX files. Debian's package dataset-fashion-mnist fills the default.
    #[arg(long, default_value = fashion::FOLDER)]
    data: PathBuf,
    /// The number of steps, of 16 images each.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    steps: u16,
    /// Saves the adapters and the head here.
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Module)]
struct Classifier {
    dinov2: Dinov2,
    classifier: Linear,
}

impl Layer for Classifier {
    /// It takes grey bytes, and gives the backbone colours of about unit variance.
    fn forward<'t>(&self, images: Var<'t>) -> Result<Var<'t>> {
        let grey = ((images.to_dtype(DType::F32)? - 115.0)? / 58.0)?.unsqueeze(1)?;
        let grey = Upsample::to(SIDE, Interpolation::Linear).forward(grey)?;
        let shape = grey.shape().replace_axis(1, &[3]);
        self.classifier.forward(self.dinov2.forward(grey.expand(shape)?)?)
    }
}

fn main() -> Result<()> {
    let Arguments { weights, data, steps, output } = Arguments::parse();
    compare(&load(&weights, DType::F32)?)?;

    let steps = usize::from(steps);
    let training = batches(&data, "train", BATCH * steps)?.shuffled(0);
    let test = batches(&data, "t10k", TEST_IMAGES)?;
    let (account, start) = (Account::process(Device::CPU), Instant::now());
    account.reset_peak();
    let classifier = Linear::new(FEATURES, 10, &mut RandomStream::new(0))?;
    let model = Classifier { dinov2: load(&weights, DType::BF16)?, classifier };
    let (mut optimizer, rate) = (AdamW::new(&model, 0.0), schedule::cosine(1e-3, 0.0, steps)?);
    for (step, batch) in training.steps(0..steps).enumerate().progress_count(steps as u64) {
        let ([images, labels], tape) = (batch?, Tape::seeded(0, step).mixed_precision(true));
        let loss = cross_entropy(model.forward(tape.input(images))?, labels)?;
        optimizer.set_rate(rate(step));
        optimizer.step(loss.backward()?.clip_norm(1.0)?)?;
    }
    println!("loading and {steps} steps took {:.0?} and {} MiB", start.elapsed(), account.usage().peak / MIB);
    println!("accuracy on {TEST_IMAGES} test images: {:.1}%", 100.0 * evaluate(&model, &test)?);

    let is_trained = |name: &str| is_adapter(name) || name.starts_with("classifier.");
    let trained = Weights::of(&model).rename(|name| is_trained(name).then(|| name.to_owned()))?;
    output.map_or(Ok(()), |path| trained.save(path))
}

/// The pretrained weights go straight from the file into params of this dtype.
fn load(path: &Path, dtype: DType) -> Result<Dinov2> {
    let model = Init::deferred(Dinov2::new)?;
    model.set_frozen_dtype(dtype)?;
    let mut mismatch = Weights::open(path)?.load_partly_into(&model)?;
    mismatch.missing.retain(|name| !is_adapter(name));
    ensure!(mismatch.is_empty(), Format, "{}: {mismatch}", path.display());
    Ok(model)
}

/// `reference.py` has written what `transformers` gives for this image.
fn compare(model: &Dinov2) -> Result<()> {
    const TOLERANCE: f64 = 1e-3;
    let image = Tensor::from_fn([1, 3, 224, 182], |index| (index * index % 509) as f32 / 128.0 - 2.0)?;
    let expected: Vec<f32> =
        serde_json::from_str(include_str!("features.json")).map_err(|error| Error::new(ErrorKind::Format, error))?;
    let features = model.forward(Tape::inference().input(image))?.detach()?;
    let error: f64 = (features - Tensor::from_vec(expected, [1, FEATURES])?)?.abs()?.max()?.item()?;
    println!("the features differ from those of transformers by {error:.1e} at most");
    ensure!(
        error <= TOLERANCE,
        Check,
        "that is more than {TOLERANCE}; are these the weights of facebook/dinov2-small?"
    );
    Ok(())
}

/// The first `count` samples of a split.
fn batches(folder: &Path, split: &str, count: usize) -> Result<Batches<2>> {
    let [images, labels] = fashion::read(folder, split)?;
    let first = |all: Tensor| all.narrow(0, ..count.min(all.length(0)?))?.copy();
    Batches::new(TensorDataset::new([first(images)?, first(labels)?])?, BATCH)
}

fn evaluate(model: &Classifier, batches: &Batches<2>) -> Result<f64> {
    let (tape, mut hits, mut count) = (Tape::inference().mixed_precision(true), 0.0, 0.0);
    for batch in batches.epoch(0) {
        let [images, labels] = batch?;
        hits += accuracy(model.forward(tape.input(images))?.value(), &labels)? * labels.len() as f64;
        count += labels.len() as f64;
    }
    Ok(hits / count)
}
