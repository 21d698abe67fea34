//! The ops that reduce along the way: norms, softmax and attention.

use autograd::{Layer, Module, Result, Tape, Tensor};
use ops_nn::{
    Attention, BatchNorm, GroupNorm, Init, InstanceNorm, LayerNorm, MultiHeadAttention, log_softmax, softmax,
};
use tensor_core::{DType, Device, RandomStream};

use super::{agree, agree_with, input_gradient, layer_agrees, with_nan};
use crate::support::{assert_fails, normal};

/// Checks a norm with random params in both modes, in place, and with each subset of its gradients.
fn check_norm(device: Device, norm: &dyn Layer, x: Tensor) -> Result<()> {
    let (params, random) = (norm.params(), &mut RandomStream::new(0));
    params.iter().try_for_each(|param| Init::Normal { mean: 1.0, deviation: 1.0 }.apply(param, random))?;
    layer_agrees(device, norm, x.clone())?;
    agree_with(device, norm, [x.clone()], &|[x]| x.tape().with_training(false, || norm.forward((x * 1.0)?)? * 2.0))?;
    if x.len() < 100 && !params.is_empty() {
        agree_with(device, norm, [x.clone()], &|[x]| input_gradient(x, |x| norm.forward(x)))?;
        params[0].set_frozen(true);
        agree_with(device, norm, [x.clone()], &|[x]| norm.forward(x.stop_gradient()))?;
        norm.set_frozen(true);
        layer_agrees(device, norm, x)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn norms_over_channels() -> Result<()> {
    let device = Device::cuda(0)?;
    let offset = (normal(&[2, 2, 1100], 0) + 1000.0)?;
    for x in [normal(&[3, 6, 5], 0), normal(&[2, 38, 3, 2, 7], 0), offset, with_nan(&[2, 4, 3])?, normal(&[0, 4, 3], 0)]
    {
        let channels = x.shape()[1];
        check_norm(device, &BatchNorm::new(channels)?, x.clone())?;
        check_norm(device, &GroupNorm::new(2, channels)?, x.clone())?;
        check_norm(device, &InstanceNorm::new(channels)?.with_running_statistics()?, x)?;
    }
    check_norm(device, &BatchNorm::new(3)?, normal(&[9, 3], 0))?;
    let x = Tensor::zeros_on([2, 3], DType::F32, device)?;
    assert_fails(BatchNorm::new(3)?.without_affine().forward(Tape::new().input(x)), &["batch_norm", "cuda:0", "cpu"]);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn layer_norm() -> Result<()> {
    let device = Device::cuda(0)?;
    let offset = (normal(&[2, 700], 0) + 1000.0)?;
    for x in [normal(&[3, 2, 7], 0), normal(&[37, 65], 0), offset, with_nan(&[3, 5])?, normal(&[0, 4], 0)] {
        check_norm(device, &LayerNorm::new(&x.shape()[1..])?, x)?;
    }
    check_norm(device, &LayerNorm::new([1])?.without_affine(), normal(&[30, 1], 0))?;
    let scaled = LayerNorm::new([1])?;
    Init::Constant(3.7).apply(&scaled.params()[0], &mut RandomStream::new(0))?;
    layer_agrees(device, &scaled, normal(&[30, 1], 0))
}

#[test]
#[ignore = "needs a CUDA device"]
fn softmax_along_every_axis() -> Result<()> {
    let device = Device::cuda(0)?;
    let hidden = Tensor::from_slice(&[f64::NEG_INFINITY, 0.0, 80.0, -80.0, 1e4, 1e4], [3, 2])?;
    for x in [normal(&[3, 5, 37], 0), normal(&[2, 600], 0), hidden, with_nan(&[4, 3])?, normal(&[0, 3], 0)] {
        for axis in 0..x.rank() {
            agree(device, [x.clone()], &|[x]| softmax(x, axis))?;
            agree(device, [x.clone()], &|[x]| log_softmax((x * 1.0)?, axis)? * 2.0)?;
        }
    }
    agree(device, [normal(&[2, 3], 0)], &|[x]| input_gradient(x, |x| softmax(x, 1)))
}

#[test]
#[ignore = "needs a CUDA device"]
fn attention_across_tiles() -> Result<()> {
    let device = Device::cuda(0)?;
    let check = |[queries, keys, width, value_width]: [usize; 4], batch: &[usize], is_causal, mask: Option<Tensor>| {
        let rows = |count: usize, width: usize, seed| normal(&[batch, &[count, width]].concat(), seed);
        agree(device, [rows(queries, width, 0), rows(keys, width, 1), rows(keys, value_width, 2)], &|[q, k, v]| {
            let attention = Attention::new().causal(is_causal);
            match &mask {
                Some(mask) => attention.mask(mask.to_device(q.value().device())?).forward(q, k, v),
                None => attention.forward(q, k, v),
            }
        })
    };
    let mask = |shape: &[usize]| normal(shape, 3).greater(0.0).map(Some);
    check([70, 131, 5, 3], &[], false, None)?;
    check([130, 67, 3, 2], &[1], true, mask(&[67])?)?;
    check([3, 5, 67, 70], &[2], true, None)?;
    // Some of these queries see no key.
    check([6, 2, 4, 4], &[2, 2], false, mask(&[2, 1, 6, 2])?)?;
    check([6, 3, 1, 1], &[2], false, mask(&[6, 1])?)?;
    for sizes in [[0, 3, 2, 2], [3, 0, 2, 2], [3, 3, 0, 2], [3, 3, 2, 0]] {
        check(sizes, &[2], false, None)?;
    }
    let tape = Tape::new();
    let empty = tape.watch(Tensor::zeros_on([1 << 38, 2, 0], DType::F32, device)?);
    let y = Attention::new().forward(empty.clone(), empty.clone(), empty.clone())?;
    assert_eq!(tape.backward_from([(y, empty.value().clone())])?.of(&empty)?.shape(), empty.shape());
    let inputs = [with_nan(&[2, 3, 2])?, normal(&[2, 4, 2], 1), normal(&[2, 4, 2], 2)];
    agree(device, inputs, &|[q, k, v]| Attention::new().forward(q, k, v))?;
    layer_agrees(device, &MultiHeadAttention::new(6, 2, &mut RandomStream::new(0))?.causal(true), normal(&[1, 4, 6], 0))
}

#[test]
#[ignore = "needs a CUDA device"]
fn padding_reaches_no_result_of_attention() -> Result<()> {
    let device = Device::cuda(0)?;
    crate::masked::check_attention(device, 70)
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_batch_that_is_not_finite_moves_no_statistics() -> Result<()> {
    let device = Device::cuda(0)?;
    crate::norms::check_that_bad_batches_are_not_tracked(device)
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_parts_of_pretrained_models() -> Result<()> {
    let device = Device::cuda(0)?;
    layer_agrees(device, &ops_nn::RmsNorm::new([70])?.epsilon(1e-6), normal(&[3, 70], 1))?;
    layer_agrees(device, &ops_nn::Rotary::new(4)?, normal(&[2, 3, 6], 1))?;
    for bias in [&[4, 66, 70][..], &[2, 1, 1, 70]] {
        let inputs = [normal(&[2, 4, 66, 3], 1), normal(&[2, 2, 70, 3], 2), normal(&[2, 2, 70, 2], 3), normal(bias, 4)];
        agree(device, inputs, &|[q, k, v, bias]| {
            Attention::new().causal(true).dropout(0.3).forward_with_bias(q, k, v, bias)
        })?;
    }
    crate::precision::layers_take_halves(device)
}
