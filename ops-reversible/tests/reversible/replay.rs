//! What the backward pass runs again, and what it sees then.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use autograd::{Checkpointed, Gradients, Layer, Module, Result, Tape, Tensor};
use ops_reversible::{AdditiveCoupling, ChannelPermutation, ReversibleSequence};
use tensor_core::{DType, RandomStream};

use crate::support::{Counted, Scale, assert_close, dense, normal, small_flow};

/// Four blocks, and the number of calls of each one's F and G together.
fn counted_blocks() -> Result<(Vec<Arc<AdditiveCoupling>>, impl Fn() -> Vec<usize>)> {
    let (mut random, counts) = (RandomStream::new(0), [(); 4].map(|()| Arc::<AtomicUsize>::default()));
    let mut inner = |count: &Arc<_>| dense(2, 2, &mut random).map(|layer| Counted(layer, Arc::clone(count)));
    let blocks = counts.iter().map(|count| Ok(Arc::new(AdditiveCoupling::new(inner(count)?, inner(count)?))));
    Ok((blocks.collect::<Result<_>>()?, move || counts.iter().map(|count| count.swap(0, Relaxed)).collect()))
}

fn gradients_of(model: &dyn Layer, x: &Tensor) -> Result<Gradients> {
    model.forward(Tape::new().input(x.clone()))?.square()?.sum()?.backward()
}

#[track_caller]
fn assert_same(got: &Gradients, want: &Gradients) -> Result<()> {
    assert!(got.len() == want.len() && !got.is_empty());
    want.params().try_for_each(|(param, want)| assert_close(&got.of(param)?, want))
}

#[test]
fn each_function_runs_once_more_and_only_as_far_back_as_needed() -> Result<()> {
    let ((blocks, take_counts), x) = (counted_blocks()?, normal(&[3, 4], 0)?);
    let model: ReversibleSequence = blocks.iter().cloned().collect();
    let mut all = gradients_of(&model, &x)?;
    assert_eq!((take_counts(), all.len()), (vec![4; 4], 16));

    let want = all.split_off(&blocks[3]);
    let of_last = model.forward(Tape::new().input(x.clone()))?.square()?.sum()?.backward_for(&blocks[3])?;
    assert_same(&of_last, &want)?;
    assert_eq!(take_counts(), [2, 2, 2, 4]);

    blocks[..3].iter().for_each(|block| block.set_frozen(true));
    assert_same(&gradients_of(&blocks.iter().cloned().collect::<ReversibleSequence>(), &x)?, &want)?;
    assert_eq!(take_counts(), [2, 2, 2, 4]);
    Ok(())
}

#[test]
fn recomputing_a_deep_sequence_takes_far_fewer_runs_than_restarting_for_each_block() -> Result<()> {
    let (mut random, count) = (RandomStream::new(0), Arc::<AtomicUsize>::default());
    let mut inner = || dense(16, 16, &mut random).map(|layer| Counted(layer, Arc::clone(&count)));
    let model: Result<ReversibleSequence> = (0..72).map(|_| Ok(AdditiveCoupling::new(inner()?, inner()?))).collect();
    let model = model?;
    model.set_dtype(DType::F32)?;
    _ = gradients_of(&model, &normal(&[8, 32], 0)?.to_dtype(DType::F32)?)?;
    let runs = count.load(Relaxed) as f64 / 144.0;
    assert!((3.0..7.0).contains(&runs), "a function ran {runs} times on average");
    Ok(())
}

#[test]
fn changing_params_buffers_or_mode_after_forward_changes_no_gradient() -> Result<()> {
    let (random, x) = (&mut RandomStream::new(0), normal(&[3, 4], 0)?);
    let noisy = dense(2, 2, random)?.then(ops_nn::Dropout::new(0.5)?);
    let model =
        small_flow(random)?.then(ChannelPermutation::new(&[1, 2, 3, 0])?).then(AdditiveCoupling::without_g(noisy));
    let want = model.forward(Tape::seeded(0, 0).input(x.clone()))?.square()?.sum()?.backward()?;

    let tape = Tape::seeded(0, 0);
    let loss = model.forward(tape.input(x))?.square()?.sum()?;
    model.named_params().iter().try_for_each(|(_, param)| param.set(param.value().flip(0)?))?;
    assert_same(&tape.with_training(false, || loss.backward())?, &want)
}

#[test]
fn input_and_output_stay_valid_and_a_kept_graph_runs_again() -> Result<()> {
    let (model, tape) = (small_flow(&mut RandomStream::new(0))?, Tape::new());
    let x = tape.watch(normal(&[3, 4], 0)?);
    let y = model.forward(x.clone())?;
    let (before, loss) = (y.value().copy()?, (&y * &x + &y)?.sum()?);
    let (first, second) = (loss.backward_keeping_graph()?, loss.backward()?);
    assert_same(&second, &first)?;
    assert_close(y.value(), &before)?;
    assert_close(x.value(), &normal(&[3, 4], 0)?)?;

    let tape = Tape::new();
    let plain_x = tape.watch(x.detach()?);
    let y = model.plain(true).forward(plain_x.clone())?;
    assert_close(&second.of(&x)?, &(&y * &plain_x + &y)?.sum()?.backward()?.of(&plain_x)?)
}

#[test]
fn a_sequence_works_within_a_checkpoint() -> Result<()> {
    let model = Arc::new(small_flow(&mut RandomStream::new(0))?.then(Scale::new(0.2, 0.0)?));
    let x = normal(&[3, 4], 0)?;
    assert_same(&gradients_of(&Checkpointed::new(model.clone()), &x)?, &gradients_of(&model, &x)?)
}
