//! What candle and burn keep on the heap in the loops of the founding reports.
//!
//! `heap_bytes` is the live heap after each step, and is empty where there is no loop.
//! `end_bytes` is what remains once the program has dropped every tensor and the model. Compare
//! it with that of `plain-training`, which leaves about 1 MB in both libraries.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, mem, thread};

use crate::with_burn::Burn;
use crate::with_candle::Candle;
use crate::{Result, heap};

/// The batch size and the width of every layer: one f32 activation is 256 KiB.
pub const WIDTH: usize = 256;
const STEPS: usize = 200;
/// The usual size of a main thread's stack on Linux.
const STACK_BYTES: usize = 8 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// A linear layer and a ReLU under two linear heads, with plain SGD; and a few ops on f64 vectors.
pub trait Library: Sized {
    type Tensor;

    fn new() -> Result<Self>;
    /// The model in the form that the library offers for validation.
    fn untracked(self) -> Self;
    /// The mean square of the first head on a fresh batch. With `both`, the other head runs too.
    fn loss(&self, both: bool) -> Result<Self::Tensor>;
    /// Back-propagates `loss` and updates the params.
    fn step(self, loss: &Self::Tensor) -> Result<Self>;

    fn leaf(len: usize) -> Result<Self::Tensor>;
    fn add(a: Self::Tensor, b: Self::Tensor) -> Result<Self::Tensor>;
    fn sum(x: &Self::Tensor) -> Result<Self::Tensor>;
    fn tanh(x: Self::Tensor) -> Result<Self::Tensor>;
    fn detach(x: Self::Tensor) -> Self::Tensor;
    /// `(a[:, None] + x[None, :])[0, 0]` for a constant `a` as long as `x`.
    fn corner_of_outer_sum(x: &Self::Tensor) -> Result<Self::Tensor>;
    fn backward(root: &Self::Tensor) -> Result<()>;
}

