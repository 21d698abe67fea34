//! Random networks on random shapes give the numbers of the plain run, at any budget that they fit in.

use std::ops::Range;

use autograd::{Budgeted, Layer, Module, Result, Tape, Tensor, Var};
use ops_nn::{
    CrossEntropy, Dice as SoftDice, Linear, Sequential, bce_with_logits, global_avg_pool, global_max_pool, mse, softmax,
};
use tensor_core::{DType, Device, INFER, RandomStream, Shape};

use super::{least_in, within};
use crate::networks::{Dice, Draw, chain, local_layer, shared_layer};
use crate::support::{normal, numbers};

/// What follows the last layer within its block. The second input is one class for each position.
type Ending = for<'t> fn(Var<'t>, Var<'t>) -> Result<Var<'t>>;

pub(crate) struct Family {
    input: fn(&mut Dice) -> Shape,
    draw: Draw,
    /// The outputs of a last linear layer.
    head: Option<usize>,
    endings: &'static [Ending],
}

const CLOUDS: usize = 3;

pub(crate) const IMAGES: Family = Family {
    input: Dice::images,
    draw: local_layer,
    head: None,
    endings: &[
        |y, _| Ok(y),
        |y, _| mse(y, 0.5),
        |y, _| bce_with_logits(y, 0.25),
        |y, _| global_avg_pool(y),
        |y, _| global_max_pool(y),
        |y, labels| CrossEntropy::new().forward(y, labels),
        |y, _| SoftDice::new().forward(softmax(y.clone(), 1)?, y.sigmoid()?.stop_gradient()),
    ],
};

pub(crate) const POINTS: Family = Family {
    input: |dice| [CLOUDS * dice.roll(400..=600), 8].into(),
    draw: shared_layer,
    head: Some(64),
    endings: &[
        |y, _| y.reshape([CLOUDS, INFER, 64])?.max_over(1),
        |y, _| y.reshape([CLOUDS, INFER, 64])?.mean_over(1),
        |y, _| Ok(y.reshape([CLOUDS, INFER, 64])?.transpose(1, 2)?.max_with_indices(2)?.0),
    ],
};

pub(crate) const TOKENS: Family = Family {
    input: |dice| [dice.roll(600..=900), 16].into(),
    draw: shared_layer,
    head: Some(100),
    endings: &[
        |y, labels| CrossEntropy::new().forward(y, labels),
        |y, labels| CrossEntropy::new().ignore_index(1).label_smoothing(0.1).forward(y, labels),
    ],
};

struct Case {
    blocks: Vec<Budgeted<Sequential>>,
    ending: Ending,
    input: Tensor,
    labels: Tensor,
}

impl Case {
    fn draw(family: &Family, seed: u64, device: Device) -> Result<Self> {
        let dice = &mut Dice(RandomStream::new(seed));
        let (mut shape, mut blocks) = ((family.input)(dice), Vec::new());
        let input = normal(&shape, seed).to_device(device)?;
        for _ in 0..dice.roll(1..=3) {
            let count = dice.roll(2..=5);
            blocks.push(chain(dice.layers(count, &mut shape, family.draw)?));
        }
        if let (Some(outputs), Some(last)) = (family.head, blocks.last_mut()) {
            last.push(Linear::new(shape[1], outputs, &mut dice.0)?);
        }
        blocks.set_dtype(DType::F64)?;
        blocks.set_device(device)?;
        for param in blocks.params().iter().filter(|param| !param.is_buffer()) {
            param.add_scaled(&dice.0.normal(param.value().shape(), DType::F64)?.to_device(device)?, 0.1)?;
            param.set_frozen(dice.roll(0..=4) == 0);
        }
        let positions: Shape = shape[..1].iter().chain(&shape[2..]).copied().collect();
        let labels = dice.0.integers(positions, 0..2)?.to_device(device)?;
        Ok(Self {
            blocks: blocks.into_iter().map(Budgeted::new).collect(),
            ending: dice.pick(family.endings),
            input,
            labels,
        })
    }

    /// The output, all gradients, the buffers and the tape's next random number, and whether there were tiles.
    fn step(self) -> Result<(Vec<Vec<f64>>, bool)> {
        let (Self { blocks, ending, input, labels }, tape) = (self, Tape::seeded(3, 0));
        let ((last, others), input) = (blocks.split_last().expect("there is a block"), tape.watch(input));
        let x = others.iter().try_fold(input.clone(), |x, block| block.forward(x))?;
        let y = last.run([x, tape.input(labels)], move |last, [x, labels]| ending(last.forward(x)?, labels))?;
        let mut results = vec![numbers(y.value()), vec![tape.random().next_f64()]];
        let has_tiles = tape.report().lines.iter().any(|line| line.op == "tiles");
        let gradients = y.sin()?.sum()?.backward()?;
        results.extend(gradients.get(&input).map(numbers));
        for (_, param) in blocks.named_params() {
            results.push(numbers(&gradients.get(&param).cloned().unwrap_or_else(|| param.value())));
        }
        Ok((results, has_tiles))
    }
}

/// Checks each case at its least budget and at a random one above. It gives the number of cases that had tiles.
pub(crate) fn check(family: &Family, seeds: Range<u64>, device: Device) -> Result<usize> {
    let mut tiled = 0;
    for seed in seeds {
        let draw = || Case::draw(family, seed, device);
        println!("seed {seed}: {}", draw().map(|case| format!("{} through {:?}", case.input.shape(), case.blocks))?);
        let run = |budget| within(device, budget, draw, Case::step);
        let ((want, _), plain_peak) = run(None)?;
        let least = least_in(&run(Some(1024)).expect_err("nothing fits in a kibibyte"));
        println!("the least budget is {least}, and the plain peak {plain_peak}");
        let above = least + (RandomStream::new(seed).next_f64() * plain_peak.saturating_sub(least) as f64) as usize;
        for (is_least, budget) in [(true, least), (false, above)] {
            let ((got, has_tiles), _) = run(Some(budget))?;
            tiled += usize::from(has_tiles && is_least);
            assert_eq!(got.len(), want.len());
            for (index, (got, want)) in got.iter().zip(&want).enumerate() {
                let size = want.iter().fold(1.0, |size: f64, value| size.max(value.abs()));
                let is_close = |(got, want): (&f64, &f64)| (got - want).abs() <= 1e-9 * size;
                assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "result {index} at {budget}");
            }
        }
    }
    Ok(tiled)
}

#[test]
fn local_layers_with_norms_and_skips() -> Result<()> {
    check(&IMAGES, 0..36, Device::CPU).map(|tiled| assert_eq!(tiled, 36))
}

#[test]
fn shared_layers_with_a_maximum_or_mean_over_points() -> Result<()> {
    check(&POINTS, 0..12, Device::CPU).map(|tiled| assert_eq!(tiled, 12))
}

#[test]
fn a_linear_head_with_its_cross_entropy() -> Result<()> {
    check(&TOKENS, 0..8, Device::CPU).map(|tiled| assert_eq!(tiled, 8))
}
