//! Whole steps: optimisers, batches, checkpoints, and running out of memory.

use autograd::{Gradients, Layer, Module, Param, Result, Tape, Tensor, Var, from_fn};
use ops_nn::data::{Batches, Dataset, TensorDataset, augment, prefetch};
use ops_nn::parallel;
use ops_nn::{Activation, Adagrad, Adam, AdamW, BatchNorm, Checkpoint, Conv, ConvOptions, Dropout, Embedding};
use ops_nn::{
    LayerNorm, Lbfgs, Linear, LstmCell, MaxPool, Optimizer, Resumable, Sequential, Sgd, accuracy, cross_entropy, mse,
};
use tensor_core::memory::{Account, Refusal};
use tensor_core::{DType, Device, ErrorKind, RandomStream};

use super::{agree_with, assert_same};
use crate::support::{assert_fails, normal, numbers};

fn snapshot(module: &dyn Module, optimizer: &dyn Resumable) -> Result<Vec<Vec<f64>>> {
    let tensors =
        module.named_params().into_iter().map(|(_, param)| param.value()).chain(optimizer.state()?.into_values());
    tensors.map(|tensor| Ok(numbers(&tensor.to_device(Device::CPU)?))).collect()
}

fn network(device: Device) -> Result<Sequential> {
    let random = &mut RandomStream::new(0);
    let model = Sequential::new()
        .then(Conv::new(2, 9, [3, 3], ConvOptions::new().padding(1), random)?.without_bias())
        .then(BatchNorm::new(9)?)
        .then(Activation::Relu)
        .then(MaxPool::new(2))
        .then(from_fn(|x| x.flatten(1, -1)))
        .then(Dropout::new(0.2)?)
        .then(LayerNorm::new([36])?)
        .then(Linear::new(36, 3, random)?);
    model.set_dtype(DType::F64)?;
    model.to_device(device)
}

