//! Params, modules and gradients as values.

use autograd::{ErrorKind, Evaluating, Gradients, Layer, Module, Param, Result, Tape, Tensor, checkpoint, from_fn};
use tensor_core::DType;

use crate::support::*;

#[derive(Module)]
struct Inner {
    weight: Param,
    bias: Option<Param>,
    steps: Param,
}

#[derive(Module)]
struct Outer<M> {
    #[module(rename = "fc")]
    head: M,
    blocks: Vec<(usize, M)>,
    #[module(flatten)]
    inline: M,
    #[module(skip)]
    _note: std::time::Duration,
}

fn inner(weight: &Param) -> Inner {
    Inner { weight: weight.clone(), bias: None, steps: Param::buffer(Tensor::scalar(0i64).unwrap()) }
}

fn model() -> Outer<Inner> {
    let (tied, own) = (Param::new(vector(&[1.0, 2.0])), Param::new(vector(&[3.0])));
    Outer { head: inner(&tied), blocks: vec![(7, inner(&own))], inline: inner(&tied), _note: Default::default() }
}

#[test]
fn params_have_dotted_names_and_tied_ones_count_once() {
    let names: Vec<String> = model().named_params().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["fc.weight", "fc.steps", "blocks.0.1.weight", "blocks.0.1.steps", "weight", "steps"]);
    assert_eq!((model().params().len(), model().param_count()), (2, 3));
}

#[test]
fn params_go_to_and_from_a_flat_vector_and_a_copy_is_independent() -> Result<()> {
    let (first, second) = (model(), model());
    first.set_from_flat(&(first.to_flat()? * 2)?)?;
    second.copy_from(&first)?;
    first.head.weight.write()?.as_slice_mut::<f64>()?[0] = -1.0;
    assert_values(first.to_flat(), &[-1.0, 4.0, 6.0]);
    assert_values(second.to_flat(), &[2.0, 4.0, 6.0]);

    second.set_dtype(DType::F32)?;
    assert_eq!((second.head.weight.value().dtype(), second.head.steps.value().dtype()), (DType::F32, DType::I64));
    assert_error(first.copy_from(&second), ErrorKind::Argument, "`fc.weight`, which is f64 [2]");
    assert_error(first.set_from_flat(&vector(&[1.0])), ErrorKind::Shape, "must be [3]");
    assert_error(first.head.weight.set(vector(&[1.0])), ErrorKind::Argument, "modules.rs");
    assert_values(first.to_flat(), &[-1.0, 4.0, 6.0]);
    Ok(())
}

#[test]
fn a_param_that_this_thread_is_writing_is_refused_instead_of_awaited() -> Result<()> {
    let (param, tape) = (Param::new(vector(&[4.0])), Tape::new());
    let writer = param.write()?;
    assert_error(param.set(vector(&[1.0])), ErrorKind::Argument, "still writing the param made at");
    assert_error(tape.param(&param), ErrorKind::Argument, "modules.rs");
    assert!(param.write().is_err() && format!("{param:?}").contains("being written"));
    assert!(std::panic::catch_unwind(|| param.value()).is_err());
    drop(writer);
    param.add_scaled(&param.value(), -0.25)?;
    assert_values(Ok(param.value()), &[3.0]);
    Ok(())
}

#[test]
fn tied_params_get_one_gradient_and_frozen_ones_none() -> Result<()> {
    let (model, tape) = (model(), Tape::new());
    model.blocks.set_frozen(true);
    let loss = ((tape.param(&model.head.weight)? * &model.inline.weight)? * &model.blocks[0].1.weight)?.sum()?;
    // A change between the passes does not reach the gradient.
    model.head.weight.add_scaled(&vector(&[1.0]), 100.0)?;
    let gradients = loss.backward()?;
    assert_values(gradients.of(&model.head.weight), &[6.0, 12.0]);
    assert_error(gradients.of(&model.blocks[0].1.weight), ErrorKind::Gradient, "frozen");
    Ok(())
}

#[test]
fn backward_for_chosen_params_leaves_the_others_out() -> Result<()> {
    let (generator, critic, tape) = (Param::new(vector(&[2.0])), Param::new(vector(&[5.0])), Tape::new());
    let loss = ((tape.watch(vector(&[3.0])) * &generator)? * &critic)?;
    let gradients = loss.backward_for(&generator)?;
    assert_values(gradients.of(&generator), &[15.0]);
    assert_eq!(gradients.len(), 1);
    Ok(())
}