/// The live heap after each step.
type Readings = Result<Vec<isize>>;
type Scenario = (&'static str, fn() -> Readings);

fn scenarios<L: Library>() -> Vec<Scenario> {
    vec![
        ("plain-training", || training::<L>(false, |_| Ok(()))),
        ("unused-output", || training::<L>(true, |_| Ok(()))),
        ("total-after-backward", || training::<L>(false, total::<L>())),
        ("logged-losses", || training::<L>(false, log::<L>())),
        ("validation-total", || validation(L::new()?, total::<L>())),
        ("validation-detached", validation_detached::<L>),
        ("validation-dropped", || validation(L::new()?, |_| Ok(()))),
        ("validation-untracked", || validation(L::new()?.untracked(), total::<L>())),
        ("validation-then-step", validation_then_step::<L>),
        ("repeated-sum-10", || repeated_sum::<L>(10)),
        ("repeated-sum-100", || repeated_sum::<L>(100)),
        ("broadcast", broadcast::<L>),
        ("chain-drop", || chain::<L>(1_000_000, |_, _| Ok(()))),
        ("chain-drop-then-step", || chain::<L>(1_000_000, drop_then_step::<L>)),
        ("chain-backward", || chain::<L>(1_000_000, backward_only::<L>)),
        ("chain-backward-100k", || chain::<L>(100_000, backward_only::<L>)),
        ("chain-backward-10k", || chain::<L>(10_000, backward_only::<L>)),
    ]
}

/// Repeats `step`, and returns the model with the readings.
fn repeat<L: Library>(mut model: L, mut step: impl FnMut(L) -> Result<L>) -> Result<(L, Vec<isize>)> {
    let mut readings = Vec::with_capacity(STEPS);
    for _ in 0..STEPS {
        model = step(model)?;
        readings.push(heap::live());
    }
    Ok((model, readings))
}

fn training<L: Library>(both: bool, mut keep: impl FnMut(L::Tensor) -> Result<()>) -> Readings {
    let (_, readings) = repeat(L::new()?, |model| {
        let loss = model.loss(both)?;
        let model = model.step(&loss)?;
        keep(loss)?;
        Ok(model)
    })?;
    Ok(readings)
}

/// Forward passes only.
fn validation<L: Library>(model: L, mut keep: impl FnMut(L::Tensor) -> Result<()>) -> Readings {
    let (_, readings) = repeat(model, |model| keep(model.loss(false)?).map(|()| model))?;
    Ok(readings)
}

fn validation_detached<L: Library>() -> Readings {
    let mut keep = total::<L>();
    validation(L::new()?, |loss| keep(L::detach(loss)))
}

/// Shows whether one training step frees what the forward passes before it left behind.
fn validation_then_step<L: Library>() -> Readings {
    let (model, readings) = repeat(L::new()?, |model| model.loss(false).map(|_| model))?;
    let loss = model.loss(false)?;
    model.step(&loss)?;
    Ok(readings)
}

/// Keeps the losses as a running total.
fn total<L: Library>() -> impl FnMut(L::Tensor) -> Result<()> {
    let mut total = None;
    move |loss| {
        total = Some(match total.take() {
            Some(total) => L::add(total, loss)?,
            None => loss,
        });
        Ok(())
    }
}

/// Keeps the losses in a list.
fn log<L: Library>() -> impl FnMut(L::Tensor) -> Result<()> {
    let mut losses = Vec::new();
    move |loss| {
        losses.push(loss);
        Ok(())
    }
}

fn repeated_sum<L: Library>(terms: usize) -> Readings {
    let x = L::leaf(200_000)?;
    let sum = (1..terms).try_fold(L::sum(&x)?, |sum, _| L::add(sum, L::sum(&x)?))?;
    L::backward(&sum)?;
    Ok(Vec::new())
}

fn broadcast<L: Library>() -> Readings {
    let x = L::leaf(10_000)?;
    L::backward(&L::corner_of_outer_sum(&x)?)?;
    Ok(Vec::new())
}

/// Builds a chain of `ops` ops on one number, and hands its leaf and its end to `finish`.
fn chain<L: Library>(ops: usize, finish: fn(&L::Tensor, L::Tensor) -> Result<()>) -> Readings {
    let leaf = L::leaf(1)?;
    let end = (1..ops).try_fold(L::sum(&leaf)?, |x, _| L::tanh(x))?;
    finish(&leaf, end)?;
    Ok(Vec::new())
}

/// A library may put off freeing the chain until the next backward pass.
fn drop_then_step<L: Library>(leaf: &L::Tensor, end: L::Tensor) -> Result<()> {
    drop(end);
    L::backward(&L::sum(leaf)?)
}

/// Never drops the chain, so that a stack overflow can only be the backward pass's.
fn backward_only<L: Library>(_leaf: &L::Tensor, end: L::Tensor) -> Result<()> {
    L::backward(&mem::ManuallyDrop::new(end))
}

fn print_failure(name: &str, peer: &str, outcome: &str) {
    println!(r#"{{"scenario": "{name}", "peer": "{peer}", "outcome": "{outcome}"}}"#);
}

/// Runs one scenario in this process.
pub fn run_one(name: &str, peer: &str) -> Result<()> {
    let scenarios = match peer {
        "candle" => scenarios::<Candle>(),
        "burn" => scenarios::<Burn>(),
        _ => return Err(format!("no peer {peer}; there are candle, burn").into()),
    };
    let Some(&(_, scenario)) = scenarios.iter().find(|scenario| scenario.0 == name) else {
        return Err(format!("no scenario {name}").into());
    };
    let (sender, receiver) = mpsc::channel();
    heap::start();
    let worker = thread::Builder::new().stack_size(STACK_BYTES);
    worker.spawn(move || sender.send(scenario()))?;
    let readings = match receiver.recv_timeout(TIME_LIMIT) {
        Ok(readings) => readings?,
        Err(RecvTimeoutError::Disconnected) => return Err("the scenario panicked".into()),
        Err(RecvTimeoutError::Timeout) => {
            print_failure(name, peer, &format!("unfinished after {TIME_LIMIT:?}"));
            return Ok(());
        }
    };
    let (peak, end) = (heap::peak(), heap::live());
    println!(
        "{{\"scenario\": \"{name}\", \"peer\": \"{peer}\", \"outcome\": \"ok\", \
         \"peak_bytes\": {peak}, \"end_bytes\": {end}, \"heap_bytes\": {readings:?}}}"
    );
    Ok(())
}

/// Runs every scenario in a child process of its own.
pub fn run_all() -> Result<()> {
    for (name, _) in scenarios::<Candle>() {
        for peer in ["candle", "burn"] {
            let child = Command::new(env::current_exe()?).args(["leaks", name, peer]).output()?;
            if child.status.success() {
                print!("{}", String::from_utf8_lossy(&child.stdout));
                continue;
            }
            let errors = String::from_utf8_lossy(&child.stderr);
            let outcome = if errors.contains("overflowed its stack") {
                "stack overflow".into()
            } else {
                eprint!("{errors}");
                child.status.to_string()
            };
            print_failure(name, peer, &outcome);
        }
    }
    Ok(())
}
