//! Errors of layers, losses and training name the line of the user's program.

use autograd::{Gradients, Layer, Result, Tape, Tensor, from_fn};
use ops_nn::data::{Batches, TensorDataset, prefetch};
use ops_nn::{
    Activation, Adam, BatchNorm, Conv, ConvOptions, Linear, Optimizer, Sequential, Weights, cross_entropy, mse,
};
use tensor_core::{DType, RandomStream};

#[track_caller]
fn assert_fails_here<T>(result: Result<T>) {
    let (Err(error), here) = (result, std::panic::Location::caller()) else { panic!("there was no error") };
    assert_eq!((error.line().file(), error.line().line()), (here.file(), here.line()), "{error:?}");
}

#[test]
fn built_in_parts_name_their_caller() -> Result<()> {
    let (random, tape, values) = (&mut RandomStream::new(0), Tape::new(), Tensor::ones([2, 3], DType::F32)?);
    let (x, linear) = (|| tape.watch(values.clone()), Linear::new(4, 1, random)?);
    assert_fails_here(linear.forward(x()));
    assert_fails_here(Conv::new(3, 3, [3], ConvOptions::new(), random)?.forward(x()));
    assert_fails_here((Box::new(BatchNorm::new(5)?) as Box<dyn Layer>).forward(x()));
    assert_fails_here(Sequential::new().then(Activation::Relu).then(BatchNorm::new(5)?).forward(x()));
    assert_fails_here(cross_entropy(x(), Tensor::from_vec(vec![0i64, 7], [2])?));
    assert_fails_here(mse(x(), Tensor::ones([5], DType::F32)?));
    assert_fails_here((&mut Adam::new(&linear, -1.0) as &mut dyn Optimizer).step(Gradients::new()));
    assert_fails_here(Weights::read("no such file"));

    let too_few = Batches::new(TensorDataset::new([values.clone()])?, 3)?.drop_last(true);
    assert_fails_here(prefetch(too_few.steps(0..1), 1)?.next().unwrap());
    Ok(())
}

#[test]
fn a_failure_in_a_sequence_names_the_path_and_the_innermost_line() -> Result<()> {
    let (bad, line) = (from_fn(|x| x.reshape([7])), line!());
    let inner = Sequential::new().then(Linear::new(3, 3, &mut RandomStream::new(0))?).then(bad);
    let (model, tape) = (Sequential::new().then(Activation::Relu).then(inner), Tape::new());
    let shown = format!("{:?}", model.forward(tape.input(Tensor::ones([2, 3], DType::F32)?)).unwrap_err());
    let place = format!("at {}:{line}:", file!());
    assert!(shown.starts_with("layer 1.1: reshape: ") && shown.contains(&place), "{shown}");
    assert!(shown.contains("after the use of `1.0.bias`"), "{shown}");
    Ok(())
}
