//! Without a budget, a step keeps nothing that is cheap to compute again.

use autograd::check::sweep_allocations;
use autograd::{Layer, Module, Result, Tape, Var, from_fn};
use ops_nn::{Activation, BatchNorm, Conv, ConvOptions, Dropout, GroupNorm, Interpolation, Sequential, Upsample};
use tensor_core::{DType, RandomStream};

use crate::networks::{Dice, Draw, local_layer, shared_layer};
use crate::support::{assert_close, normal, numbers};

const SHAPE: [usize; 4] = [1, 4, 64, 64];
const ACTIVATION: usize = 4 * 64 * 64 * size_of::<f64>();

fn conv(inputs: usize) -> Result<Conv> {
    Conv::new(inputs, 4, [3, 3], ConvOptions::new().padding(1), &mut RandomStream::new(0))
}

/// What is saved by a convolution, these layers and another convolution, in activations. The input is one of them.
fn kept_around(layers: Sequential, channels: usize) -> Result<f64> {
    let (model, tape) = (Sequential::new().then(conv(4)?).then(layers).then(conv(channels)?), Tape::seeded(0, 0));
    model.set_dtype(DType::F64)?;
    let _output = model.forward(tape.input(normal(&SHAPE, 0)))?;
    Ok(tape.report().bytes as f64 / ACTIVATION as f64)
}

#[test]
fn what_lies_between_two_convolutions_keeps_one_tensor() -> Result<()> {
    let normed = || Ok::<_, autograd::Error>(Sequential::new().then(GroupNorm::new(2, 4)?).then(Activation::Relu));
    let doubled = from_fn(|x| Var::cat([x.clone(), x], 1));
    let cases = [
        (normed()?, 4),
        (Sequential::new().then(BatchNorm::new(4)?).then(Activation::LeakyRelu(0.1)), 4),
        (Sequential::new().then(Activation::Gelu), 4),
        (Sequential::new().then(ops_nn::PRelu::new(4)?), 4),
        (normed()?.then(Dropout::new(0.5)?), 4),
        (normed()?.then(Upsample::by(2, Interpolation::Linear)), 4),
        (normed()?.then(doubled), 8),
    ];
    for (layers, channels) in cases {
        let name = format!("{layers:?}");
        let kept = kept_around(layers, channels)?;
        assert!((2.0..2.05).contains(&kept), "{name} keeps {kept} activations");
    }
    Ok(())
}

/// The gradients of the input and of the params, for the output's square or for that of the input's gradient.
fn gradients(layers: &[Sequential], shape: &[usize], order: usize, is_lean: bool) -> Result<(Vec<f64>, usize)> {
    let tape = Tape::seeded(0, 0);
    let x = tape.watch(normal(shape, 1));
    // A product is a new tensor without a recipe.
    let settle = |y| if is_lean { Ok(y) } else { Var::clone(&y) * 1.0 };
    let mut loss = layers.iter().try_fold(x.clone(), |x, layer| settle(layer.forward(x)?))?.sin()?.sum()?;
    let kept = tape.report().bytes;
    if order == 2 {
        loss = loss.vjp(1.0, &[&x])?.remove(0).square()?.sum()?;
    }
    let (gradients, params) = (loss.backward()?, layers.iter().flat_map(Module::params));
    let of_params = params.filter_map(|param| gradients.get(&param).map(numbers));
    Ok((of_params.chain([numbers(&gradients.of(&x)?)]).flatten().collect(), kept))
}

#[test]
fn random_networks_have_the_first_and_second_derivatives_of_those_that_keep_everything() -> Result<()> {
    let mut leaner = 0;
    for seed in 0..24 {
        let dice = &mut Dice(RandomStream::new(seed));
        let (input, draw): (_, Draw) =
            if seed % 3 == 0 { ([1500, 12].into(), shared_layer) } else { (dice.images(), local_layer) };
        let (layers, order) = (dice.layers(6, &mut input.clone(), draw)?, 1 + seed as usize % 2);
        println!("seed {seed}: {input} through {layers:?}");
        let ((got, kept), (want, all)) =
            (gradients(&layers, &input, order, true)?, gradients(&layers, &input, order, false)?);
        assert_close(&got, &want, 1e-9);
        leaner += usize::from(kept < all);
    }
    assert!(leaner >= 12, "only {leaner} networks kept less");
    Ok(())
}

#[test]
fn a_graph_with_recipes_runs_backward_twice_and_ignores_later_changes_to_params() -> Result<()> {
    let norm = GroupNorm::new(2, 4)?;
    let model =
        Sequential::new().then(conv(4)?).then(norm).then(Activation::Gelu).then(Dropout::new(0.5)?).then(conv(4)?);
    model.set_dtype(DType::F64)?;
    let (tape, params) = (Tape::seeded(0, 0), model.params());
    let loss = model.forward(tape.input(normal(&SHAPE, 0)))?.square()?.sum()?;
    let first = loss.backward_keeping_graph()?;
    params.iter().try_for_each(|param| param.add_scaled(&param.value().full_like(1.0)?, 1.0))?;
    let second = loss.backward()?;
    for param in &params {
        assert_eq!(numbers(&first.of(param)?), numbers(&second.of(param)?));
    }
    Ok(())
}

#[test]
fn running_out_of_memory_in_a_refill_is_an_error() -> Result<()> {
    let make = || {
        let model = Sequential::new().then(GroupNorm::new(2, 4)?).then(Activation::Relu).then(conv(4)?);
        model.set_dtype(DType::F64).map(|()| model)
    };
    let x = normal(&SHAPE, 0);
    let step = |model: &mut Sequential| {
        let tape = Tape::new();
        let gradients = model.forward(tape.input(x.clone()))?.sum()?.backward()?;
        model.params().iter().map(|param| gradients.of(param)).collect()
    };
    sweep_allocations(make, step, |_| Ok(Vec::new())).map(drop)
}
