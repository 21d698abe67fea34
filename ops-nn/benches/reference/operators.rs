//! Operators on the inputs of PyTorch's own tests. A case has inputs `x0…`, outputs `y0…`, and perhaps `dy0…` and `dx0…`.

use autograd::{Combine, Layer, Result, Tape, Tensor, Var, einsum};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{Activate, BceWithLogits, ConvOptions, Embedding, Interpolation, KlDiv, RmsNorm, SmoothL1, Upsample};
use tensor_core::{Padding, RandomStream, Side, Triangle, bail};

use crate::ops::reduction;

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    let Some(name) = case.text("operator") else { return Ok(Verdict::Unknown) };
    let tape = Tape::new();
    let watch = |x: Tensor| if x.dtype().is_float() { tape.watch(x) } else { tape.input(x) };
    let inputs: Vec<Var> = (0..).map_while(|index| case.input(&format!("x{index}")).ok()).map(watch).collect();
    let embedding = if name == "embedding" { Some(embedding(case, &inputs[0])?) } else { None };
    let outputs = match &embedding {
        Some(layer) => vec![layer.forward(inputs[1].clone())?],
        None => call(case, name, &inputs)?,
    };
    // The error of a factorisation goes by the whole matrix.
    let is_matrix = ["inv", "solve_triangular", "qr", "eigh", "svd"].contains(&name);
    let tolerance = if is_matrix { Tolerance::OfLargest } else { Tolerance::Mixed }(case.by_dtype(1e-10, 2e-5));
    case.require(!case.has(&format!("y{}", outputs.len())), "an output is missing")?;
    let mut seeds = Vec::new();
    for (index, output) in outputs.into_iter().enumerate() {
        case.expect(&format!("y{index}"), output.value(), tolerance)?;
        seeds.extend(case.input(&format!("dy{index}")).ok().map(|cotangent| (output, cotangent)));
    }
    if !seeds.is_empty() {
        let gradients = tape.backward_from(seeds)?;
        for (index, input) in inputs.iter().enumerate().filter(|(index, _)| case.has(&format!("dx{index}"))) {
            let found = embedding.as_ref().map_or_else(|| gradients.get(input), |layer| gradients.get(&layer.weight));
            let gradient = found.cloned().map_or_else(|| input.value().full_like(0.0), Ok)?;
            case.expect(&format!("dx{index}"), &gradient, tolerance)?;
        }
    }
    Ok(Verdict::Passed)
}

/// A layer with this table, which then stands for the layer's param.
fn embedding(case: &Case, table: &Var) -> Result<Embedding> {
    let layer = Embedding::new(table.length(0)?, table.length(1)?, &mut RandomStream::new(0))?;
    let layer = layer.padding_index(case.option("offset")?)?;
    autograd::Module::set_dtype(&layer, case.dtype())?;
    autograd::Module::set_device(&layer, case.device())?;
    layer.weight.set(table.value().clone())?;
    Ok(layer)
}

