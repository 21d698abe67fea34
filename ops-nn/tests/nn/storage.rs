use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use autograd::{Gradients, Layer, Module, Param, Result, Tape, Tensor};
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions};
use ops_nn::{Adam, Checkpoint, Lbfgs, Linear, Mismatch, Optimizer, ParamGroup, Resumable, Sgd, Weights};
use tensor_core::files::safetensors;
use tensor_core::{DType, RandomStream};

use crate::support::{assert_fails, contents, normal, numbers};

/// What [`sample`] gave when the format was at version 1. Every later release must read it.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/checkpoint-v1.safetensors");
/// What [`wider_sample`] gives.
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/checkpoint-v2.safetensors");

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

/// The optimiser of [`wider_sample`].
fn with_scale(model: &Linear, scale: &Param) -> Sgd {
    Sgd::new(model, 0.5)
        .momentum(0.5)
        .group(BTreeMap::from([("scale".to_owned(), scale)]), ParamGroup::new().rate_factor(2.0))
}

/// It has a group, and a param outside the model.
fn wider_sample() -> Result<Checkpoint> {
    let (model, scale) = (layer(1, 0), Param::new(Tensor::scalar(8.0f64)?));
    model.set_from_flat(&Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [4])?)?;
    let mut optimizer = with_scale(&model, &scale);
    optimizer.step(ones_for(&(&model, &scale))?)?;
    Checkpoint::of(&model).with_optimizer(&optimizer)?.with_value("step", &1)
}

fn ones_for(module: &dyn Module) -> Result<Gradients> {
    let mut gradients = Gradients::new();
    module.params().iter().try_for_each(|param| gradients.insert(param, param.value().full_like(1.0)?))?;
    Ok(gradients)
}

#[test]
fn version_1_is_read() -> Result<()> {
    let (checkpoint, model) = (Checkpoint::read(VERSION_1)?, layer(1, 1));
    let mut optimizer = Adam::new(&model, 1.0);
    assert_eq!((checkpoint.value("step")?, checkpoint.value("random")?), (1, RandomStream::new(u64::MAX)));
    checkpoint.restore(&model, &mut [&mut optimizer])?;
    assert_eq!(contents(&model), [[0.5, 1.5], [3.0, 4.0]]);
    assert_eq!((optimizer.rate(), numbers(&optimizer.state()?["adam.weight.mean_square"])), (0.5, vec![1.0; 2]));
    assert!(Weights::read(VERSION_1)?.tensors().keys().eq(["bias", "weight"]));
    Ok(())
}

#[test]
fn version_2_is_read_and_written() -> Result<()> {
    let folder = tempfile::tempdir()?;
    wider_sample()?.save(folder.path().join("now"))?;
    assert_eq!(fs::read(folder.path().join("now"))?, fs::read(VERSION_2)?);

    let (checkpoint, model, scale) = (Checkpoint::read(VERSION_2)?, layer(1, 1), Param::new(Tensor::scalar(0.0f64)?));
    let mut optimizer = with_scale(&model, &scale);
    assert_eq!(checkpoint.value::<usize>("step")?, 1);
    assert_fails(
        checkpoint.clone().restore(&model, &mut [&mut with_scale(&model, &scale).momentum(0.9)]),
        &["v2", "momentum"],
    );
    checkpoint.restore(&model, &mut [&mut optimizer])?;
    assert_eq!(contents(&(&model, &scale)).concat(), [0.5, 1.5, 2.5, 3.5, 7.0]);
    assert_eq!(numbers(&optimizer.state()?["sgd.scale.velocity"]), [1.0]);
    Ok(())
}