#[test]
#[ignore = "needs a CUDA device"]
fn optimisers_follow_the_cpu_also_when_a_param_moves() -> Result<()> {
    let device = Device::cuda(0)?;
    let makers: [fn(&[Param]) -> Box<dyn Optimizer>; 6] = [
        |params| Box::new(Sgd::new(params, 0.1).weight_decay(0.1)),
        |params| Box::new(Sgd::new(params, 0.1).momentum(0.9).dampening(0.2)),
        |params| Box::new(Sgd::new(params, 0.1).momentum(0.9).nesterov(true)),
        |params| Box::new(Adam::new(params, 0.1).weight_decay(0.1)),
        |params| Box::new(AdamW::new(params, 0.1)),
        |params| Box::new(Adagrad::new(params, 0.1).initial_sum(0.5).rate_decay(0.1)),
    ];
    for make in makers {
        let run = |device| {
            let values = [normal(&[20, 15], 0).transpose(0, 1)?, normal(&[], 1), normal(&[0], 2), normal(&[3], 3)];
            let params =
                [values[0].to_dtype(DType::F32)?].into_iter().chain(values).map(Param::new).collect::<Vec<_>>();
            let mut optimizer = make(&params);
            for step in 0..4 {
                // The last param stays on the host.
                params[..4].set_device(if step == 1 { Device::CPU } else { device })?;
                let mut gradients = Gradients::new();
                for (param, value) in params.iter().map(|param| (param, param.value())) {
                    gradients.insert(param, if step == 2 { value.full_like(0.5)? } else { value.sin()? })?;
                }
                optimizer.step(gradients)?;
            }
            snapshot(&params, &*optimizer)
        };
        assert_same(&run(device)?, &run(Device::CPU)?, 2e-5, "optimiser");
    }
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_bad_gradient_changes_nothing_and_a_diverged_model_is_not_saved() -> Result<()> {
    let device = Device::cuda(0)?;
    let values = [normal(&[], 0), normal(&[300], 1).to_dtype(DType::F32)?];
    let params = values.map(Param::new).to_device(device)?;
    let mut optimizer = Adam::new(&params, 0.1);
    let gradients = |place: usize, value| {
        let mut gradients = Gradients::new();
        for (index, param) in params.iter().enumerate() {
            gradients.insert(param, param.value().full_like(if index == place { value } else { 1.0 })?)?;
        }
        Ok::<_, ops_nn::Error>(gradients)
    };
    for (place, value, complaint) in [(1, f64::NAN, "NaN"), (0, f64::NEG_INFINITY, "inf"), (1, 1e21, "overflows")] {
        let before = snapshot(&params, &optimizer)?;
        assert_fails(optimizer.step(gradients(place, value)?), &[&format!("`{place}`"), complaint]);
        assert_eq!(snapshot(&params, &optimizer)?, before);
        optimizer.step(gradients(1, 1e18)?)?;
        assert!((snapshot(&params, &optimizer)?[1][299] - (before[1][299] - 0.1)).abs() < 1e-5);
    }

    let (folder, nans) = (tempfile::tempdir()?, params[1].value().full_like(f64::NAN)?);
    Checkpoint::of(&params).save(folder.path().join("run"))?;
    params[1].set(nans.clone())?;
    assert_fails(Checkpoint::of(&params).save(folder.path().join("run")), &["diverged", "300 NaN"]);
    assert_eq!(accuracy(&nans.reshape([100, 3])?, &Tensor::zeros([100], DType::I64)?)?, 0.0);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_run_moves_between_devices_through_its_checkpoint() -> Result<()> {
    let device = Device::cuda(0)?;
    let folder = tempfile::tempdir()?;
    let run = |devices: [Device; 3], name: &str| {
        let (path, mut last) = (folder.path().join(name), Vec::new());
        for (epoch, device) in devices.into_iter().enumerate() {
            let samples = [normal(&[7, 2, 4, 4], 0), RandomStream::new(1).integers([7], 0..3)?];
            let samples = TensorDataset::new([samples[0].to_device(device)?, samples[1].to_device(device)?])?;
            let samples = samples.map(|[x, label], random| {
                let [x] = augment::rotate_and_zoom([x], 0.3, 0.9..=1.1, random)?;
                Ok([augment::jitter(x, 0.1, 1.0, random)?, label])
            });
            let model = network(device)?;
            let mut optimizer = AdamW::new(&model, 0.01);
            if epoch > 0 {
                Checkpoint::read(&path)?.restore(&model, &mut [&mut optimizer])?;
            }
            for (step, batch) in prefetch(Batches::new(samples, 4)?.shuffled(0).epoch(epoch), 1)?.enumerate() {
                let ([x, labels], tape) = (batch?, Tape::seeded(epoch as u64, step));
                let gradients = cross_entropy(model.forward(tape.input(x))?, labels)?.backward()?;
                optimizer.step(gradients.clip_norm(0.5)?.clip_values(0.05)?)?;
            }
            Checkpoint::of(&model).with_optimizer(&optimizer)?.save(&path)?;
            last = snapshot(&model, &optimizer)?;
        }
        Ok::<_, ops_nn::Error>(last)
    };
    assert_same(&run([device, Device::CPU, device], "moved")?, &run([Device::CPU; 3], "host")?, 1e-9, "run");
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn ranks_average_through_the_host() -> Result<()> {
    let device = Device::cuda(0)?;
    let run = |device| {
        parallel::threads(2, |rank| {
            let samples = 2 + rank.index();
            // Only the second rank has a gradient for the offset.
            let (network, offset) = (network(device)?, Param::new(Tensor::scalar(0.0)?.to_device(device)?));
            let (mut replica, mut optimizer) =
                (rank.broadcast((&network, &offset))?, Adam::new((&network, &offset), 0.01));
            for step in 0..2 {
                let tape = rank.tape(0, step);
                let x = tape.random().normal_on([samples, 2, 4, 4], DType::F64, device)?;
                let loss = mse(network.forward(tape.input(x))?, 0.0)?;
                let loss = if rank.is_first() { loss } else { (loss + tape.param(&offset))? };
                optimizer.step(replica.average(loss.backward()?, samples)?)?;
            }
            snapshot(&(&network, &offset), &optimizer)
        })
    };
    let (got, want) = (run(device)?, run(Device::CPU)?);
    assert_eq!(got[0], got[1]);
    assert_same(&got[0], &want[0], 1e-9, "ranks");
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn an_embedding_feeds_an_lstm() -> Result<()> {
    let device = Device::cuda(0)?;
    let random = &mut RandomStream::new(0);
    let (table, cell, words) =
        (Embedding::new(5, 3, random)?, LstmCell::new(3, 4, random)?, random.integers([3, 2], 0..5)?);
    agree_with(device, &(&table, &cell), [normal(&[2, 3], 0)], &|[x]| {
        let (tape, words) = (x.tape(), words.to_device(x.value().device())?);
        let advance = |state, place| cell.forward(table.forward(tape.input(words.select(0, place)?))?, Some(state));
        Ok((0..3).try_fold(cell.forward(x, None)?, advance)?.0)
    })
}

#[test]
#[ignore = "needs a CUDA device"]
fn lbfgs_resumes_and_tied_weights_load() -> Result<()> {
    let device = Device::cuda(0)?;
    fn loss<'t>(tape: &'t Tape, x: &Param) -> Result<Var<'t>> {
        mse(tape.param(x)?.exp()?, 2.0)
    }
    let (x, folder) = (Param::new(normal(&[3], 0).to_device(device)?), tempfile::tempdir()?);
    let (mut first, mut second, path) = (Lbfgs::new(&x).max_iterations(2), Lbfgs::new(&x), folder.path().join("run"));
    first.step(|tape| loss(tape, &x))?;
    Checkpoint::of([&x, &x]).with_optimizer(&first)?.save(&path)?;
    Checkpoint::read(&path)?.restore([&x, &x], &mut [&mut second])?;
    assert!(second.step(|tape| loss(tape, &x))? < 1e-12);
    Ok(())
}

#[test]
#[ignore = "needs a CUDA device"]
fn a_step_that_runs_out_of_device_memory_changes_no_param() -> Result<()> {
    let device = Device::cuda(0)?;
    let account = Account::new(device);
    account.run(|| {
        let (network, offset) = (network(device)?, Param::new(Tensor::scalar(0.0)?.to_device(device)?));
        let (x, mut optimizer) = (normal(&[2, 2, 4, 4], 0).to_device(device)?, Adam::new((&network, &offset), 0.01));
        // The first step makes the moments. In the second they are shared, as after a checkpoint, and must be copied.
        for _ in 0..2 {
            let (params, _shared) = ((network.params(), &offset), optimizer.state()?);
            let before = snapshot(&params, &optimizer)?;
            for request in 1.. {
                account.refuse(Refusal::Only(request));
                let tape = Tape::seeded(0, 0);
                let loss = network.forward(tape.input(x.clone())).and_then(|y| mse(y, 0.0)? + tape.param(&offset));
                let outcome = loss.and_then(|loss| optimizer.step(loss.backward()?));
                assert_eq!(outcome.is_err(), account.has_refused());
                account.refuse(Refusal::Never);
                assert_eq!(outcome.is_err(), snapshot(&params, &optimizer)? == before);
                match outcome {
                    Ok(()) => break,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
                }
            }
        }
        Ok::<_, ops_nn::Error>(())
    })?;
    assert_eq!(account.usage().live, 0);
    Ok(())
}
