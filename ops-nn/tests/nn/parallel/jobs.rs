//! Work for one rank, which is the same on threads and on processes.

use std::path::Path;
use std::sync::Arc;

use autograd::{Gradients, Layer, Param, Result, Tensor};
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions};
use ops_nn::data::{Batches, TensorDataset};
use ops_nn::parallel::Rank;
use ops_nn::{Activation, Adam, Checkpoint, Linear, Optimizer, Sequential};
use ops_reversible::{AdditiveCoupling, ReversibleSequence};
use tensor_core::{DType, RandomStream};

use crate::support::{contents, numbers};

/// Trains a reversible network with a repeated block and the adaptive loss, and gives the last loss and the params.
///
/// Each rank starts from other weights. An epoch's last batch has one sample, so all ranks but one get none.
pub(super) fn reversible(rank: &Rank, steps: usize, checkpoint: Option<&Path>) -> Result<Vec<f64>> {
    let x = RandomStream::new(0).normal([17, 6], DType::F32)?;
    let batches = Batches::new(TensorDataset::new([x.clone(), x.sin()?])?, 8)?.shuffled(1);
    let random = &mut RandomStream::new(rank.index() as u64);
    let mut inner = || Linear::new(3, 3, random).map(|linear| Sequential::new().then(linear).then(Activation::Tanh));
    let repeated = Arc::new(AdditiveCoupling::new(inner()?, inner()?));
    let network =
        ReversibleSequence::new().then(repeated.clone()).then(AdditiveCoupling::new(inner()?, inner()?)).then(repeated);
    let robust = AdaptiveLoss::new([6], AdaptiveOptions::new())?;
    let (model, mut first, mut last) = ((&network, &robust), 0, f64::NAN);
    let mut optimizer = Adam::new(model, 0.02);
    if let Some(saved) = checkpoint.map(|path| rank.read_checkpoint(path)).transpose()?.flatten() {
        first = saved.value("step")?;
        saved.restore(model, &mut [&mut optimizer])?;
    }
    let mut replica = rank.broadcast(model)?;
    for (step, batch) in (first..).zip(batches.shard(rank.index(), rank.count())?.steps(first..steps)) {
        let ([x, y], tape) = (batch?, rank.tape(0, step));
        let samples = x.length(0)?;
        let loss = robust.mean((network.forward(tape.input(x))? - y)?)?;
        last = rank.mean(loss.item()?, samples)?;
        optimizer.step(replica.average(loss.backward()?, samples)?)?;
    }
    if let Some(path) = checkpoint.filter(|_| rank.is_first()) {
        Checkpoint::of(model).with_optimizer(&optimizer)?.with_value("step", &steps)?.save(path)?;
    }
    Ok([vec![last], contents(&model).concat()].concat())
}

/// Checks one average on three ranks, which have 1, 3 and 0 samples, against figures worked out by hand.
pub(super) fn one_average(rank: &Rank) -> Result<()> {
    let index = rank.index();
    let param = |len: usize, dtype| Tensor::full([len], 5.0 + index as f64, dtype).map(Param::new);
    let buffer = |dtype| Tensor::full([2], (index == 0).into(), dtype).map(Param::buffer);
    // `large` spans two buckets, and shares the second.
    let (large, tied, double) = (param((1 << 20) + 5, DType::F32)?, param(3, DType::F32)?, param(2, DType::F64)?);
    let (unused, frozen, empty) = (param(1, DType::F32)?, param(1, DType::F32)?, param(0, DType::F32)?);
    let (moved, moved_by_one, counter) = (buffer(DType::F32)?, buffer(DType::F64)?, buffer(DType::I64)?);
    let (mask, constant) = (buffer(DType::Bool)?, Param::buffer(Tensor::from_slice(&[0.1, f64::NEG_INFINITY], [2])?));
    frozen.set_frozen(true);
    let params = [&large, &tied, &double, &tied, &unused, &frozen, &empty];
    let mut replica = rank.broadcast((params, [&moved, &moved_by_one, &counter, &mask, &constant]))?;
    assert!(params.iter().all(|param| numbers(&param.value()).iter().all(|&value| value == 5.0)));
    assert_eq!(contents(&[&moved, &counter, &mask]), [[1.0; 2]; 3]);

    let (own, mut gradients) = ([4.0, 8.0, f64::NAN][index], Gradients::new());
    let ramp = |factor: f64| Tensor::from_fn(large.value().shape(), |place| (factor * (place % 1000) as f64) as f32);
    gradients.insert(&large, ramp(own)?)?;
    for param in [vec![&tied, &empty], vec![&tied, &double], vec![&unused]][index].iter() {
        gradients.insert(param, param.value().full_like(own)?)?;
    }
    let changes = [vec![(&moved, own)], vec![(&moved, own), (&moved_by_one, own), (&counter, 9.0), (&mask, 0.0)]];
    for (buffer, value) in changes.into_iter().nth(index).unwrap_or(vec![(&constant, own), (&counter, 3.0)]) {
        buffer.set(buffer.value().full_like(value)?)?;
    }

    let gradients = replica.average(gradients, [1, 3, 0][index])?;
    assert!(numbers(&gradients.of(&large)?) == numbers(&ramp(7.0)?));
    assert_eq!(gradients.of(&tied)?.to_vec::<f32>()?, [7.0; 3]);
    assert_eq!(gradients.of(&double)?.to_vec::<f64>()?, [6.0; 2]);
    assert_eq!((gradients.of(&empty)?.len(), gradients.len()), (0, 4));
    let buffers = contents(&[&moved, &moved_by_one, &counter, &mask, &constant]);
    assert_eq!(buffers, [[7.0; 2], [8.0; 2], [9.0; 2], [0.0; 2], [0.1, f64::NEG_INFINITY]]);

    assert!(replica.average(gradients, 0)?.is_empty());
    assert_eq!(rank.mean(own, [1, 3, 0][index])?, 7.0);
    assert_eq!(rank.sum(Tensor::scalar(index as i64 + (1 << 60))?)?.item::<i64>()?, 3 + (3 << 60));
    rank.barrier()
}
