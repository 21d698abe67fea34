//! Convolutions, pooling and upsampling: the forward pass and all gradients, for a given cotangent.
//!
//! The channels lie last in memory, as they do after any convolution. Each name with `-first` appended has them first.

use autograd::{Layer, Result, Tape, Tensor};
use harness::{Timer, Workload, device, sized};
use ops_nn::{AvgPool, Conv, ConvOptions, Interpolation, MaxPool, Upsample};
use tensor_core::{DType, RandomStream, ensure};

type Make = fn(&mut RandomStream) -> Result<Box<dyn Layer>>;

/// The name, the input's shape and the layer. Only the first two run without being named.
#[rustfmt::skip]
const LAYERS: &[(&str, &[usize], Make)] = &[
    ("conv2d", &[16, 64, 56, 56], |random| plain(64, 64, &[3, 3], same(), random)),
    ("conv3d", &[1, 32, 48, 48, 48], |random| plain(32, 32, &[3, 3, 3], same(), random)),
    ("conv2d-16", &[8, 16, 64, 64], |random| plain(16, 16, &[3, 3], same(), random)),
    ("conv3d-30", &[1, 30, 32, 32, 32], |random| plain(30, 30, &[3, 3, 3], same(), random)),
    ("conv3d-120", &[1, 120, 16, 16, 16], |random| plain(120, 120, &[3, 3, 3], same(), random)),
    ("conv2d-256", &[16, 256, 14, 14], |random| plain(256, 256, &[3, 3], same(), random)),
    ("conv2d-512", &[16, 512, 7, 7], |random| plain(512, 512, &[3, 3], same(), random)),
    ("conv2d-odd", &[5, 37, 45, 51], |random| plain(37, 43, &[3, 3], same(), random)),
    ("conv2d-one", &[64, 1, 28, 28], |random| plain(1, 32, &[3, 3], same(), random)),
    ("conv2d-three", &[8, 3, 224, 224], |random| plain(3, 64, &[7, 7], same().padding(3).stride(2), random)),
    ("conv2d-stride", &[16, 64, 56, 56], |random| plain(64, 128, &[3, 3], same().stride(2), random)),
    ("conv2d-pointwise", &[16, 64, 56, 56], |random| plain(64, 128, &[1, 1], ConvOptions::new(), random)),
    ("conv2d-depthwise", &[16, 96, 56, 56], |random| plain(96, 96, &[3, 3], same().groups(96), random)),
    ("conv2d-narrow", &[16, 3, 128, 128], |random| plain(3, 3, &[3, 3], same(), random)),
    ("conv2d-to-one", &[16, 32, 64, 64], |random| plain(32, 1, &[3, 3], same(), random)),
    ("conv2d-grouped", &[16, 128, 28, 28], |random| plain(128, 128, &[3, 3], same().groups(32), random)),
    ("conv2d-dilated", &[8, 64, 56, 56], |random| plain(64, 64, &[3, 3], same().padding(4).dilation(4), random)),
    ("conv3d-stem", &[1, 4, 48, 48, 48], |random| plain(4, 60, &[3, 3, 3], same(), random)),
    ("conv2d-single", &[1, 64, 56, 56], |random| plain(64, 64, &[3, 3], same(), random)),
    ("conv2d-transposed", &[16, 64, 28, 28], |random| Ok(Box::new(Conv::transposed(64, 32, [4, 4], same().stride(2), random)?))),
    ("conv1d", &[16, 64, 2048], |random| plain(64, 64, &[5], same().padding(2), random)),
    ("max-pool2d", &[16, 64, 112, 112], |_| Ok(Box::new(MaxPool::new(3).stride(2).padding(1)))),
    ("max-pool3d", &[1, 60, 64, 64, 64], |_| Ok(Box::new(MaxPool::new(2)))),
    ("avg-pool2d", &[16, 64, 112, 112], |_| Ok(Box::new(AvgPool::new(2)))),
    ("upsample3d", &[1, 60, 32, 32, 32], |_| Ok(Box::new(Upsample::by(2, Interpolation::Linear)))),
];

pub(crate) fn workloads() -> Vec<Workload> {
    let mut workloads = Vec::new();
    for (index, &(name, shape, make)) in LAYERS.iter().enumerate() {
        let last = Workload::new(name, move |timer| time(timer, shape, -1, make));
        let first = Workload::new(format!("{name}-first"), move |timer| time(timer, shape, 1, make));
        let both = [if index < 2 { last } else { last.only_by_name() }, first.only_by_name()];
        workloads.extend(both.map(|workload| workload.on_cuda().when_emulated("one sample, with sides of 6")));
    }
    workloads
}

fn same() -> ConvOptions {
    ConvOptions::new().padding(1)
}

fn plain(
    inputs: usize,
    outputs: usize,
    kernel: &[usize],
    options: ConvOptions,
    random: &mut RandomStream,
) -> Result<Box<dyn Layer>> {
    Ok(Box::new(Conv::new(inputs, outputs, kernel, options, random)?))
}

fn time(timer: &mut Timer, shape: &[usize], channel_axis: isize, make: Make) -> Result<()> {
    let mut random = RandomStream::new(0);
    let layer = make(&mut random)?;
    layer.set_device(device())?;
    let small = [&[1, shape[1]], &[6; 3][..shape.len() - 2]].concat();
    let mut draw = |shape: &[usize]| {
        random.normal_on(shape, DType::F32, device())?.move_axis(1, channel_axis)?.copy()?.move_axis(channel_axis, 1)
    };
    let x = draw(sized(shape, &small))?;
    let dy = draw(layer.forward(Tape::inference().input(x.clone()))?.shape())?;
    let (y, dx, gradients) = timer.time(|| {
        let tape = Tape::new();
        let x = tape.watch(x.clone());
        let y = layer.forward(x.clone())?;
        let gradients = tape.backward_from([(y.clone(), dy.clone())])?;
        Ok((y.detach()?, gradients.of(&x)?, gradients))
    })?;
    let params = layer.params();
    let values: Vec<Tensor> = params.iter().map(|param| param.value()).collect();
    timer.show_inputs([&x, &dy].into_iter().chain(&values))?;
    let of_params = params.iter().map(|param| gradients.of(param)).collect::<Result<Vec<_>>>()?;
    timer.show_results([&dx, &y].into_iter().chain(&of_params))?;

    // Scaling the bias and either other operand scales y. So Σ y·dy is the sum of their products with their gradients.
    let dot = |a: &Tensor, b: &Tensor| (a.to_dtype(DType::F64)? * b.to_dtype(DType::F64)?)?.sum()?.item::<f64>();
    let (mut terms, mut bias_term) = (vec![dot(&x, &dx)?], 0.0);
    if let [weight, bias] = &params[..] {
        terms.push(dot(&weight.value(), &gradients.of(weight)?)?);
        bias_term = dot(&bias.value(), &gradients.of(bias)?)?;
    }
    let (expected, size) = (dot(&y, &dy)? - bias_term, dot(&y, &y)?.sqrt());
    let holds = size > 1.0 && terms.iter().all(|term| (term - expected).abs() < 1e-4 * size);
    ensure!(holds, Check, "the products with the gradients are {terms:?}, not {expected}");
    Ok(())
}