#[test]
fn what_an_optimiser_trains_outside_the_model_comes_back() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |stops: &[usize], name: &str| {
        let (path, mut first, mut last) = (folder.path().join(name), 0, Vec::new());
        for &stop in stops {
            let (model, robust) = (layer(2, 0), AdaptiveLoss::new([2], AdaptiveOptions::new())?);
            let (counter, idle) = (Param::buffer(Tensor::scalar(0i64)?), layer(1, 0));
            let mut optimizer = Adam::new((&model, &robust, &counter, &idle), 0.01);
            if first > 0 {
                Checkpoint::read(&path)?.restore(&model, &mut [&mut optimizer])?;
            }
            for step in first..stop {
                let (tape, x) = (Tape::new(), normal(&[4, 2], step as u64).to_dtype(DType::F32)?);
                optimizer.step(robust.mean(model.forward(tape.input(x))?)?.backward()?)?;
                counter.set((counter.value() + 1)?)?;
            }
            Checkpoint::of(&model).with_optimizer(&optimizer)?.save(&path)?;
            Weights::read(&path)?.load_into(&model)?;
            (first, last) = (stop, contents(&(&model, &robust, &counter)));
        }
        Ok::<_, ops_nn::Error>(last)
    };
    assert_eq!(run(&[2, 3, 6], "broken")?, run(&[6], "unbroken")?);
    // The idle layer is as the program builds it, so it takes no room.
    assert!(
        !safetensors::read(folder.path().join("broken"))?.tensors.keys().any(|name| name.starts_with("trained.0.3"))
    );

    let [point, twin] = [1.0, 5.0].map(|value: f64| Param::new(Tensor::scalar(value).unwrap()));
    let mut lbfgs = Lbfgs::new(&point);
    lbfgs.step(|tape| (tape.param(&point)? - 3.0)?.square())?;
    Checkpoint::of(()).with_optimizer(&lbfgs)?.restore((), &mut [&mut Lbfgs::new(&twin)])?;
    assert_eq!(contents(&twin), contents(&point));
    Ok(())
}

#[test]
fn a_trained_param_that_an_old_file_lacks_is_an_error() -> Result<()> {
    let (folder, mut old) = (tempfile::tempdir()?, safetensors::read(VERSION_1)?);
    old.tensors.remove("model.weight");
    safetensors::write(folder.path().join("run"), &old)?;
    let (checkpoint, model) = (Checkpoint::read(folder.path().join("run"))?, layer(1, 1));
    let (part, mut optimizer) = (BTreeMap::from([("bias".to_owned(), &model.bias)]), Adam::new(&model, 1.0));
    assert_fails(
        checkpoint.clone().restore(&part, &mut [&mut optimizer]),
        &["\n    weight (made at", "optimizer_state"],
    );
    assert_eq!((contents(&model), optimizer.rate()), (contents(&layer(1, 1)), 1.0));
    optimizer.set_state(checkpoint.optimizer_state(0)?)?;
    assert_eq!(optimizer.rate(), 0.5);
    assert_fails(checkpoint.optimizer_state(1), &["1 optimisers", "index 1"]);
    Ok(())
}

#[test]
fn no_changed_byte_goes_unnoticed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, whole) = (folder.path().join("run"), fs::read(VERSION_2)?);
    for (place, bits) in (0..whole.len()).flat_map(|place| [(place, 1), (place, 3)]) {
        let mut bytes = whole.clone();
        bytes[place] ^= bits;
        fs::write(&path, bytes)?;
        assert!(Checkpoint::read(&path).is_err(), "byte {place}");
        fs::remove_file(&path)?;
    }
    let model = layer(4096, 0);
    for save in [|model, path| Checkpoint::of(model).save(path), |model, path| Weights::of(model).save(path)] {
        save(&model, &path)?;
        let mut bytes = fs::read(&path)?;
        bytes[8192..][..4096].fill(0);
        fs::write(&path, bytes)?;
        assert_fails(Weights::read(&path), &["run", "damaged", "checksum"]);
    }
    Ok(())
}

#[test]
fn a_diverged_model_does_not_replace_a_good_one() -> Result<()> {
    let savers: [fn(&dyn Module, &Path) -> Result<()>; 2] =
        [|model, path| Checkpoint::of(model).save(path), |model, path| Weights::of(model).save(path)];
    for (save, value) in savers.into_iter().flat_map(|save| [(save, f64::NAN), (save, f64::INFINITY)]) {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("run");
        let mask = Param::buffer(Tensor::from_slice(&[0.0, f64::NEG_INFINITY], [2])?);
        let (layer, variance) = (layer(1, 0), Param::buffer(Tensor::scalar(1.0f32)?));
        let model = (&layer, &mask, &variance);
        fs::write(&path, "foreign")?;
        (0..2).try_for_each(|_| save(&model, &path))?;
        let good = fs::read(&path)?;
        for (param, name) in [(&layer.weight, "0.weight ("), (&variance, "2 (")] {
            let old = param.value();
            param.set(old.full_like(value)?)?;
            assert_fails(save(&model, &path), &["run", "diverged", name]);
            save(&model, &folder.path().join(name))?;
            param.set(old)?;
        }
        assert_eq!(fs::read(&path)?, good);
    }
    Ok(())
}

