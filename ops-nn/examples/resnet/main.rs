//! Loads a ResNet-18 that was trained in PyTorch, and compares its activations, logits and gradients with timm's.
//!
//! ```text
//! hf download timm/resnet18.a1_in1k model.safetensors --local-dir resnet18
//! cargo run --release -p tapeworks-ops-nn --example resnet -- resnet18/model.safetensors --export tuned
//! python ops-nn/examples/resnet/check_in_pytorch.py tuned
//! ```

mod model;
mod reference;

use std::path::{Path, PathBuf};

use autograd::{Context, Module, Result, Tape, Tensor};
use clap::Parser;
use ops_nn::{Optimizer, Sgd, Weights, cross_entropy};
use tensor_core::files::safetensors::{self, Contents};
use tensor_core::{DType, RandomStream, ensure};

use model::ResNet18;
use reference::Reference;

/// Compares a pretrained ResNet-18 with what timm computes.
#[derive(Parser)]
struct Arguments {
    /// The model.safetensors of timm/resnet18.a1_in1k.
    weights: PathBuf,
    /// Then train for one step, and write the model and a sample of its output to this folder.
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
}

fn main() -> Result<()> {
    let (arguments, random) = (Arguments::parse(), &mut RandomStream::new(0));
    let model = ResNet18::new(1000, random)?;
    Weights::read(&arguments.weights)?.load_into(&model)?;
    compare(&model, &Reference::read()?)?;
    arguments.export.map_or(Ok(()), |folder| export(&model, &folder, random))
}

fn compare(model: &ResNet18, reference: &Reference) -> Result<()> {
    let (tolerance, mut misses) = (&reference.tolerance, 0);
    println!("{:<44}{:>9}{:>9}", "", "error", "allowed");
    let mut report = |name: &str, errors: &[f64], allowed: f64| {
        let error = errors.iter().map(|error| error.abs()).max_by(f64::total_cmp).unwrap_or_default();
        let matches = error <= allowed;
        println!("{name:<44}{error:>9.1e}{allowed:>9.0e}  {}", if matches { "ok" } else { "MISMATCH" });
        misses += usize::from(!matches);
    };

    let tape = Tape::new().training(false);
    let image = tape.watch(Reference::image()?);
    let logits = model.forward(image.clone(), |name, x| {
        report(name, &reference.activations[name].errors(x.value())?, tolerance.activations);
        Ok(())
    })?;
    let differences = (logits.detach()? - Tensor::from_slice(&reference.logits, [1, 1000])?)?;
    report("logits", &differences.to_dtype(DType::F64)?.to_vec()?, tolerance.logits);

    let gradients = logits.select(1, reference.gradient_of_logit)?.sum()?.backward()?;
    let params = model.named_params();
    for (name, checksums) in &reference.gradients {
        let gradient = match params.iter().find(|(own, _)| own == name) {
            Some((_, param)) => gradients.of(param)?,
            None => gradients.of(&image)?,
        };
        report(&format!("gradient of {name}"), &checksums.errors(&gradient)?, tolerance.gradients);
    }
    ensure!(misses == 0, Check, "{misses} results differ from those of timm/resnet18.a1_in1k");
    Ok(())
}

/// A step of training changes every param and buffer, so that the file holds nothing that came from PyTorch as it was.
fn export(model: &ResNet18, folder: &Path, random: &mut RandomStream) -> Result<()> {
    let (images, classes) = (random.normal([4, 3, 224, 224], DType::F32)?, random.integers([4], 0..1000)?);
    let tape = Tape::new();
    let logits = model.forward(tape.input(images.clone()), |_, _| Ok(()))?;
    Sgd::new(model, 1e-3).step(cross_entropy(logits, classes)?.backward()?)?;

    let logits = model.forward(Tape::inference().input(images.clone()), |_, _| Ok(()))?.detach()?;
    let mut sample = Contents::default();
    sample.tensors.extend([("images".to_owned(), images), ("logits".to_owned(), logits)]);
    std::fs::create_dir_all(folder).context(folder.display())?;
    Weights::of(model).save(folder.join("model.safetensors"))?;
    safetensors::write(folder.join("sample.safetensors"), &sample)?;
    println!("wrote model.safetensors and sample.safetensors to {}", folder.display());
    Ok(())
}
