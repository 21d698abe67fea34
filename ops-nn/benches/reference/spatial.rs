//! Convolutions, pooling and upsampling, each with its channels first and last in memory.

use autograd::{Layer, Result, Tape, Tensor, Var};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{AvgPool, ConvOptions, Interpolation, MaxPool, Sides, Upsample, conv, conv_transpose};

type Function = for<'t> fn(&Case, Vec<Var<'t>>) -> Result<Var<'t>>;

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    let (function, for_f32): (Function, f64) = match case.text("op").unwrap_or_default() {
        "conv1d" | "conv2d" | "conv3d" => (convolve, 5e-5),
        "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d" => (convolve, 5e-5),
        "max_pool1d" | "max_pool2d" | "max_pool3d" => (max_pool, 2e-5),
        "avg_pool1d" | "avg_pool2d" | "avg_pool3d" => (avg_pool, 2e-5),
        "interpolate" => (upsample, 2e-5),
        _ => return Ok(Verdict::Unknown),
    };
    let tolerance = Tolerance::Mixed(case.by_dtype(1e-10, for_f32));
    let names: Vec<&str> = ["x", "weight", "bias"].into_iter().filter(|name| case.has(name)).collect();
    for channel_axis in [1, -1] {
        let input = |name: &str| -> Result<Tensor> {
            let value = case.input(name)?;
            if value.rank() == 1 {
                Ok(value)
            } else {
                value.move_axis(1, channel_axis)?.copy()?.move_axis(channel_axis, 1)
            }
        };
        let tape = Tape::new();
        let inputs: Vec<Var> = names.iter().map(|name| Ok(tape.watch(input(name)?))).collect::<Result<_>>()?;
        let y = function(case, inputs.clone())?;
        case.expect("y", y.value(), tolerance)?;
        let gradients = tape.backward_from([(y, input("dy")?)])?;
        for (name, input) in names.iter().zip(&inputs) {
            case.expect(&format!("grad.{name}"), &gradients.of(input)?, tolerance)?;
        }
    }
    Ok(Verdict::Passed)
}

/// An option that is one number, or a list with one for each axis.
fn sides(case: &Case, key: &str) -> Result<Option<Sides>> {
    match case.option::<usize>(key) {
        Ok(all) => Ok(Some(all.into())),
        Err(_) => Ok(case.option::<Option<Vec<usize>>>(key)?.map(|each| each[..].into())),
    }
}

fn sides_or(case: &Case, key: &str, absent: impl Into<Sides>) -> Result<Sides> {
    Ok(sides(case, key)?.unwrap_or(absent.into()))
}

fn convolve<'t>(case: &Case, inputs: Vec<Var<'t>>) -> Result<Var<'t>> {
    let options = ConvOptions::new()
        .stride(sides_or(case, "stride", 1)?)
        .padding(sides_or(case, "padding", 0)?)
        .dilation(sides_or(case, "dilation", 1)?)
        .output_padding(sides_or(case, "output_padding", 0)?)
        .groups(case.option("groups")?);
    let function = if case.option::<String>("op")?.contains("transpose") { conv_transpose } else { conv };
    function(inputs[0].clone(), inputs[1].clone(), inputs.get(2).cloned(), options)
}

fn max_pool<'t>(case: &Case, inputs: Vec<Var<'t>>) -> Result<Var<'t>> {
    let kernel = sides_or(case, "kernel_size", 0)?;
    MaxPool::new(kernel)
        .stride(sides_or(case, "stride", kernel)?)
        .padding(sides_or(case, "padding", 0)?)
        .dilation(sides_or(case, "dilation", 1)?)
        .ceil_mode(case.option("ceil_mode")?)
        .forward(inputs[0].clone())
}

fn avg_pool<'t>(case: &Case, inputs: Vec<Var<'t>>) -> Result<Var<'t>> {
    let kernel = sides_or(case, "kernel_size", 0)?;
    AvgPool::new(kernel)
        .stride(sides_or(case, "stride", kernel)?)
        .padding(sides_or(case, "padding", 0)?)
        .ceil_mode(case.option("ceil_mode")?)
        .count_include_pad(case.option("count_include_pad")?)
        .forward(inputs[0].clone())
}

fn upsample<'t>(case: &Case, inputs: Vec<Var<'t>>) -> Result<Var<'t>> {
    let interpolation = match (case.option::<String>("mode")?.as_str(), case.option("align_corners")?) {
        ("nearest", _) => Interpolation::Nearest,
        ("linear" | "bilinear" | "trilinear", Some(true)) => Interpolation::LinearAlignedCorners,
        ("linear" | "bilinear" | "trilinear", _) => Interpolation::Linear,
        (mode, _) => tensor_core::bail!(Format, "the mode `{mode}` is not known"),
    };
    let layer = match sides(case, "size")? {
        Some(size) => Upsample::to(size, interpolation),
        None => Upsample::by(sides_or(case, "scale_factor", 0)?, interpolation),
    };
    layer.forward(inputs[0].clone())
}
