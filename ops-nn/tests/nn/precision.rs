//! Half and mixed precision. The oracle is the same code in `f32`.

use autograd::{
    Backward, Budget, Budgeted, Checkpointed, Forward, Layer, Module, One, Op, Result, Tape, Tensor, Var, apply,
};
use ops_nn::{
    Activation, Adam, Attention, AvgPool, BatchNorm, Conv, ConvOptions, Dropout, Embedding, GroupNorm, Interpolation,
    LayerNorm, Linear, MaxPool, MultiHeadAttention, Optimizer, RmsNorm, Rotary, Sequential, Upsample, cross_entropy,
    mse,
};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream, with_float};

use crate::support::{assert_fails, normal, numbers};

/// The output's dtype, and then its values and all gradients.
fn results(layer: &dyn Layer, x: &Tensor, is_mixed: bool) -> Result<(DType, Vec<Vec<f64>>)> {
    let tape = Tape::seeded(0, 0).mixed_precision(is_mixed);
    let x = tape.watch(x.clone());
    let y = layer.forward(x.clone())?;
    let (dtype, mut all) = (y.dtype(), vec![numbers(y.value())]);
    let cotangent = rounded(normal(y.shape(), 9))?.to_dtype(dtype)?.to_device(y.device())?;
    let gradients = tape.backward_from([(y, cotangent)])?;
    assert_eq!(gradients.of(&x)?.dtype(), x.dtype());
    all.extend(gradients.get(&x).into_iter().chain(gradients.params().map(|(_, gradient)| gradient)).map(numbers));
    Ok((dtype, all))
}

/// Values that both halves hold.
fn rounded(x: Tensor) -> Result<Tensor> {
    x.to_dtype(DType::BF16)?.to_dtype(DType::F16)?.widened()
}

#[track_caller]
fn assert_near(got: &[Vec<f64>], want: &[Vec<f64>], tolerance: f64, label: &dyn std::fmt::Debug) {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        let error = got.iter().zip(want).fold(0.0, |norm: f64, (got, want)| norm.hypot(got - want));
        let size = want.iter().fold(0.0, |norm: f64, want| norm.hypot(*want));
        assert!(
            got.len() == want.len() && error <= tolerance * size,
            "result {index} of {label:?} is {} off",
            error / size
        );
    }
}

/// The most that one rounding to `bf16` changes a value by.
const ROUNDING: f64 = 1.0 / 256.0;

pub(crate) fn layers_take_halves(device: Device) -> Result<()> {
    let random = &mut RandomStream::new(0);
    let attend = autograd::from_fn(|x| {
        let (shared, bias) = (x.clone().narrow(1, ..2)?, x.clone().narrow(0, ..1)?.narrow(-1, ..5)?);
        Attention::new().causal(true).dropout(0.2).forward_with_bias(x, shared.clone(), shared, bias)
    });
    // Each with whether it opts in to mixed precision.
    let layers: Vec<(bool, Box<dyn Layer>)> = vec![
        (true, Box::new(Linear::new(6, 7, random)?)),
        (true, Box::new(Conv::new(4, 3, [3, 3], ConvOptions::new().padding(1), random)?)),
        (true, Box::new(Conv::transposed(4, 2, [2, 3], ConvOptions::new().stride(2), random)?)),
        (true, Box::new(attend)),
        (false, Box::new(GroupNorm::new(2, 4)?)),
        (false, Box::new(BatchNorm::new(4)?)),
        (false, Box::new(LayerNorm::new([6])?)),
        (false, Box::new(RmsNorm::new([5, 6])?)),
        (false, Box::new(Rotary::new(4)?)),
        (false, Box::new(Dropout::new(0.5)?)),
        (false, Box::new(Activation::Gelu)),
        (false, Box::new(Activation::LeakyRelu(0.1))),
        (false, Box::new(MaxPool::new(2))),
        (false, Box::new(AvgPool::new(2))),
        (false, Box::new(Upsample::by(2, Interpolation::Cubic))),
    ];
    let x = rounded(normal(&[2, 4, 5, 6], 1))?.to_device(device)?;
    for (opts_in, layer) in &layers {
        layer.params().iter().try_for_each(|param| param.set(rounded(param.value())?))?;
        layer.set_device(device)?;
        let ((_, want), (mixed, got)) = (results(layer, &x, false)?, results(layer, &x, true)?);
        assert_eq!(mixed, if *opts_in { DType::BF16 } else { DType::F32 }, "{layer:?}");
        assert_near(&got, &want, if *opts_in { ROUNDING } else { 1e-6 }, layer);
        for (half, tolerance) in [(DType::BF16, ROUNDING), (DType::F16, ROUNDING / 8.0)] {
            layer.set_dtype(half)?;
            let (dtype, got) = results(layer, &x.to_dtype(half)?, false)?;
            assert_eq!(dtype, half, "{layer:?}");
            assert_near(&got, &want, tolerance, layer);
            // Half weights under `f32` activations lose nothing more.
            let (dtype, got) = results(layer, &x, false)?;
            assert_eq!(dtype, DType::F32, "{layer:?}");
            assert_near(&got[..2], &want[..2], 1e-6, layer);
        }
    }
    Ok(())
}

#[test]
fn on_the_cpu() -> Result<()> {
    layers_take_halves(Device::CPU)
}

