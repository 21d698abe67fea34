//! What the training examples share.

pub(crate) mod picture;
pub(crate) mod program;
pub(crate) mod shapes;

use std::f64::consts::PI;

use autograd::{Result, Tape, Var, from_fn};
use indicatif::{ProgressBar, ProgressStyle};
use ops_nn::{Linear, Optimizer, Sequential, relu};
use ops_pointcloud::{Emd, Sinkhorn, chamfer};
use tensor_core::memory::Account;
use tensor_core::{Device, RandomStream};

/// The loss to train with.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Loss {
    /// The quickest, but it lets points crowd.
    Chamfer,
    /// The earth mover's distance, to within 5%. It spreads points evenly.
    Emd,
    /// The annealed Sinkhorn divergence, a blurred earth mover's distance.
    Sinkhorn,
}

impl Loss {
    pub(crate) fn between<'t>(self, x: Var<'t>, y: Var<'t>) -> Result<Var<'t>> {
        match self {
            Self::Chamfer => chamfer(x, y),
            Self::Emd => Emd::within(0.05).solve(x, y)?.value.mean(),
            Self::Sinkhorn => Sinkhorn::annealed().blur(0.02).solve(x, y)?.value.mean(),
        }
    }
}

/// Linear layers between these widths, with a ReLU between each two.
#[track_caller]
pub(crate) fn perceptron(widths: &[usize], random: &mut RandomStream) -> Result<Sequential> {
    let mut layers = Sequential::new();
    for (depth, pair) in widths.windows(2).enumerate() {
        if depth > 0 {
            layers.push(from_fn(relu));
        }
        layers.push(Linear::new(pair[0], pair[1], random)?);
    }
    Ok(layers)
}

/// Minimises `loss` with a rate that falls along a cosine, and prints what the loss and the memory did.
pub(crate) fn train(
    mut optimizer: impl Optimizer,
    steps: usize,
    seed: u64,
    loss: impl Fn(&Tape) -> Result<Var<'_>>,
) -> Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}").expect("the template is valid");
    let (bar, rate) = (ProgressBar::new(steps as u64).with_style(style), optimizer.rate());
    for step in 0..steps {
        optimizer.set_rate(rate * (1.0 + (PI * step as f64 / steps as f64).cos()) / 2.0);
        let value: f64 = {
            let tape = Tape::seeded(seed, step);
            let loss = loss(&tape)?;
            optimizer.step(loss.backward()?)?;
            loss.item()?
        };
        bar.set_message(format!("loss {value:.3e}"));
        bar.inc(1);
        if step == 0 || (step + 1).is_multiple_of(steps.div_ceil(5)) {
            let live = Account::process(Device::CPU).usage().live;
            bar.suspend(|| println!("step {:>5}: loss {value:.3e}, {live} live bytes", step + 1));
        }
    }
    bar.finish_and_clear();
    Ok(())
}
