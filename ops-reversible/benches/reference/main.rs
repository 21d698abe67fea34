//! The reference cases of reversible sequences, whose values come from PyTorch and RevTorch.

mod inner;
#[path = "../common/two_heads.rs"]
mod two_heads;

use std::process::ExitCode;
use std::sync::Arc;

use autograd::{Gradients, Layer, Module, Param, Result, Tape, Tensor, Var};
use harness::{Case, Tolerance, Verdict};
use inner::Inner;
use ops_nn::Sgd;
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::RandomStream;
use two_heads::TwoHeads;

type Named = Vec<(String, Param)>;

fn main() -> ExitCode {
    harness::run_reference(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"), |case| {
        match case.text("op") {
            Some("reversible_sequence") => [false, true].into_iter().try_for_each(|plain| sequence(case, plain))?,
            Some("two_heads") => one_head_used(case)?,
            Some("two_heads_sgd") => one_head_trained(case)?,
            _ => return Ok(Verdict::Unknown),
        }
        Ok(Verdict::Passed)
    })
}

fn sequence(case: &Case, is_plain: bool) -> Result<()> {
    let (order, axis): (Vec<usize>, isize) = (case.option("order")?, case.option("split_dim")?);
    let block = |index: usize| -> Result<_> {
        let inner = |name| Inner::new(case, name, &format!("blocks.{index}.{name}"));
        Ok(Arc::new(AdditiveCoupling::new(inner("f")?, inner("g")?).axis(axis)))
    };
    let blocks: Vec<_> = (0..=order.iter().copied().max().unwrap_or(0)).map(block).collect::<Result<_>>()?;
    let named = load(case, &blocks, |name| format!("blocks.{name}"))?;
    let model = order.iter().map(|&index| Arc::clone(&blocks[index])).collect::<ReversibleSequence>().plain(is_plain);

    // The cases with batch norm or attention have a tighter tolerance.
    let is_tight = case.text("f").is_some_and(|layers| layers.contains("(batch") || layers.contains("attn"));
    let tolerance = Tolerance::Mixed(case.by_dtype(1e-9, if is_tight { 2e-4 } else { 5e-4 }));
    let tape = Tape::new();
    let x = tape.watch(case.input("x")?);
    compare(case, &x, model.forward(x.clone())?, &named, tolerance)
}

fn two_heads(case: &Case) -> Result<(TwoHeads, Named, Tolerance)> {
    let model = TwoHeads::new(&mut RandomStream::new(0))?;
    let named = load(case, &model, |name| name.replace(".0.", "."))?;
    Ok((model, named, Tolerance::Mixed(case.by_dtype(1e-9, 1e-4))))
}

fn one_head_used(case: &Case) -> Result<()> {
    let ((model, named, tolerance), tape) = (two_heads(case)?, Tape::new());
    let x = tape.watch(case.input("x")?);
    let [y, unused] = model.forward(x.clone())?;
    case.expect("y_unused", unused.value(), tolerance)?;
    compare(case, &x, y, &named, tolerance)
}

fn one_head_trained(case: &Case) -> Result<()> {
    let (model, named, tolerance) = two_heads(case)?;
    let (mut optimizer, mut total) = (Sgd::new(&model, case.option("lr")?), Gradients::new());
    for step in 0..case.option("steps")? {
        if case.option("zero_grad")? {
            total = Gradients::new();
        }
        let (tape, at_step) = (Tape::new(), |name: &str| case.stored(name)?.select(0, step));
        let loss = model.train(tape.input(case.input("x")?.select(0, step)?), &mut optimizer, &mut total)?;
        case.compare("loss", &Tensor::scalar(loss)?, &at_step("loss")?, tolerance)?;
        for (name, param) in &named {
            case.compare(name, &param.value(), &at_step(&format!("after.{name}"))?, tolerance)?;
        }
    }
    Ok(())
}

/// Sets the params from the file, and gives them and the buffers with the names that they have there.
fn load(case: &Case, model: &dyn Module, rename: impl Fn(&str) -> String) -> Result<Named> {
    model.set_dtype(case.dtype())?;
    model.set_device(case.device())?;
    let named: Named = model.named_params().into_iter().map(|(name, param)| (rename(&name), param)).collect();
    for (name, param) in named.iter().filter(|(_, param)| !param.is_buffer()) {
        param.set(case.input(name)?)?;
    }
    Ok(named)
}

/// Runs backward, and compares the output, the gradients and the running statistics. A param for which the file
/// has no gradient must get none.
fn compare<'t>(case: &Case, x: &Var<'t>, y: Var<'t>, named: &Named, tolerance: Tolerance) -> Result<()> {
    case.expect("y", y.value(), tolerance)?;
    let gradients = x.tape().backward_from([(y, case.input("dy")?)])?;
    case.expect("grad.x", &gradients.of(x)?, tolerance)?;
    for (name, param) in named {
        let of_param = format!("grad.{name}");
        if case.has(&of_param) {
            case.expect(&of_param, &gradients.of(param)?, tolerance)?;
        } else if param.is_buffer() && param.value().dtype().is_float() {
            case.expect(&format!("{name}_after"), &param.value(), tolerance)?;
        } else {
            case.require(gradients.get(param).is_none(), format_args!("`{name}` got a gradient"))?;
        }
    }
    Ok(())
}
