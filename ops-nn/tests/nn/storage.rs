use std::fs;

use autograd::{Gradients, Module, Param, Result, Tensor};
use ops_nn::{Adam, Checkpoint, Linear, Mismatch, Optimizer, Resumable, Sgd, Weights};
use tensor_core::files::safetensors;
use tensor_core::{DType, RandomStream};

use crate::support::{assert_fails, contents, numbers};

/// What [`sample`] gave when the format was at version 1. Every later release must read it.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/checkpoint-v1.safetensors");

fn layer(inputs: usize, seed: u64) -> Linear {
    Linear::new(inputs, 2, &mut RandomStream::new(seed)).unwrap()
}

fn sample() -> Result<Checkpoint> {
    let model = layer(1, 0);
    model.set_from_flat(&Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [4])?)?;
    let (mut optimizer, mut gradients) = (Adam::new(&model, 0.5).betas(0.5, 0.75), Gradients::new());
    gradients.insert(&model.weight, Tensor::full([2, 1], 2.0, DType::F32)?)?;
    optimizer.step(gradients)?;
    let checkpoint = Checkpoint::of(&model).with_optimizer(&optimizer)?;
    checkpoint.with_value("step", &1)?.with_value("random", &RandomStream::new(u64::MAX))
}

#[test]
fn version_1_is_read_and_written() -> Result<()> {
    let (checkpoint, model) = (Checkpoint::read(VERSION_1)?, layer(1, 1));
    let mut optimizer = Adam::new(&model, 1.0);
    assert_eq!((checkpoint.value("step")?, checkpoint.value("random")?), (1, RandomStream::new(u64::MAX)));
    checkpoint.restore(&model, &mut [&mut optimizer])?;
    assert_eq!(contents(&model), [[0.5, 1.5], [3.0, 4.0]]);
    assert_eq!((optimizer.rate(), numbers(&optimizer.state()?["adam.weight.mean_square"])), (0.5, vec![1.0; 2]));
    assert!(Weights::read(VERSION_1)?.tensors().keys().eq(["bias", "weight"]));

    let folder = tempfile::tempdir()?;
    sample()?.save(folder.path().join("now"))?;
    assert_eq!(fs::read(folder.path().join("now"))?, fs::read(VERSION_1)?);
    Ok(())
}

#[test]
fn unknown_metadata_is_skipped() -> Result<()> {
    let (folder, mut changed) = (tempfile::tempdir()?, safetensors::read(VERSION_1)?);
    changed.metadata.insert("note".to_owned(), "from a later release".to_owned());
    safetensors::write(folder.path().join("run"), &changed)?;
    let checkpoint = Checkpoint::read(folder.path().join("run"))?;
    assert!(checkpoint.has_value("step") && !checkpoint.has_value("note"));
    Ok(())
}

#[test]
fn damaged_and_foreign_files_are_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, whole) = (folder.path().join("run.safetensors"), fs::read(VERSION_1)?);
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length])?;
        assert_fails(Checkpoint::read(&path), &["run.safetensors"]);
    }
    Weights::of(layer(1, 0)).save(&path)?;
    assert_fails(Checkpoint::read(&path), &["run.safetensors", "not a Tapeworks checkpoint"]);
    for (key, value, complaint) in [("tapeworks.checkpoint", "2", "version 2"), ("optimizers", "0", "optimizer.0")] {
        let mut changed = safetensors::read(VERSION_1)?;
        changed.metadata.insert(key.to_owned(), value.to_owned());
        safetensors::write(&path, &changed)?;
        assert_fails(Checkpoint::read(&path), &["run.safetensors", complaint]);
    }
    for name in ["optimizer.00.adam.rate", "two\nlines"] {
        let mut changed = safetensors::read(VERSION_1)?;
        changed.tensors.insert(name.to_owned(), Tensor::scalar(1.0)?);
        safetensors::write(&path, &changed)?;
        assert_fails(Checkpoint::read(&path), &["run.safetensors", &format!("{name:?} belongs neither")]);
    }
    assert_fails(Checkpoint::read(VERSION_1)?.value::<usize>("epoch"), &["checkpoint-v1", "epoch", "step"]);
    assert_fails(sample()?.with_value("best", &f64::INFINITY), &["best"]);
    Ok(())
}

