use autograd::check::GradientCheck;
use autograd::{Layer, Module, Param, Result, Tape, Tensor, Var};
use ops_nn::{Activation, Dropout, Embedding, Linear, LstmCell, MultiHeadAttention, Sequential, linear};
use tensor_core::{DType, RandomStream};

use crate::support::{
    assert_close, assert_fails, check_levels, check_op, contents, normal, numbers, value_and_gradients,
};

#[test]
fn linear_takes_any_leading_axes() -> Result<()> {
    for shape in [&[4][..], &[5, 4], &[2, 3, 4]] {
        let inputs = [normal(shape, 1), normal(&[3, 4], 2), normal(&[3], 3)];
        let want = ((inputs[0].unsqueeze(-2)? * &inputs[1])?.sum_over(-1)? + &inputs[2])?;
        assert_close(&value_and_gradients(&inputs, &|[x, w, b]| linear(x, w, Some(b)))?[0], &numbers(&want), 1e-14);
        check_op(2, inputs, &|[x, w, b]| linear(x, w, Some(b)))?;
    }
    let empty = value_and_gradients(&[normal(&[0, 4], 1), normal(&[3, 4], 2)], &|[x, w]| linear(x, w, None))?;
    assert_eq!(empty[2], [0.0; 12]);
    Ok(())
}

#[test]
fn a_sequence_numbers_its_params_and_its_errors() -> Result<()> {
    let random = &mut RandomStream::new(0);
    let model = Sequential::new().then(Linear::new(4, 8, random)?).then(Activation::Relu);
    let model = model.then(Linear::new(7, 1, random)?.without_bias());
    let names: Vec<_> = model.named_params().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["0.weight", "0.bias", "2.weight"]);
    let tape = Tape::new();
    assert_fails(model.forward(tape.input(Tensor::zeros([2, 4], DType::F32)?)), &["layer 2: linear", "7", "[2, 8]"]);
    assert_fails(Linear::new(usize::MAX, 2, random), &["linear"]);
    Ok(())
}

#[test]
fn dropout_keeps_the_mean_and_stores_no_mask() -> Result<()> {
    let (tape, dropout) = (Tape::seeded(0, 0), Dropout::new(0.25)?);
    let x = tape.watch(Tensor::ones([100_001], DType::F64)?);
    let y = dropout.forward(x.clone())?;
    assert_eq!(tape.report().bytes, 0);
    let values = y.to_vec::<f64>()?;
    assert!(values.iter().all(|&value| value == 0.0 || value == 1.0 / 0.75));
    assert!((y.value().mean()?.item::<f64>()? - 1.0).abs() < 0.01);
    assert_ne!(values[..1000], values[32768..33768]);
    assert_ne!(dropout.forward(x.clone())?.to_vec::<f64>()?, values);
    assert_eq!(y.sum()?.backward()?.of(&x)?.to_vec::<f64>()?, values);
    check_levels(&[normal(&[70_000], 1)], &|[x]| dropout.forward(x))
}

#[test]
fn dropout_has_its_edge_cases() -> Result<()> {
    let (x, inference) = (normal(&[6, 7, 2, 3], 1), Tape::inference());
    for dropout in [Dropout::new(0.5)?, Dropout::channels(0.5)?] {
        check_op(2, [x.clone()], &|[x]| dropout.forward(x)?.square())?;
        assert_eq!(dropout.forward(inference.input(x.clone()))?.to_vec::<f64>()?, numbers(&x));
        assert_eq!(value_and_gradients(&[normal(&[0, 2], 1)], &|[x]| dropout.forward(x))?, [[0.0; 0]; 2]);
    }
    let channels = value_and_gradients(&[x.full_like(1.0)?], &|[x]| Dropout::channels(0.5)?.forward(x))?.remove(0);
    assert!(channels.chunks(6).all(|channel| channel == [0.0; 6] || channel == [2.0; 6]));
    assert!(channels.contains(&0.0) && channels.contains(&2.0));
    assert!(value_and_gradients(&[x], &|[x]| Dropout::new(1.0)?.forward(x))?.concat().iter().all(|&y| y == 0.0));
    assert_fails(Dropout::new(f64::NAN), &["dropout", "NaN"]);
    assert_fails(Dropout::channels(0.5)?.forward(inference.input(normal(&[3], 0))), &["dropout", "[3]"]);
    Ok(())
}

