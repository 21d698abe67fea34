//! Activations, attention and losses: a function, its value `y`, and the gradients of Σ dy·y.

use autograd::{Layer, Module, Result, Tape, Var};
use harness::{Case, Tolerance, Verdict};
use ops_nn::{Attention, BceWithLogits, CrossEntropy, Dice, Mse, MultiHeadAttention, Reduction};
use tensor_core::{DType, RandomStream, bail};

type Function = for<'t> fn(&Case, Var<'t>) -> Result<Var<'t>>;

pub(crate) fn run(case: &Case) -> Result<Verdict> {
    let function: Function = match case.text("op").unwrap_or_default() {
        "relu" => |_, x| ops_nn::relu(x),
        "leaky_relu" => |case, x| ops_nn::leaky_relu(x, case.option("negative_slope")?),
        "elu" => |case, x| ops_nn::elu(x, case.option("alpha")?),
        "gelu" if case.text("approximate") == Some("tanh") => |_, x| ops_nn::gelu_tanh(x),
        "gelu" => |_, x| ops_nn::gelu(x),
        "silu" => |_, x| ops_nn::silu(x),
        "sigmoid" => |_, x| x.sigmoid(),
        "tanh" => |_, x| x.tanh(),
        "softplus" => |case, x| ops_nn::softplus_with(x, case.option("beta")?, case.option("threshold")?),
        "softmax" => |case, x| ops_nn::softmax(x, case.option::<isize>("dim")?),
        "log_softmax" => |case, x| ops_nn::log_softmax(x, case.option::<isize>("dim")?),
        "cross_entropy" | "nll_loss" => class_loss,
        "mse_loss" => |case, x| Mse::new().reduction(reduction(case)?).forward(x, case.input("target")),
        "binary_cross_entropy_with_logits" => {
            |case, x| BceWithLogits::new().reduction(reduction(case)?).forward(x, case.input("target"))
        }
        "soft_dice" => |case, x| {
            let dice = Dice::new().smoothing(case.option("smoothing")?).divisor(case.option("divisor")?);
            dice.forward(x, case.input("target"))
        },
        "scaled_dot_product_attention" => return attention(case),
        "multi_head_self_attention" => return multi_head(case),
        _ => return Ok(Verdict::Unknown),
    };
    // Rounding inputs that are all far from 0 to `f32` moves a softmax by more than the op may.
    let is_shifted = case.text("op").is_some_and(|op| op.ends_with("softmax"))
        && case.stored("x")?.abs()?.min()?.item::<f64>()? > 100.0;
    let tolerance = Tolerance::Mixed(case.by_dtype(1e-10, if is_shifted { 1e-3 } else { 2e-5 }));
    let tape = Tape::new();
    let x = tape.watch(case.input("x")?);
    compare(case, function(case, x.clone())?, &[("x", x)], &(), tolerance)
}

/// Sets every param of a module to the case's tensor of that name.
pub(crate) fn load(case: &Case, module: &dyn Module) -> Result<()> {
    module.set_dtype(case.dtype())?;
    module.set_device(case.device())?;
    module.named_params().iter().try_for_each(|(name, param)| param.set(case.input(name)?))
}

/// Compares `y` and the gradients of the inputs and the params. No gradient counts as zeros.
pub(crate) fn compare(
    case: &Case,
    y: Var,
    inputs: &[(&str, Var)],
    module: &dyn Module,
    tolerance: Tolerance,
) -> Result<Verdict> {
    case.expect("y", y.value(), tolerance)?;
    let gradients = y.tape().backward_from([(y, case.input("dy")?)])?;
    for (name, input) in inputs {
        case.expect(&format!("grad.{name}"), &gradients.of(input)?, tolerance)?;
    }
    for (name, param) in module.named_params() {
        let gradient = gradients.get(&param).cloned().map_or_else(|| param.value().full_like(0.0), Ok)?;
        case.expect(&format!("grad.{name}"), &gradient, tolerance)?;
    }
    Ok(Verdict::Passed)
}

pub(crate) fn reduction(case: &Case) -> Result<Reduction> {
    match case.text("reduction") {
        Some("mean") => Ok(Reduction::Mean),
        Some("sum") => Ok(Reduction::Sum),
        Some("none") => Ok(Reduction::None),
        other => bail!(Format, "the reduction {other:?} is not known"),
    }
}

fn class_loss<'t>(case: &Case, x: Var<'t>) -> Result<Var<'t>> {
    let mut loss = CrossEntropy::new()
        .reduction(reduction(case)?)
        .ignore_index(case.option::<Option<_>>("ignore_index")?.unwrap_or(-100))
        .label_smoothing(case.option::<Option<_>>("label_smoothing")?.unwrap_or(0.0));
    if case.has("class_weight") {
        loss = loss.class_weights(case.input("class_weight")?);
    }
    let dtype = if case.text("target_kind") == Some("probabilities") { case.dtype() } else { DType::I64 };
    let target = case.input("target")?.to_dtype(dtype);
    if case.text("op") == Some("nll_loss") { loss.nll(x, target) } else { loss.forward(x, target) }
}

fn attention(case: &Case) -> Result<Verdict> {
    let mut attention = Attention::new().scale(case.option("scale")?).causal(case.option("is_causal")?);
    if case.has("mask") {
        attention = attention.mask(case.input("mask")?.to_dtype(DType::Bool)?);
    }
    let tape = Tape::new();
    let (q, k, v) = (tape.watch(case.input("q")?), tape.watch(case.input("k")?), tape.watch(case.input("v")?));
    let y = attention.forward(q.clone(), k.clone(), v.clone())?;
    compare(case, y, &[("q", q), ("k", k), ("v", v)], &(), Tolerance::Mixed(case.by_dtype(1e-10, 5e-5)))
}

fn multi_head(case: &Case) -> Result<Verdict> {
    let tape = Tape::new();
    let x = tape.watch(case.input("x")?);
    let layer = MultiHeadAttention::new(x.length(-1)?, case.option("heads")?, &mut RandomStream::new(0))?;
    load(case, &layer)?;
    compare(case, layer.forward(x.clone())?, &[("x", x)], &layer, Tolerance::Mixed(case.by_dtype(1e-10, 5e-5)))
}