#[test]
fn a_failed_restore_changes_nothing() -> Result<()> {
    let (model, wider) = (layer(1, 1), layer(3, 1));
    let (before, mut adam, mut sgd) = (contents(&model), Adam::new(&model, 1.0), Sgd::new(&model, 1.0));
    let two = sample()?.with_optimizer(&adam)?;
    assert_fails(two.restore(&model, &mut [&mut adam, &mut sgd]), &["sgd", "adam"]);
    assert_fails(sample()?.restore(&wider, &mut [&mut adam]), &["misshapen: weight"]);
    assert_fails(sample()?.restore(&model, &mut [&mut Adam::new(&wider, 1.0)]), &["weight.mean", "[2, 3]"]);
    assert_fails(sample()?.restore(&model, &mut []), &["1 optimisers", "0"]);
    assert_eq!((contents(&model), adam.rate(), adam.state()?.len()), (before, 1.0, 1));
    Ok(())
}

#[test]
fn loading_is_strict_unless_asked() -> Result<()> {
    let (source, model) = ((layer(3, 0), layer(1, 0).without_bias(), layer(1, 0)), (layer(2, 1), layer(1, 1)));
    let (weights, before) = (Weights::of(&source), contents(&model));
    let error = weights.load_into(&model).unwrap_err();
    let lists = "missing: 1.bias; unexpected: 2.bias, 2.weight; misshapen: 0.weight (f32 [2, 3] for f32 [2, 2])";
    assert!(error.to_string().ends_with(lists), "{error}");
    assert_eq!(contents(&model), before);

    assert_eq!(Some(&weights.load_partly_into(&model)?), error.downcast_ref::<Mismatch>());
    let (after, source) = (contents(&model), contents(&source));
    assert_eq!([&after[0], &after[1], &after[2], &after[3]], [&before[0], &source[1], &source[2], &before[3]]);

    model.1.set_dtype(DType::F64)?;
    weights.clone().rename(|name| name.strip_prefix("2.").map(str::to_owned))?.load_into(&model.1)?;
    assert_eq!((&contents(&model.1)[..], model.1.weight.value().dtype()), (&source[3..], DType::F64));
    assert_fails(weights.rename(|_| Some("same".to_owned())), &["same"]);
    Ok(())
}

#[test]
fn a_tied_param_needs_one_value() -> Result<()> {
    let [tied, first, second] = [0.0, 1.0, 2.0].map(|value: f32| Param::new(Tensor::scalar(value).unwrap()));
    assert_fails(Weights::of((&first, &second)).load_into((&tied, &tied)), &["tied"]);
    Weights::of((&first, &first)).load_into((&tied, &tied))?;
    Weights::of([&second]).load_into((&tied, &tied))?;
    assert_eq!(contents(&tied), [[2.0]]);
    Ok(())
}

#[test]
fn two_params_cannot_share_a_name() -> Result<()> {
    struct Twins([Param; 2]);

    impl Module for Twins {
        fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
            self.0.iter().for_each(|param| visitor("twin", param));
        }
    }

    let twins = Twins([1.0, 2.0].map(|value: f32| Param::new(Tensor::scalar(value).unwrap())));
    let weights = Weights::from_iter([("twin".to_owned(), Tensor::scalar(3.0f32)?)]);
    assert_fails(weights.load_into(&twins), &["two params named `twin`"]);
    weights.load_into(Twins([twins.0[0].clone(), twins.0[0].clone()]))?;
    assert_eq!(contents(&twins), [[3.0], [2.0]]);
    Ok(())
}
