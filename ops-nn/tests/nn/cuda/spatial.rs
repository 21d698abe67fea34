//! Convolutions, pooling and upsampling.

use autograd::{Layer, Result, Tape, Tensor};
use ops_nn::{AvgPool, Conv, ConvOptions, Interpolation, MaxPool, Upsample};
use ops_nn::{conv, conv_transpose, global_avg_pool, global_max_pool, pixel_shuffle};
use tensor_core::{DType, Device, RandomStream};

use super::{agree, agree_with, input_gradient, layer_agrees, with_nan};
use crate::support::{assert_fails, normal};

fn check_conv(device: Device, x: &[usize], weight: &[usize], options: ConvOptions, groups: usize) -> Result<()> {
    let inputs = [normal(x, 0), normal(weight, 1), normal(&weight[..1], 2)];
    agree(device, inputs, &|[x, weight, bias]| conv(x, weight, Some(bias), options.groups(groups)))
}

#[test]
#[ignore = "needs a CUDA device"]
fn convolutions_in_tiles_of_every_width() -> Result<()> {
    let device = Device::cuda(0)?;
    let (plain, same) = (ConvOptions::new(), ConvOptions::new().padding(1));
    // Whole packs, with more pixels and more taps than one tile has.
    check_conv(device, &[2, 16, 9, 8], &[68, 16, 3, 3], same, 1)?;
    check_conv(device, &[1, 5, 5, 6, 5], &[19, 5, 3, 3, 3], same, 1)?;
    check_conv(device, &[3, 12, 100], &[14, 6, 5], plain.dilation(3).padding(7), 2)?;
    check_conv(device, &[1, 1, 7, 9], &[33, 1, 1, 1], plain, 1)?;
    check_conv(device, &[5, 24, 200], &[1, 24, 2], plain, 1)
}

#[test]
#[ignore = "needs a CUDA device"]
fn strided_convolutions_reach_every_phase() -> Result<()> {
    let device = Device::cuda(0)?;
    // The stride and the dilation share a factor or not, some phases get no tap, and a stride passes the side.
    for (stride, dilation, kernel, padding) in [(2, 1, 3, 1), (3, 2, 4, 0), (4, 2, 3, 5), (3, 1, 1, 0), (20, 6, 2, 9)] {
        let options = ConvOptions::new().stride(stride).dilation(dilation).padding(padding);
        check_conv(device, &[2, 5, 14], &[4, 5, kernel], options, 1)?;
        check_conv(device, &[2, 4, 14], &[6, 2, kernel], options, 2)?;
    }
    let options = ConvOptions::new().stride([1, 2, 3]).padding([1, 0, 2]);
    check_conv(device, &[1, 8, 3, 5, 7], &[4, 8, 2, 3, 4], options, 1)?;
    for (inputs, outputs) in [(4, 1), (12, 5)] {
        let options = options.output_padding([0, 1, 2]).groups(2);
        let inputs =
            [normal(&[2, inputs, 3, 2, 3], 0), normal(&[inputs, outputs, 2, 3, 4], 1), normal(&[2 * outputs], 2)];
        agree(device, inputs, &|[x, weight, bias]| conv_transpose(x, weight, Some(bias), options))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn convolutions_of_awkward_inputs() -> Result<()> {
    let device = Device::cuda(0)?;
    let (same, random) = (ConvOptions::new().padding(1), &mut RandomStream::new(0));
    check_conv(device, &[2, 37, 6, 7], &[37, 1, 3, 3], same, 37)?;
    for channels in [2, 8] {
        let layer = Conv::new(channels, channels, [3, 3], same, random)?;
        layer_agrees(device, &layer, with_nan(&[2, channels, 5, 4])?)?;
        layer_agrees(device, &layer, normal(&[0, channels, 5, 4], 0))?;
        // The cotangent of a sum is one broadcast number.
        let x = normal(&[1, channels, 3, 4], 0);
        agree_with(device, &layer, [x.clone()], &|[x]| layer.forward(x)?.sum())?;
        agree_with(device, &layer, [x.clone()], &|[x]| input_gradient(x, |x| layer.forward(x)))?;
        let x = x.to_dtype(DType::F32)?.to_device(device)?;
        assert_fails(layer.forward(Tape::new().input(x)), &["conv", "cuda:0", "cpu"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn pooling_and_upsampling() -> Result<()> {
    let device = Device::cuda(0)?;
    let layers: [&dyn Layer; 9] = [
        &MaxPool::new(2),
        &MaxPool::new(3).stride(2).padding(1).ceil_mode(true),
        &MaxPool::new(2).stride(1).dilation(2),
        &AvgPool::new(3).stride(2).padding(1).ceil_mode(true),
        &AvgPool::new(2).stride(3).padding(1).count_include_pad(false),
        &Upsample::by(2, Interpolation::Linear),
        &Upsample::to(7, Interpolation::Nearest),
        &Upsample::to(3, Interpolation::LinearAlignedCorners),
        &Upsample::to(1, Interpolation::Linear),
    ];
    for layer in layers {
        let ties = normal(&[2, 3, 5, 6], 0).sign()?;
        for x in [normal(&[2, 2, 301], 0), ties, with_nan(&[1, 2, 3, 4, 5])?, normal(&[0, 2, 4], 0)] {
            layer_agrees(device, layer, x)?;
        }
        agree(device, [normal(&[1, 2, 5, 4], 0)], &|[x]| input_gradient(x, |x| layer.forward(x)))?;
    }
    // The winner of this window does not fit in a byte.
    layer_agrees(device, &MaxPool::new(300), Tensor::arange(0.0, 600.0, 1.0, DType::F64)?.reshape([1, 1, 600])?)?;
    agree(device, [normal(&[2, 8, 3, 2], 0)], &|[x]| {
        global_avg_pool(pixel_shuffle(x.clone(), 2)?)?.sum()? + global_max_pool(x)
    })
}

#[test]
#[ignore = "needs a CUDA device"]
fn long_sums_do_not_drift() -> Result<()> {
    let device = Device::cuda(0)?;
    crate::spatial::long_sums::check_resampling(device, &[100_000])
}