#[test]
fn unknown_metadata_is_skipped() -> Result<()> {
    let (folder, mut changed) = (tempfile::tempdir()?, safetensors::read(VERSION_2)?);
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
    for (key, value, complaint) in [("tapeworks.checkpoint", "3", "version 3"), ("optimizers", "0", "optimizer.0")] {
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
    assert_fails(sample()?.with_value("best", &[(1, Some(f32::NAN))]), &["best", "finite", "NaN"]);
    assert_eq!(sample()?.with_value("best", &[None, Some(0.5)])?.value::<[Option<f64>; 2]>("best")?, [None, Some(0.5)]);
    Ok(())
}

#[test]
fn a_failed_restore_changes_nothing() -> Result<()> {
    let (model, wider) = (layer(1, 1), layer(3, 1));
    let adam_for = |model| Adam::new(model, 1.0).betas(0.5, 0.75);
    let (before, mut adam, mut sgd) = (contents(&model), adam_for(&model), Sgd::new(&model, 1.0));
    let two = sample()?.with_optimizer(&adam)?;
    assert_fails(two.restore(&model, &mut [&mut adam, &mut sgd]), &["sgd", "adam"]);
    assert_fails(sample()?.restore(&wider, &mut [&mut adam]), &["misshapen:\n    weight"]);
    assert_fails(sample()?.restore(&model, &mut [&mut adam_for(&wider)]), &["weight.mean", "[2, 3]"]);
    assert_fails(sample()?.restore(&model, &mut [&mut Adam::new(&model, 1.0)]), &["betas", "0.5", "0.9"]);
    assert_fails(sample()?.restore(&model, &mut []), &["1 optimisers", "0"]);
    assert_eq!((contents(&model), adam.rate()), (before, 1.0));
    assert!(adam.state()?.keys().eq(adam_for(&model).state()?.keys()));
    Ok(())
}

#[test]
fn loading_is_strict_unless_asked() -> Result<()> {
    let (source, model) = ((layer(3, 0), layer(1, 0).without_bias(), layer(1, 0)), (layer(2, 1), layer(1, 1)));
    let (weights, before) = (Weights::of(&source), contents(&model));
    let error = weights.load_into(&model).unwrap_err();
    let lists = "\n  missing:\n    1.bias\n  unexpected:\n    2.bias\n    2.weight\n  misshapen:\n    0.weight (f32 [2, 3] for f32 [2, 2])";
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
fn loading_nothing_is_an_error_with_short_lists() -> Result<()> {
    let model: Vec<Linear> = (0..100).map(|seed| layer(1, seed)).collect();
    let error =
        Weights::of(&model).rename(|name| Some(format!("module.{name}")))?.load_partly_into(&model).unwrap_err();
    assert_eq!(error.downcast_ref::<Mismatch>().map(|mismatch| mismatch.missing.len()), Some(200));
    assert_eq!(error.to_string().lines().count(), 25);
    assert_fails(Err::<(), _>(error), &["nothing was loaded", "`rename`", "\n    module.0.bias\n", "and 190 more"]);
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
    let folder = tempfile::tempdir()?;
    assert_fails(Weights::of(&twins).save(folder.path().join("run")), &["run", "two params named `twin`"]);
    assert_fails(Checkpoint::of(&twins).save(folder.path().join("run")), &["run", "two params named `twin`"]);
    assert_eq!(folder.path().read_dir()?.count(), 0);
    weights.load_into(Twins([twins.0[0].clone(), twins.0[0].clone()]))?;
    assert_eq!(contents(&twins), [[3.0], [2.0]]);
    Ok(())
}