#[test]
fn gradients_from_threads_add_scale_clip_and_split() -> Result<()> {
    let (a, b) = (Param::new(vector(&[3.0])), Param::new(vector(&[4.0])));
    let of_square = |param: &Param| Tape::new().param(param)?.square()?.backward();
    let parts =
        std::thread::scope(|scope| [&a, &b, &a, &b].map(|param| scope.spawn(|| of_square(param)).join().unwrap()));
    let mean = parts.into_iter().try_fold(Gradients::new(), |total, part| total + part?)?.scale(0.5)?;
    assert_eq!(mean.norm()?, 10.0);
    assert_values(mean.clone().clip_norm(20.0)?.of(&a), &[6.0]);
    assert_values(mean.clone().clip_values(7.0)?.of(&b), &[7.0]);

    let mut clipped = mean.clip_norm(1.0)?;
    assert_values(clipped.split_off(&a).of(&a), &[6.0 / (10.0 + 1e-6)]);
    assert!(clipped.get(&a).is_none() && clipped.params().map(|(param, _)| param).eq([&b]));
    assert_error(clipped.insert(&a, vector(&[])), ErrorKind::Gradient, "is f64 [1]");
    clipped.insert(&a, vector(&[f64::NAN]))?;
    assert_error(clipped.clip_norm(1.0), ErrorKind::Numerical, "the norm is NaN");
    Ok(())
}

#[test]
fn a_layer_can_be_held_in_evaluation() -> Result<()> {
    let mode = from_fn(|x| &x * f64::from(x.tape().is_training()));
    let (held, tape): (Box<dyn Layer>, _) = (Box::new(Evaluating(mode)), Tape::new());
    let x = tape.watch(vector(&[1.0]));
    let evaluated = held.forward(x.clone())?;
    assert!(evaluated.wants_gradient());
    assert_eq!((evaluated.item::<f64>()?, mode.forward(x)?.item::<f64>()?), (0.0, 1.0));
    Ok(())
}

#[test]
fn all_uses_of_a_param_are_one_leaf() -> Result<()> {
    let (weight, tape) = (Param::new(vector(&[2.0])), Tape::new());
    let early = tape.param(&weight)?;
    let in_checkpoint = weight.clone();
    let direct = (tape.input(vector(&[3.0])) * &weight)?;
    let loss = (&direct + checkpoint(tape.input(vector(&[10.0])), move |x| x * &in_checkpoint))?;
    let late = tape.param(&weight)?;
    for by_weight in loss.vjp(1.0, &[&early, &late])? {
        assert_values(by_weight.detach(), &[13.0]);
    }
    drop((early, late, direct, loss));
    assert_eq!(tape.report().nodes, 0);
    assert_values(tape.param(&weight)?.square()?.backward()?.of(&weight), &[4.0]);
    Ok(())
}

#[test]
fn watching_an_input_changes_neither_clipping_nor_the_size_of_a_sum() -> Result<()> {
    let weight = Param::new(vector(&[10.0]));
    let step = || -> Result<_> {
        let tape = Tape::new();
        let x = tape.watch(vector(&[0.5]));
        Ok(((&x * &weight)?.backward()?, x.leaf()))
    };
    let (gradients, x) = step()?;
    assert_eq!(gradients.norm()?, 0.5);
    let clipped = gradients.clone().clip_norm(1.0)?.clip_values(1.0)?;
    assert_values(clipped.of(&weight), &[0.5]);
    assert_values(clipped.of(x), &[10.0]);
    assert_values(((Gradients::new() + gradients.clone())? + clipped)?.of(x), &[20.0]);

    let sum = (0..5).try_fold(gradients.clone(), |sum, _| sum + step()?.0)?;
    assert_values(sum.of(&weight), &[3.0]);
    assert_eq!(sum.len(), 1);
    assert_error((sum + gradients.clone())?.of(x), ErrorKind::Gradient, "before you add");

    // With no param, the input is what is trained.
    let mut of_input = gradients;
    of_input.drain_params();
    assert_values(of_input.clip_norm(1.0)?.of(x), &[10.0 / (10.0 + 1e-6)]);
    Ok(())
}

#[test]
fn a_summary_is_a_tree_in_which_a_tied_param_counts_once() {
    let model = model();
    model.blocks.set_frozen(true);
    let expected = "                 shape  dtype  elements  bytes
fc                                    3     24
├─ weight        [2]    f64           2     16
└─ steps         []     i64           1      8  buffer
blocks                                2     16
└─ 0                                  2     16
   └─ 1                               2     16
      ├─ weight  [1]    f64           1      8  frozen
      └─ steps   []     i64           1      8  buffer
weight           [2]    f64           0      0  tied to fc.weight
steps            []     i64           1      8  buffer
3 elements in params, of which 2 are trained; 48 bytes with the buffers";
    assert_eq!(model.summary().to_string(), expected);
}
