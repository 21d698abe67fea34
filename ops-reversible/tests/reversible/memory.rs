//! What a sequence holds, and when.

use autograd::check::sweep_allocations;
use autograd::{Layer, Module, Result, Tape, Tensor};
use ops_nn::{Activation, Conv, ConvOptions, Sequential};
use ops_reversible::{AdditiveCoupling, ChannelPermutation, Invertible, InvertibleResample, ReversibleSequence};
use tensor_core::cpu::parallel;
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, Device, RandomStream};

use crate::support::{Scale, normal, small_flow};

/// A state of this shape is 1 MiB.
const SHAPE: [usize; 4] = [8, 8, 64, 64];

fn blocks(count: usize) -> Result<ReversibleSequence> {
    let mut random = RandomStream::new(0);
    let mut inner = || -> Result<Sequential> {
        let conv = Conv::new(4, 4, [1, 1], ConvOptions::new(), &mut random)?;
        conv.weight.set((conv.weight.value() * 0.1)?)?;
        Ok(Sequential::new().then(Activation::Relu).then(conv))
    };
    (0..count).map(|_| Ok(AdditiveCoupling::new(inner()?, inner()?))).collect()
}

/// The bytes that are live between the passes, and the peak less the params' gradients.
fn measure(model: &ReversibleSequence, is_inverse: bool) -> Result<(usize, usize)> {
    let account = Account::new(Device::CPU);
    let step = || -> Result<_> {
        let tape = Tape::new();
        let x = tape.watch(RandomStream::new(0).uniform(SHAPE, DType::F32)?);
        let loss = if is_inverse { model.inverse(x, &[]) } else { model.forward(x) }?.mean()?;
        let held = account.usage().live;
        drop(loss.backward()?);
        Ok((held, account.usage().peak - 4 * model.param_count()))
    };
    account.run(|| parallel::with_threads(1, step))
}

#[test]
fn memory_does_not_grow_with_depth_in_either_direction() -> Result<()> {
    for is_inverse in [false, true] {
        let ((_, shallow), (held, deep)) = (measure(&blocks(4)?, is_inverse)?, measure(&blocks(64)?, is_inverse)?);
        assert!(deep < shallow + MIB / 10, "{shallow} bytes for 4 blocks, and {deep} for 64");
        assert!(held < 2 * MIB + 100, "only the input and the output may stay between the passes, not {held} bytes");
    }
    assert!(measure(&blocks(64)?.plain(true), false)?.1 > 60 * MIB);
    Ok(())
}

#[test]
fn each_kept_input_costs_one_state() -> Result<()> {
    let nested = ReversibleSequence::new()
        .then(blocks(8)?.keep_every(3)?)
        .then(ReversibleSequence::new())
        .then(blocks(2)?)
        .keep_every(1)?;
    let unchecked = (blocks(8)?.without_drift_check(), 1);
    for (model, states) in [(blocks(8)?.keep_every(4)?, 3), (blocks(9)?.keep_every(4)?, 4), (nested, 5), unchecked] {
        for is_inverse in [false, true] {
            assert_eq!(measure(&model, is_inverse)?.0 / (MIB / 8), 8 * states);
        }
    }
    Ok(())
}

#[test]
fn dropping_an_unused_output_frees_all_of_it() -> Result<()> {
    let (account, model, tape) = (Account::new(Device::CPU), blocks(4)?.keep_every(2)?, Tape::new());
    let y = account.run(|| model.forward(tape.watch(Tensor::ones(SHAPE, DType::F32)?)))?;
    assert!(account.usage().live == 3 * MIB && tape.report().bytes >= 3 * MIB);
    drop(y);
    assert_eq!(account.usage().live, 0);
    Ok(())
}

#[test]
fn a_refused_allocation_is_an_error_that_frees_everything() -> Result<()> {
    let make = || {
        let flow = small_flow(&mut RandomStream::new(0))?.then(ChannelPermutation::new(&[1, 3, 0, 2])?);
        flow.then(Scale::new(0.1, 0.0)?).keep_every(2)
    };
    let step = |flow: &mut ReversibleSequence| {
        let tape = Tape::new();
        let (x, condition) = (tape.watch(normal(&[2, 4], 0)?), tape.watch(normal(&[2, 1], 1)?));
        let (y, log_determinant) = flow.forward_with_log_determinant(x.clone(), std::slice::from_ref(&condition))?;
        let y = ReversibleSequence::new().then(InvertibleResample::haar_down(1)?).inverse(y.unsqueeze(2)?, &[])?;
        let gradients = (y.square()?.sum()? - log_determinant.sum()?)?.backward()?;
        let of_params = gradients.params().map(|(_, gradient)| gradient.clone());
        Ok(of_params.chain([gradients.of(&x)?, gradients.of(&condition)?]).collect())
    };
    let state = |flow: &ReversibleSequence| Ok(flow.named_params().iter().map(|(_, param)| param.value()).collect());
    assert!(sweep_allocations(make, step, state)? > 50);
    Ok(())
}
