//! A run in a process of its own is killed while it saves, again and again, and must end like an unbroken one.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use autograd::{Layer, Param, Result, Tape, Tensor};
use ops_nn::data::{Batches, Dataset, TensorDataset, augment, prefetch};
use ops_nn::schedule::Plateau;
use ops_nn::{Activation, AdamW, BatchNorm, Checkpoint, Dropout, Linear, Optimizer, Sequential, cross_entropy};
use tensor_core::{DType, RandomStream};

const TEST_NAME: &str = "resume::a_killed_run_ends_like_an_unbroken_one";
/// Set for the child process, which trains instead of testing.
const FOLDER_VARIABLE: &str = "OPS_NN_RESUME_FOLDER";
const FILE: &str = "run.safetensors";
const STEPS: usize = 16;

fn train(path: &Path, save_every: usize) -> Result<()> {
    let mut random = RandomStream::new(0);
    let samples = TensorDataset::new([random.normal([20, 6], DType::F32)?, random.integers([20], 0..3)?])?;
    let noisy = samples.map(|[x, label], random| Ok([augment::jitter(x, 0.1, 1.0, random)?, label]));
    let batches = Batches::new(noisy, 4)?.shuffled(1);
    let network = Sequential::new()
        .then(Linear::new(6, 16, &mut random)?)
        .then(BatchNorm::new(16)?)
        .then(Activation::Gelu)
        .then(Dropout::new(0.3)?)
        .then(Linear::new(16, 3, &mut random)?);
    // This makes saving take long enough to be hit.
    let ballast = Param::buffer(Tensor::zeros([2 << 20], DType::F32)?);
    let (model, mut optimizer) = ((&network, &ballast), AdamW::new(&network, 0.05));
    let (mut first, mut plateau) = (0, Plateau::new(0.5, 2)?);
    if path.exists() {
        let saved = Checkpoint::read(path)?;
        (first, plateau, random) = (saved.value("step")?, saved.value("plateau")?, saved.value("random")?);
        saved.restore(model, &mut [&mut optimizer])?;
    }
    for (done, batch) in (first + 1..).zip(prefetch(batches.steps(first..STEPS), 2)?) {
        let ([x, labels], tape) = (batch?, Tape::with_stream(random.fork()));
        let loss = cross_entropy(network.forward(tape.input(x))?, labels)?;
        optimizer.step(loss.backward()?)?;
        optimizer.set_rate(plateau.observe(loss.item()?, optimizer.rate())?);
        if done.is_multiple_of(save_every) {
            let checkpoint = Checkpoint::of(model).with_optimizer(&optimizer)?.with_value("step", &done)?;
            checkpoint.with_value("plateau", &plateau)?.with_value("random", &random)?.save(path)?;
        }
    }
    Ok(())
}

/// The files of saves that are under way, or were when their run was killed.
fn unfinished_saves(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.filter_map(|entry| Some(entry.ok()?.path()));
    Ok(paths.filter(|path| !path.ends_with(FILE) && path.metadata().is_ok_and(|file| file.len() > 0)).collect())
}

#[test]
fn a_killed_run_ends_like_an_unbroken_one() -> Result<()> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return train(&Path::new(&folder).join(FILE), 1);
    }
    let (unbroken, broken) = (tempfile::tempdir()?, tempfile::tempdir()?);
    train(&unbroken.path().join(FILE), STEPS)?;

    let words = harness::this_program()?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["--exact", TEST_NAME]).env(FOLDER_VARIABLE, broken.path()).stdout(Stdio::null());
    let (mut seen, mut has_cut_a_save) = (HashSet::new(), false);
    let status = 'runs: loop {
        // Each run is killed in the third save that is seen, so it has got further than the last.
        let (mut run, enough) = (command.spawn()?, seen.len() + 3);
        while seen.len() < enough {
            if let Some(status) = run.try_wait()? {
                break 'runs status;
            }
            thread::sleep(Duration::from_micros(200));
            seen.extend(unfinished_saves(broken.path())?);
        }
        run.kill()?;
        run.wait()?;
        let left = unfinished_saves(broken.path())?;
        has_cut_a_save |= !left.is_empty();
        seen.extend(left);
    };
    assert!(status.success());
    assert!(has_cut_a_save, "no run was killed in the middle of a save");
    assert_eq!(broken.path().read_dir()?.count(), 1, "a killed save has left its file");
    assert!(fs::read(broken.path().join(FILE))? == fs::read(unbroken.path().join(FILE))?);
    Ok(())
}
