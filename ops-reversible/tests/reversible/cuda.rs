//! Reversible sequences on a CUDA device. They have no kernel of their own, and the oracle is the CPU.

use autograd::{ErrorKind, Layer, Module, Result, Tape, Tensor};
use ops_reversible::{ChannelPermutation, Invertible, InvertibleResample, ReversibleSequence};
use tensor_core::{DType, Device, RandomStream};

use crate::support::{Scale, assert_close, normal, small_flow};

#[test]
#[ignore = "needs a CUDA device"]
fn a_flow_gives_what_it_gives_on_the_cpu() -> Result<()> {
    let device = Device::cuda(0)?;
    let mut random = RandomStream::new(0);
    let resampling =
        ReversibleSequence::new().then(InvertibleResample::haar_down(1)?).then(InvertibleResample::up([2])?);
    let model = (resampling.then(ChannelPermutation::random(3, &mut random)?), small_flow(&mut random)?);
    let run = |device| -> Result<Vec<Tensor>> {
        model.set_device(device)?;
        let tape = Tape::new();
        let x = tape.watch(normal(&[2, 3, 4], 0)?.to_device(device)?);
        let condition = tape.watch(normal(&[6, 1], 1)?.to_device(device)?);
        let rows = model.0.forward(x.clone())?.flatten(0, 1)?;
        let (y, log_determinant) = model.1.forward_with_log_determinant(rows, std::slice::from_ref(&condition))?;
        let gradients = (y.clone().square()?.sum()? - log_determinant.sum())?.backward()?;
        let of_params = model.params().into_iter().map(|param| gradients.of(&param));
        [y.detach(), gradients.of(&x), gradients.of(&condition)].into_iter().chain(of_params).collect()
    };
    for (got, want) in run(device)?.iter().zip(&run(Device::CPU)?) {
        assert_eq!(got.device(), device);
        assert_close(&got.to_device(Device::CPU)?, want)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_wrong_inverse_is_an_error() -> Result<()> {
    let device = Device::cuda(0)?;
    let step = |fault| {
        let (tape, model) = (Tape::new(), ReversibleSequence::new().then(Scale::new(0.1, fault)?).to_device(device)?);
        model.forward(tape.watch(normal(&[4, 8], 0)?.to_device(device)?))?.sum()?.backward()
    };
    assert_eq!(step(0.0)?.len(), 2);
    assert_eq!(step(0.5).unwrap_err().kind(), ErrorKind::Numerical);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_sample_that_rounding_wipes_out_is_recomputed() -> Result<()> {
    let device = Device::cuda(0)?;
    let model = small_flow(&mut RandomStream::new(0))?.then(Scale::new(0.1, 0.0)?).to_device(device)?;
    model.set_dtype(DType::F32)?;
    let x = (normal(&[3, 4], 0)? * Tensor::from_vec(vec![1e-9, 1.0, 1e6], [3, 1])?)?.to_dtype(DType::F32)?;
    let gradient = |model: &ReversibleSequence| -> Result<Tensor> {
        let tape = Tape::new();
        let x = tape.watch(x.to_device(device)?);
        let gradient = model.forward(x.clone())?.sum()?.backward()?.of(&x)?;
        gradient.to_device(Device::CPU)
    };
    assert_close(&gradient(&model)?, &gradient(&model.plain(true))?)
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_step_of_glow_runs() -> Result<()> {
    let run = |device: Device| {
        let (tape, step) = (Tape::new(), crate::layers::glow(&mut RandomStream::new(0))?.to_device(device)?);
        let (y, log_determinant) =
            step.forward_with_log_determinant(tape.input(normal(&[2, 4, 3], 0)?.to_device(device)?), &[])?;
        let gradients = (y.square()?.sum()? - log_determinant.sum())?.backward()?;
        let parts = step.params().into_iter().map(|param| gradients.of(&param)?.flatten(0, -1)?.to_device(Device::CPU));
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)
    };
    assert_close(&run(Device::cuda(0)?)?, &run(Device::CPU)?)
}
