//! Random networks, for the tests of lean steps and of budgets.

use std::ops::RangeInclusive;

use autograd::{Layer, Module, Result, Tape, Tensor, Var, from_fn};
use ops_nn::{Activation, AvgPool, BatchNorm, Conv, ConvOptions, Dropout, GroupNorm, InstanceNorm, Interpolation};
use ops_nn::{LayerNorm, Linear, MaxPool, Sequential, Upsample, softmax};
use tensor_core::{DType, RandomStream, Shape};

/// The elements of an activation. In `f64` the fewest are enough for a recipe, and for several tiles.
const ELEMENTS: RangeInclusive<usize> = 9_000..=70_000;

pub(crate) type Draw = fn(&mut Dice, &Shape) -> Result<Sequential>;

pub(crate) struct Dice(pub RandomStream);

impl Dice {
    pub(crate) fn roll(&mut self, range: RangeInclusive<usize>) -> usize {
        *range.start() + (self.0.next_f64() * range.count() as f64) as usize
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(0..=choices.len() - 1)]
    }

    fn toss(&mut self) -> bool {
        self.pick(&[false, true])
    }

    fn sides(&mut self, rank: usize, range: RangeInclusive<usize>) -> Vec<usize> {
        (0..rank).map(|_| self.roll(range.clone())).collect()
    }

    /// The shape of images with one to three spatial axes.
    pub(crate) fn images(&mut self) -> Shape {
        let (rank, shortest, longest) = self.pick(&[(1, 2300, 3000), (2, 48, 60), (3, 13, 16)]);
        [self.roll(1..=2), 4].into_iter().chain(self.sides(rank, shortest..=longest)).collect()
    }

    /// `count` layers that fit each other, in `f64`. It moves `shape` on to that of their output.
    pub(crate) fn layers(&mut self, count: usize, shape: &mut Shape, draw: Draw) -> Result<Vec<Sequential>> {
        let mut layers = Vec::new();
        while layers.len() < count {
            let (layer, tape) = (draw(self, shape)?, Tape::inference());
            layer.set_dtype(DType::F64)?;
            let output = layer.forward(tape.input(Tensor::zeros(&*shape, DType::F64)?));
            if let Some(output) = output.ok().filter(|output| ELEMENTS.contains(&output.value().len())) {
                *shape = output.shape().clone();
                layers.push(layer);
            }
        }
        Ok(layers)
    }

    fn activation(&mut self) -> Activation {
        use Activation::{Elu, Gelu, LeakyRelu, Relu, Sigmoid, Silu, Tanh};
        self.pick(&[Relu, Relu, LeakyRelu(0.1), Elu(1.0), Gelu, Silu, Sigmoid, Tanh])
    }

    fn interpolation(&mut self) -> Interpolation {
        self.pick(&[Interpolation::Nearest, Interpolation::Linear, Interpolation::LinearAlignedCorners])
    }

    fn conv(&mut self, inputs: usize, rank: usize, is_transposed: bool) -> Result<Conv> {
        let [kernel, stride, padding, dilation] = [1..=4, 1..=3, 0..=3, 1..=2].map(|range| self.sides(rank, range));
        let options = ConvOptions::new().stride(&stride[..]).padding(&padding[..]).dilation(&dilation[..]);
        let (options, outputs) = (options.groups(self.roll(1..=2)), 2 * self.roll(1..=8));
        if is_transposed {
            let extra: Vec<usize> = stride.iter().map(|&stride| self.roll(0..=stride - 1)).collect();
            return Conv::transposed(inputs, outputs, kernel, options.output_padding(&extra[..]), &mut self.0);
        }
        Conv::new(inputs, outputs, kernel, options, &mut self.0)
    }
}

/// Joins its input with what its layers make of it, which is resized to fit.
#[derive(Module)]
struct Skip {
    layers: Sequential,
    #[module(skip)]
    interpolation: Interpolation,
    #[module(skip)]
    adds: bool,
}

impl Layer for Skip {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        let y = Upsample::to(&x.shape()[2..], self.interpolation).forward(self.layers.forward(x.clone())?)?;
        if self.adds { x + y } else { Var::cat([x, y], 1) }
    }
}

/// A layer for images, whose channels are even.
pub(crate) fn local_layer(dice: &mut Dice, shape: &Shape) -> Result<Sequential> {
    let (channels, rank, layer) = (shape[1], shape.len() - 2, Sequential::new());
    let same = |dice: &mut Dice, outputs| {
        Conv::new(channels, outputs, vec![3; rank], ConvOptions::new().padding(1), &mut dice.0)
    };
    let [kernel, stride, padding] = [2..=3, 1..=2, 0..=1].map(|range| dice.sides(rank, range));
    let (kernel, stride, padding) = (&kernel[..], &stride[..], &padding[..]);
    Ok(match dice.roll(0..=15) {
        0 | 1 => layer.then(dice.conv(channels, rank, false)?),
        2 => layer.then(dice.conv(channels, rank, true)?),
        3 if dice.toss() => layer.then(Conv::new(channels, 4, kernel, ConvOptions::new().same_padding(), &mut dice.0)?),
        3 => layer.then(same(dice, 16)?),
        4 => {
            let pool = MaxPool::new(kernel).stride(stride).padding(padding);
            layer.then(pool.dilation(dice.roll(1..=2)).ceil_mode(dice.toss()))
        }
        5 => {
            let pool = AvgPool::new(kernel).stride(stride).padding(padding);
            layer.then(pool.count_include_pad(dice.toss()).ceil_mode(dice.toss()))
        }
        6 => layer.then(Upsample::by(stride, dice.interpolation())),
        7 => layer.then(BatchNorm::new(channels)?),
        8 => layer.then(GroupNorm::new(2, channels)?),
        9 => layer.then(InstanceNorm::new(channels)?.with_running_statistics()?),
        10 if dice.toss() => layer.then(ops_nn::PRelu::new(channels)?),
        10 | 11 => layer.then(dice.activation()),
        12 => layer.then(if dice.toss() { Dropout::new(0.3)? } else { Dropout::channels(0.3)? }),
        13 => layer.then(from_fn(|x| softmax(x, 1))),
        _ => {
            let layers = Sequential::new().then(AvgPool::new(stride)).then(same(dice, channels)?);
            layer.then(Skip { layers, interpolation: dice.interpolation(), adds: dice.toss() })
        }
    })
}

/// A layer for rows of features, such as points or tokens.
pub(crate) fn shared_layer(dice: &mut Dice, shape: &Shape) -> Result<Sequential> {
    let (width, layer) = (shape[1], Sequential::new());
    Ok(match dice.roll(0..=6) {
        0 | 1 => layer.then(Linear::new(width, dice.roll(5..=40), &mut dice.0)?),
        2 => layer.then(BatchNorm::new(width)?),
        3 => layer.then(LayerNorm::new([width])?),
        4 => layer.then(Dropout::new(0.2)?),
        _ => layer.then(dice.activation()),
    })
}

pub(crate) fn chain(layers: Vec<Sequential>) -> Sequential {
    layers.into_iter().fold(Sequential::new(), Sequential::then)
}