#[test]
fn slabs_join_up() -> Result<()> {
    let (random, options) = (&mut RandomStream::new(0), ConvOptions::new());
    let layers: [(Box<dyn Layer>, &[usize]); 5] = [
        (Box::new(Conv::new(4, 8, [3, 3], options.padding(2).dilation(2), random)?), &[2, 4, 401, 300]),
        (Box::new(Conv::new(4, 4, [2], options.padding(3).stride(3), random)?), &[5, 4, 100_001]),
        (Box::new(Conv::transposed(4, 4, [3, 3], options.stride(2).output_padding(1), random)?), &[1, 4, 301, 300]),
        (Box::new(GroupNorm::new(2, 4)?), &[2, 4, 300, 301]),
        (Box::new(MultiHeadAttention::new(64, 4, random)?.without_bias().dropout(0.1)), &[41, 50, 64]),
    ];
    for (layer, shape) in layers {
        let x = rounded(normal(shape, 1))?;
        let (want, got) = (results(&layer, &x, false)?.1, results(&layer, &x.to_dtype(DType::BF16)?, true)?.1);
        assert_near(&got, &want, 2.0 * ROUNDING, &layer);
    }
    Ok(())
}

/// An op from before the halves, which saves its input.
struct Cube;

impl Op for Cube {
    const NAME: &str = "cube";
    type In = One;
    type Out = One;
    type Saved = Tensor;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Tensor)> {
        let y = with_float!(x.dtype(), T => Tensor::from_vec(x.to_vec::<T>()?.iter().map(|x| x * x * x).collect(), x.shape()))?;
        Ok((y, x))
    }

    fn backward(x: Tensor, dy: Tensor, _: &mut Backward) -> Result<Tensor> {
        x.ensure_like(&dy)?;
        (x.square()? * dy)? * 3.0
    }
}

#[test]
fn an_outside_op_is_given_f32_and_keeps_halves() -> Result<()> {
    let tape = Tape::new();
    let x = tape.watch(Tensor::full([1 << 16], 2.0, DType::BF16)?);
    let y = apply(Cube, x.clone())?;
    assert_eq!((y.dtype(), tape.report().bytes), (DType::F32, 2 << 16));
    let gradient = y.sum()?.backward()?.of(&x)?;
    assert_eq!((gradient.dtype(), gradient.min()?.item::<f32>()?), (DType::BF16, 12.0));
    Ok(())
}

#[test]
fn losses_and_trained_params_stay_f32() -> Result<()> {
    let (random, tape) = (&mut RandomStream::new(0), Tape::new().mixed_precision(true));
    let (table, head) = (Embedding::new(5, 4, random)?, Linear::new(4, 3, random)?);
    table.set_frozen(true);
    (&table, &head).set_frozen_dtype(DType::BF16)?;
    let words = tape.input(Tensor::from_vec(vec![0i64, 2], [2])?);
    assert_eq!(tape.with_mixed_precision(false, || table.forward(words.clone()))?.dtype(), DType::F32);
    let logits = head.forward(table.forward(words.clone())?)?;
    let loss = (cross_entropy(logits.clone(), words)? + mse(logits.clone(), 0.1))?;
    assert_eq!((logits.dtype(), loss.dtype()), (DType::BF16, DType::F32));
    Adam::new((&table, &head), 0.1).step(loss.backward()?)?;

    head.set_dtype(DType::BF16)?;
    let tape = Tape::new();
    let gradients = head.forward(tape.input(Tensor::ones([4], DType::F32)?))?.sum()?.backward()?;
    assert_fails(Adam::new(&head, 0.1).step(gradients), &["bf16", "mixed_precision"]);
    Ok(())
}

fn block(random: &mut RandomStream) -> Result<Sequential> {
    let conv = |random: &mut RandomStream| Conv::new(8, 8, [3, 3], ConvOptions::new().padding(1), random);
    let layers = Sequential::new().then(conv(random)?).then(GroupNorm::new(2, 8)?).then(Activation::Gelu);
    Ok(layers.then(AvgPool::new(1)).then(conv(random)?).then(Activation::Silu).then(conv(random)?))
}

#[test]
fn replays_and_budgets_keep_the_precision() -> Result<()> {
    let (x, new) = (rounded(normal(&[1, 8, 512, 512], 1))?.to_dtype(DType::BF16)?, || block(&mut RandomStream::new(0)));
    let (dtype, want) = results(&new()?, &x, true)?;
    assert!(results(&Checkpointed::new(new()?), &x, true)? == (dtype, want.clone()));

    let run = |layer: &dyn Layer, budget: Option<usize>| {
        let account = Account::new(Device::CPU);
        let gradients = account.run(|| {
            let (_budget, tape) = (budget.map(Budget::new).transpose()?, Tape::new().mixed_precision(true));
            let x = tape.input(x.clone());
            layer.forward(x).and_then(Var::sum)?.backward()
        })?;
        Ok::<_, autograd::Error>((
            gradients.params().map(|(_, gradient)| numbers(gradient)).collect::<Vec<_>>(),
            account.usage().peak,
        ))
    };
    let (want, whole) = run(&new()?, None)?;
    let (got, tiled) = run(&Budgeted::new(new()?), Some(14 * MIB))?;
    assert!(tiled <= 14 * MIB && whole > 18 * MIB, "{tiled} and {whole} bytes");
    assert_near(&got, &want, 2.0 * ROUNDING, &"tiles");
    Ok(())
}
