//! Sums of one value over a whole volume, where a running sum in `f32` drifts the most.

use autograd::{Layer, Result, Tape, Tensor};
use ops_nn::{AvgPool, ConvOptions, Dice, Interpolation, Upsample, conv, global_avg_pool};
use tensor_core::{DType, Device};

use crate::support::{assert_relatively_close, numbers};

const SCAN: [usize; 3] = [155, 240, 240];

fn constant(value: f64, channels: usize, sides: &[usize]) -> Result<Tensor> {
    Tensor::full([], value, DType::F32)?.expand([&[1, channels], sides].concat())
}

pub(crate) fn check_resampling(device: Device, sides: &[usize]) -> Result<()> {
    let (tape, x) = (Tape::new(), constant(0.1, 1, sides)?.to_device(device)?);
    let mean = AvgPool::new(sides).forward(tape.input(x.clone()))?;
    assert_relatively_close(&numbers(mean.value()), &[0.1], 1e-5);
    let pixel = tape.watch(constant(1.0, 1, &vec![1; sides.len()])?.to_device(device)?);
    let y = Upsample::to(sides, Interpolation::Nearest).forward(pixel.clone())?;
    assert_relatively_close(
        &numbers(&tape.backward_from([(y, x.clone())])?.of(&pixel)?),
        &[0.1 * x.len() as f64],
        1e-5,
    );
    Ok(())
}

#[test]
fn pooling_resizing_and_dice_do_not_drift() -> Result<()> {
    check_resampling(Device::CPU, &SCAN)?;
    check_resampling(Device::CPU, &[1 << 20])?;
    let (tape, count) = (Tape::new(), SCAN.iter().product::<usize>() as f64);
    let x = tape.input(constant(0.1, 1, &SCAN)?);
    assert_relatively_close(&numbers(global_avg_pool(x.clone())?.value()), &[0.1], 1e-6);
    assert_relatively_close(&numbers(Dice::new().forward(x, 1.0)?.value()), &[0.9 * count / (1.1 * count + 1.0)], 1e-6);
    Ok(())
}

/// With this many groups, one job sums all pixels of a weight.
#[test]
fn the_gradients_of_a_convolutions_params_do_not_drift() -> Result<()> {
    let (tape, groups, sides) = (Tape::new(), 33, [1000, 1000]);
    let weight = tape.watch(Tensor::ones([groups, 2, 1, 1], DType::F32)?);
    let bias = tape.watch(Tensor::zeros([groups], DType::F32)?);
    let x = tape.input(constant(1.0, 2 * groups, &sides)?);
    let y = conv(x, weight.clone(), Some(bias.clone()), ConvOptions::new().groups(groups))?;
    let gradients = tape.backward_from([(y, constant(0.1, groups, &sides)?)])?;
    for gradient in [gradients.of(&weight)?, gradients.of(&bias)?] {
        assert_relatively_close(&numbers(&gradient), &vec![1e5; gradient.len()], 1e-5);
    }
    Ok(())
}