fn call<'t>(case: &Case, name: &str, inputs: &[Var<'t>]) -> Result<Vec<Var<'t>>> {
    let (x, other, tape) = (inputs[0].clone(), || inputs[1].clone(), inputs[0].tape());
    let (axis, offset) = (|| case.option::<isize>("axis"), || case.option::<isize>("offset"));
    let (sizes, flag, mode) =
        (|| case.option::<Vec<usize>>("sizes"), || case.option::<bool>("flag"), case.text("mode").unwrap_or_default());
    let y = match name {
        "rsqrt" => x.rsqrt(),
        "tan" => x.tan(),
        "asin" => x.asin(),
        "acos" => x.acos(),
        "atanh" => x.atanh(),
        "ceil" => x.ceil(),
        "nan_to_num" => x.nan_to_num(),
        "atan2" => x.atan2(other()),
        "remainder" => x.remainder(other()),
        "einsum" => einsum(mode, inputs.to_vec()),
        "roll" => x.roll(axis()?, offset()?),
        "tril" => x.tril(offset()?),
        "triu" => x.triu(offset()?),
        "unbind" => return x.unbind(axis()?),
        "unfold" => x.unfold(axis()?, sizes()?[0], sizes()?[1]),
        "repeat_interleave" => x.repeat_interleave(axis()?, inputs[1].value()),
        "__getitem__" => x.index_by(axis()?, &inputs[1..].iter().map(Var::value).collect::<Vec<_>>()),
        "scatter_reduce" => {
            let combine = match mode {
                "sum" => Combine::Sum,
                "mean" => Combine::Mean,
                "amax" => Combine::Max,
                _ => Combine::Min,
            };
            x.scatter_reduce(axis()?, inputs[2].value(), other(), combine, flag()?)
        }
        "cumprod" => x.cumprod(axis()?),
        "searchsorted" => {
            Ok(tape.input(x.value().search_sorted(inputs[1].value(), if flag()? { Side::Right } else { Side::Left })?))
        }
        "median" if case.text("axis").is_none() => x.median(),
        "median" => Ok(x.median_with_indices(axis()?)?.0),
        "quantile" => x.quantile(axis()?, case.option("number")?),
        "unique" => {
            return x.value().unique().map(|it| [it.values, it.inverse, it.counts].map(|part| tape.input(part)).into());
        }
        "cross" => x.cross(other(), axis()?),
        "normalize" => x.normalize(axis()?),
        "cosine_similarity" => x.cosine_similarity(other(), axis()?),
        "vector_norm" => x.p_norm_over(&case.option::<Vec<isize>>("axes")?[..], mode.parse().unwrap_or(f64::NAN)),
        "inv" => x.inverse(),
        "slogdet" => return x.slogdet().map(|(sign, size)| vec![tape.input(sign), size]),
        "solve_triangular" => x.solve_triangular(other(), if flag()? { Triangle::Upper } else { Triangle::Lower }),
        "qr" => return x.qr().map(|(q, r)| vec![q, r]),
        "eigh" => return (x.clone().transpose(-1, -2)? + x)?.eigh().map(|(values, vectors)| vec![values, vectors]),
        "svd" => return x.svd().map(|(u, s, v)| vec![u, s, v]),
        "prelu" => x.prelu(other()),
        "glu" => x.glu(axis()?),
        "pad" => x.pad(&case.option::<Vec<[usize; 2]>>("sizes")?, Padding::Circular),
        "conv1d" | "conv2d" | "conv3d" => ops_nn::conv(
            x,
            other(),
            None,
            ConvOptions::new().same_padding().dilation(&sizes()?[..]).groups(case.option("offset")?),
        ),
        _ if name.starts_with("adaptive_avg") => ops_nn::adaptive_avg_pool(x, &sizes()?[..]),
        _ if name.starts_with("adaptive_max") => ops_nn::adaptive_max_pool(x, &sizes()?[..]),
        "interpolate" => {
            let interpolation = match (mode, flag()?) {
                ("area", _) => Interpolation::Area,
                ("bicubic", false) => Interpolation::Cubic,
                ("bicubic", true) => Interpolation::CubicAlignedCorners,
                _ => Interpolation::NearestExact,
            };
            Upsample::to(&sizes()?[..], interpolation).forward(x)
        }
        "rms_norm" => RmsNorm::new(&sizes()?[..])?.epsilon(1e-3).without_affine().forward(x),
        "binary_cross_entropy_with_logits" => {
            BceWithLogits::new().reduction(reduction(case)?).positive_weights(case.input("x2")?).forward(x, other())
        }
        "smooth_l1_loss" => {
            SmoothL1::new().reduction(reduction(case)?).beta(case.option("number")?).forward(x, other())
        }
        "kl_div" => KlDiv::new().reduction(reduction(case)?).log_target(flag()?).forward(x, other()),
        _ => bail!(Format, "the operator {name} is not known"),
    };
    Ok(vec![y?])
}
