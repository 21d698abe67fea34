//! Fits a normalising flow to two interlocking half moons by maximum likelihood, and samples from it.
//!
//! ```text
//! cargo run --release -p tapeworks-ops-reversible --example flow
//! ```

use std::error::Error;
use std::f64::consts::{PI, TAU};
use std::io::Write;
use std::path::PathBuf;

use autograd::{Module, Result, Tape, Tensor, Var};
use clap::Parser;
use indicatif::ProgressIterator;
use ops_nn::{Activation, Adam, Init, Linear, Optimizer, Sequential};
use ops_reversible::{AffineCoupling, Invertible, ReversibleSequence};
use plotters::prelude::*;
use tensor_core::files::write_atomically;
use tensor_core::{DType, RandomStream};

const COUPLINGS: usize = 8;
const HIDDEN: usize = 32;
const RATE: f64 = 5e-3;
const SHOWN: usize = 2000;

/// Fits a normalising flow to two half moons, and draws samples from it.
#[derive(Parser)]
struct Arguments {
    /// The number of training steps.
    #[arg(long, default_value_t = 2000)]
    steps: usize,
    /// Where the picture goes.
    #[arg(long, default_value = "flow.svg")]
    picture: PathBuf,
}

fn main() -> Result<(), Box<dyn Error>> {
    let (Arguments { steps, picture }, random) = (Arguments::parse(), &mut RandomStream::new(0));
    let flow: ReversibleSequence =
        (0..COUPLINGS).map(|_| Ok(AffineCoupling::new(inner(random)?, inner(random)?))).collect::<Result<_>>()?;
    let held_out = moons(20_000, random)?;
    let evaluate = || surprise(&flow, Tape::inference().input(held_out.clone()))?.item::<f64>();
    let before = evaluate()?;

    let mut optimizer = Adam::new(&flow, RATE);
    for step in (0..steps).progress() {
        let tape = Tape::new();
        let loss = surprise(&flow, tape.input(moons(256, random)?))?;
        optimizer.set_rate(RATE * (1.0 - step as f64 / steps as f64));
        optimizer.step(loss.backward()?.clip_norm(5.0)?)?;
    }
    println!("negative log-likelihood of held-out points: {before:.3} nats before, {:.3} after", evaluate()?);

    let tape = Tape::inference();
    let samples = flow.inverse(tape.input(random.normal([SHOWN, 2], DType::F32)?), &[])?;
    let svg = draw([("data", held_out.narrow(0, ..SHOWN)?), ("samples of the flow", samples.detach()?)])?;
    write_atomically(&picture, |file| Ok(file.write_all(svg.as_bytes())?))?;
    println!("wrote {}", picture.display());
    Ok(())
}

/// Maps one coordinate to the scale and the shift of the other. Both start at zero, and the flow as the identity.
fn inner(random: &mut RandomStream) -> Result<Sequential> {
    let last = Linear::new(HIDDEN, 2, random)?;
    for param in last.params() {
        Init::Constant(0.0).apply(&param, random)?;
    }
    let first = Sequential::new().then(Linear::new(1, HIDDEN, random)?).then(Activation::Silu);
    Ok(first.then(Linear::new(HIDDEN, HIDDEN, random)?).then(Activation::Silu).then(last))
}

/// The mean of −ln p(x), where p(x) = N(z; 0, 1)·|det ∂z/∂x| and z is the flow's output.
fn surprise<'t>(flow: &ReversibleSequence, x: Var<'t>) -> Result<Var<'t>> {
    let (z, log_determinant) = flow.forward_with_log_determinant(x, &[])?;
    (z.square()?.sum_over(1)? * 0.5 - log_determinant)?.mean()? + TAU.ln()
}

fn moons(count: usize, random: &mut RandomStream) -> Result<Tensor> {
    let point = |index: usize| {
        let ((sin, cos), side) = ((PI * random.next_f64()).sin_cos(), if index.is_multiple_of(2) { 1.0 } else { -1.0 });
        [side * (cos - 0.5), side * (sin - 0.25)]
    };
    let points = Tensor::from_vec((0..count).flat_map(point).collect(), [count, 2])?;
    (random.normal([count, 2], DType::F64)? * 0.08 + points)?.to_dtype(DType::F32)
}

fn draw(panels: [(&str, Tensor); 2]) -> Result<String, Box<dyn Error>> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (960, 400)).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (title, points)) in page.split_evenly((1, 2)).iter().zip(panels) {
            let mut chart = ChartBuilder::on(area)
                .caption(title, ("sans-serif", 20))
                .margin(12)
                .set_left_and_bottom_label_area_size(32)
                .build_cartesian_2d(-2.0f32..2.0, -1.5f32..1.5)?;
            chart.configure_mesh().disable_mesh().draw()?;
            let dot = |point: &[f32]| Circle::new((point[0], point[1]), 1.5, BLUE.mix(0.5).filled());
            chart.draw_series(points.to_vec::<f32>()?.chunks(2).map(dot))?;
        }
        page.present()?;
    }
    Ok(svg)
}