#[test]
fn an_embedding_adds_the_gradients_of_repeats() -> Result<()> {
    let (embedding, tape) = (Embedding::new(3, 2, &mut RandomStream::new(0))?, Tape::new());
    let look_up = |indices: Result<Tensor>| embedding.forward(tape.input(indices?));
    assert_fails(look_up(Tensor::scalar(3i64)), &["embedding", "3"]);
    assert_fails(look_up(Tensor::scalar(1.0f32)), &["embedding", "f32"]);
    assert_eq!(look_up(Tensor::zeros([0, 4], DType::I64))?.shape(), [0, 4, 2]);
    let (y, table) = (look_up(Tensor::from_vec(vec![2i64, 0, 2, 2], [2, 2]))?, contents(&embedding).remove(0));
    assert_eq!(numbers(y.value()), [&table[4..], &table[..2], &table[4..], &table[4..]].concat());
    assert_eq!(numbers(&y.sum()?.backward()?.of(&embedding.weight)?), [1.0, 1.0, 0.0, 0.0, 3.0, 3.0]);
    Ok(())
}

#[test]
fn an_lstm_cell_has_pytorchs_values() -> Result<()> {
    let cell = LstmCell::new(3, 2, &mut RandomStream::new(0))?;
    cell.set_dtype(DType::F64)?;
    cell.set_from_flat(&Tensor::from_fn([cell.param_count()], |index| (index as f64).sin())?)?;
    let tape = Tape::new();
    let x = tape.input(Tensor::from_vec(vec![0.5, -1.0, 2.0], [1, 3])?);
    let (hidden, memory) = cell.forward(x.clone(), Some(cell.forward(x.clone(), None)?))?;
    // From torch.nn.LSTMCell in f64, with the same params and two steps.
    assert_close(
        &[numbers(hidden.value()), numbers(memory.value())].concat(),
        &[0.5742302582098191, 0.0033461254601989607, 0.992201798184619, 0.027851723494872048],
        1e-12,
    );
    assert_fails(cell.forward(x.clone(), Some((hidden, x))), &["lstm", "[1, 2]", "[1, 3]"]);

    let inputs = [normal(&[4, 3], 1), normal(&[4, 2], 2), normal(&[4, 2], 3)];
    GradientCheck::new()
        .order(2)
        .with_params(&cell)
        .run(inputs, |[x, hidden, memory]| Var::stack(<[Var; 2]>::from(cell.forward(x, Some((hidden, memory)))?), 0))
}

#[test]
fn an_lstm_cell_without_bias_is_one_with_biases_of_zero() -> Result<()> {
    let (cell, tape) = (LstmCell::new(3, 2, &mut RandomStream::new(0))?, Tape::inference());
    (&cell.bias_ih, &cell.bias_hh).set_from_flat(&Tensor::zeros([16], DType::F32)?)?;
    let x = tape.input(normal(&[4, 3], 1).to_dtype(DType::F32)?);
    let (want, cell) = (cell.forward(x.clone(), None)?.0, cell.without_bias());
    assert_eq!(cell.params().len(), 2);
    assert_eq!(numbers(cell.forward(x, None)?.0.value()), numbers(want.value()));
    Ok(())
}

#[test]
fn params_of_a_wrong_shape_are_errors() -> Result<()> {
    let (random, tape) = (&mut RandomStream::new(0), Tape::new());
    let param = |shape: &[usize]| Tensor::ones(shape, DType::F32).map(Param::new);
    let x = tape.input(Tensor::ones([1, 4], DType::F32)?);

    let mut embedding = Embedding::new(3, 2, random)?;
    embedding.weight = param(&[3, 2, 1])?;
    assert_fails(embedding.forward(tape.input(Tensor::scalar(0i64)?)), &["embedding", "entries × width", "[3, 2, 1]"]);

    for (rows, recurrent) in [(8, [1, 2]), (9, [9, 2])] {
        let mut cell = LstmCell::new(4, 2, random)?.without_bias();
        (cell.weight_ih, cell.weight_hh) = (param(&[rows, 4])?, param(&recurrent)?);
        assert_fails(cell.forward(x.clone(), None), &["lstm", "4·hidden", &format!("{recurrent:?}")]);
    }

    let mut attention = MultiHeadAttention::new(4, 2, random)?;
    attention.in_proj_bias = Some(param(&[13])?);
    assert_fails(attention.forward(x.clone()), &["multi_head_attention", "in_proj_bias", "[12]", "[13]"]);
    attention.in_proj_weight = param(&[13, 4])?;
    assert_fails(attention.forward(x), &["multi_head_attention", "in_proj_weight", "[13, 4]"]);
    Ok(())
}

#[test]
fn a_sequence_lists_its_layers() -> Result<()> {
    let inner = Sequential::new().then(Activation::LeakyRelu(0.5)).then(Dropout::new(0.1)?);
    let model = Sequential::new().then(Linear::new(4, 8, &mut RandomStream::new(0))?).then(inner);
    let expected = "Sequential {0: Linear { weight: [8, 4], bias: [8] }, 1: Sequential {0: LeakyRelu(0.5), 1: Dropout { probability: 0.1, drops_channels: false }}}";
    assert_eq!(format!("{model:?}"), expected);
    Ok(())
}
