//! Trains a convolutional network to sharpen generated images, on as many ranks as `mpirun` starts.
//!
//! The whole batch has a fixed size, so any number of ranks gives the same result up to rounding.

use std::path::PathBuf;
use std::time::Instant;

use autograd::{Gradients, Layer, Module, Param, Result, Tensor};
use clap::Parser;
use ops_nn::data::{Batches, TensorDataset};
use ops_nn::parallel::{self, Rank};
use ops_nn::{Activation, Checkpoint, Conv, ConvOptions, GroupNorm, Optimizer, Sequential, Sgd, mse};
use serde::Serialize;
use tensor_core::{DType, RandomStream, ensure};

/// The last batch of an epoch is short.
const SAMPLES: usize = 250;
const BATCH: usize = 32;
const SIDE: usize = 32;
const WIDTH: usize = 32;
const SAVE_EVERY: usize = 20;

/// Trains a convolutional network on generated images. Start it as `mpirun -n N data_parallel`.
#[derive(Parser)]
struct Options {
    /// Prints one line of JSON and nothing else.
    #[arg(long)]
    json: bool,
    /// The step at which to stop.
    #[arg(long, default_value_t = 60)]
    steps: usize,
    /// Decides the data, the first weights and the order of the samples.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Saves here every 20 steps and at the end, and resumes from here if the file exists.
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// Times the average of gradients of several sizes, and does not train.
    #[arg(long, conflicts_with = "json")]
    time_average: bool,
}

#[derive(Serialize)]
struct Summary {
    ranks: usize,
    first_loss: f64,
    loss: f64,
    param_norm: f64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    parallel::mpi(|rank| if options.time_average { time_average(rank) } else { train(rank, &options) })
}

fn train(rank: &Rank, options: &Options) -> Result<()> {
    let Options { json, steps, seed, ref checkpoint, .. } = *options;
    let random = &mut RandomStream::new(seed);
    let batches = Batches::new(dataset(random)?, BATCH)?.shuffled(seed).shard(rank.index(), rank.count())?;
    let model = network(random)?;
    let mut optimizer = Sgd::new(&model, 0.01).momentum(0.9);

    let mut first = 0;
    if let Some(saved) = checkpoint.as_ref().map(|path| rank.read_checkpoint(path)).transpose()?.flatten() {
        let old_seed: u64 = saved.value("seed")?;
        ensure!(old_seed == seed, Argument, "the checkpoint is of a run with --seed {old_seed}");
        first = saved.value("step")?;
        saved.restore(&model, &mut [&mut optimizer])?;
    }
    ensure!(first < steps, Argument, "the run is at step {first}, so --steps must be greater, got {steps}");
    let mut replica = rank.broadcast(&model)?;

    let (start, mut first_loss, mut last_loss) = (Instant::now(), f64::NAN, f64::NAN);
    for (step, batch) in (first..).zip(batches.steps(first..steps)) {
        let ([blurred, sharp], tape) = (batch?, rank.tape(seed, step));
        let samples = blurred.length(0)?;
        let loss = mse(model.forward(tape.input(blurred))?, sharp)?;
        optimizer.step(replica.average(loss.backward()?, samples)?)?;

        last_loss = rank.mean(loss.item()?, samples)?;
        if step == first {
            first_loss = last_loss;
        }
        let done = step + 1;
        if rank.is_first() && (done.is_multiple_of(SAVE_EVERY) || done == steps) {
            if !json {
                println!("step {done}: loss {last_loss:.5}");
            }
            if let Some(path) = checkpoint {
                let state = Checkpoint::of(&model).with_optimizer(&optimizer)?;
                state.with_value("step", &done)?.with_value("seed", &seed)?.save(path)?;
            }
        }
    }

    let milliseconds = 1e3 * start.elapsed().as_secs_f64() / (steps - first) as f64;
    let (ranks, param_norm) = (rank.count(), model.to_flat()?.norm()?.item()?);
    if rank.is_first() && json {
        let summary = Summary { ranks, first_loss, loss: last_loss, param_norm };
        println!("{}", serde_json::to_string(&summary).map_err(std::io::Error::from)?);
    } else if rank.is_first() {
        println!("ranks: {ranks}, params: {}, their norm: {param_norm:.5}", model.param_count());
        println!("a step took {milliseconds:.2} ms");
    }
    Ok(())
}

/// Noise, smeared over each pixel's neighbours to the right and below, and the noise itself.
fn dataset(random: &mut RandomStream) -> Result<TensorDataset<2>> {
    let noise = random.normal([SAMPLES, 1, SIDE + 1, SIDE + 1], DType::F32)?;
    let window = |row: usize, column: usize| noise.narrow(2, row..row + SIDE)?.narrow(3, column..column + SIDE);
    let blurred = (window(0, 0)? + ((window(0, 1)? + window(1, 0)?)? * 0.4)?)?;
    TensorDataset::new([blurred, window(0, 0)?])
}

/// Group norm does not mix samples, as batch norm would, so the result does not depend on how a batch is shared.
fn network(random: &mut RandomStream) -> Result<Sequential> {
    let mut conv = |inputs, outputs| Conv::new(inputs, outputs, [3, 3], ConvOptions::new().padding(1), random);
    let mut model = Sequential::new();
    for inputs in [1, WIDTH, WIDTH, WIDTH] {
        model = model.then(conv(inputs, WIDTH)?).then(GroupNorm::new(4, WIDTH)?).then(Activation::Tanh);
    }
    Ok(model.then(conv(WIDTH, 1)?))
}

fn time_average(rank: &Rank) -> Result<()> {
    const RUNS: usize = 21;
    for bytes in [4, 1 << 17, 1 << 22, 1 << 26] {
        let param = Param::new(Tensor::zeros([bytes / size_of::<f32>()], DType::F32)?);
        let (mut replica, mut gradients) = (rank.broadcast(&param)?, Gradients::new());
        gradients.insert(&param, Tensor::ones(param.value().shape(), DType::F32)?)?;
        let mut milliseconds = [0.0; RUNS];
        for run in &mut milliseconds {
            rank.barrier()?;
            let start = Instant::now();
            gradients = replica.average(gradients, 1)?;
            *run = 1e3 * start.elapsed().as_secs_f64();
        }
        milliseconds.sort_by(f64::total_cmp);
        if rank.is_first() {
            println!("{bytes:>9} bytes: {:.4} ms", milliseconds[RUNS / 2]);
        }
    }
    Ok(())
}
