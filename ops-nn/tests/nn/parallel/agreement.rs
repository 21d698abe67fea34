//! Several ranks give what one would, and stay equal.

use autograd::{Gradients, Layer, Module, Param, Result, Tape, Tensor};
use ops_nn::data::{Batches, Dataset, TensorDataset, augment};
use ops_nn::parallel::threads;
use ops_nn::{Adam, BatchNorm, Conv, ConvOptions, Dropout, Linear, Optimizer, Sequential, Sgd, mse};
use tensor_core::{DType, RandomStream};

use super::jobs;
use crate::support::{assert_close, assert_fails, contents, normal, numbers};

#[test]
fn an_average_weighs_the_ranks_by_their_samples() -> Result<()> {
    threads(3, jobs::one_average).map(drop)
}

#[test]
fn a_reversible_model_with_the_adaptive_loss_trains_alike_on_any_number_of_ranks() -> Result<()> {
    let run = |count, steps| threads(count, |rank| jobs::reversible(rank, steps, None));
    let alone = run(1, 31)?.remove(0);
    assert!(alone[0] < run(1, 1)?[0][0] - 0.1);
    for count in [2, 3, 9] {
        let results = run(count, 31)?;
        assert!(results.iter().all(|result| *result == results[0]));
        assert_close(&results[0], &alone, 1e-4);
    }
    Ok(())
}

#[test]
fn all_ranks_refuse_the_step_in_which_one_has_a_nan_and_go_on() -> Result<()> {
    let run = |steps: &[u64]| {
        threads(3, |rank| {
            let model = Linear::new(2, 2, &mut RandomStream::new(0))?;
            let (mut replica, mut optimizer) = (rank.broadcast(&model)?, Adam::new(&model, 0.1));
            for &step in steps {
                let (tape, factor) = (Tape::new(), if (step, rank.index()) == (1, 2) { f64::NAN } else { 1.0 });
                let x = (normal(&[2, 2], step + rank.index() as u64).to_dtype(DType::F32)? * factor)?;
                match optimizer.step(replica.average(mse(model.forward(tape.input(x))?, 0.0)?.backward()?, 2)?) {
                    outcome if step == 1 => assert_fails(outcome, &["`weight`", "NaN"]),
                    outcome => outcome?,
                }
            }
            Ok(contents(&model))
        })
    };
    assert_eq!(run(&[0, 1, 2])?, run(&[0, 2])?);
    Ok(())
}

#[test]
fn a_run_resumes_on_any_number_of_ranks() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // Only the first rank's path has a file.
    let run = |count, steps, name: &str| {
        threads(count, |rank| {
            jobs::reversible(rank, steps, Some(&folder.path().join(format!("{name}{}", rank.index()))))
        })
    };
    let unbroken = run(2, 13, "unbroken")?;
    run(2, 5, "same")?;
    assert_eq!(run(2, 13, "same")?, unbroken);
    run(3, 4, "other")?;
    run(1, 8, "other")?;
    assert_close(&run(4, 13, "other")?[3], &unbroken[0], 1e-4);
    assert_eq!(folder.path().read_dir()?.count(), 3);
    Ok(())
}

#[test]
fn a_head_that_one_rank_uses_gets_its_share_and_one_that_none_uses_is_left_alone() -> Result<()> {
    let build = || {
        let random = &mut RandomStream::new(0);
        let layers = (0..4).map(|_| Linear::new(3, 3, random)).collect::<Result<Vec<_>>>()?;
        layers.set_dtype(DType::F64).map(|()| layers)
    };
    fn loss<'t>(layers: &[Linear], tape: &'t Tape, head: usize) -> Result<autograd::Var<'t>> {
        mse(layers[1 + head].forward(layers[0].forward(tape.input(normal(&[2 + head, 3], head as u64)))?)?, 0.0)
    }
    let results = threads(2, |rank| {
        let (layers, tape) = (build()?, Tape::new());
        let gradients =
            rank.broadcast(&layers)?.average(loss(&layers, &tape, rank.index())?.backward()?, 2 + rank.index())?;
        Sgd::new(&layers, 0.1).weight_decay(0.5).step(gradients)?;
        Ok(contents(&layers))
    })?;
    let (layers, tape) = (build()?, Tape::new());
    let whole = ((loss(&layers, &tape, 0)? * 0.4)? + loss(&layers, &tape, 1)? * 0.6)?;
    Sgd::new(&layers, 0.1).weight_decay(0.5).step(whole.backward()?)?;
    assert_eq!(results[0], results[1]);
    assert_close(&results[0].concat(), &contents(&layers).concat(), 1e-14);
    assert_eq!(results[0][6..], contents(&build()?)[6..]);
    Ok(())
}

#[test]
fn batch_norms_agree_and_track_the_mean_of_the_whole_batch() -> Result<()> {
    // The last batch goes to two ranks as 3 + 2, and not to four as 2 + 1 + 1 + 1.
    let x = normal(&[17, 2, 1], 0).to_dtype(DType::F32)?;
    let batches = Batches::new(TensorDataset::new([x])?, 12)?;
    let run = |count| {
        threads(count, |rank| {
            let conv = Conv::new(2, 2, [1], ConvOptions::new(), &mut RandomStream::new(0))?;
            let model = Sequential::new().then(BatchNorm::new(2)?).then(conv).then(Dropout::new(0.5)?);
            let (mut replica, mut optimizer) = (rank.broadcast(&model)?, Adam::new(&model, 0.01));
            for (step, batch) in batches.clone().shard(rank.index(), count)?.steps(0..4).enumerate() {
                let ([x], tape) = (batch?, rank.tape(0, step));
                let loss = mse(model.forward(tape.input(x.clone()))?, 1.0)?;
                optimizer.step(replica.average(loss.backward()?, x.length(0)?)?)?;
            }
            Ok(contents(&model))
        })
    };
    let (alone, results) = (run(1)?.remove(0), run(4)?);
    assert!(results.iter().all(|result| *result == results[0]));
    assert_close(&results[0][2], &alone[2], 1e-6);
    assert_eq!(results[0][4], [4.0]);
    Ok(())
}

#[test]
fn a_buffer_that_is_set_to_a_view_of_itself_has_changed() -> Result<()> {
    let results = threads(2, |rank| {
        let queue = Param::buffer(Tensor::from_slice(&[1.0, 2.0], [2])?);
        let mut replica = rank.broadcast(&queue)?;
        let mut reverse = || {
            queue.set(queue.value().flip(0)?)?;
            replica.average(Gradients::new(), 1).map(|_| numbers(&queue.value()))
        };
        Ok([reverse()?, reverse()?].concat())
    })?;
    assert_eq!(results, [[2.0, 1.0, 1.0, 2.0]; 2]);
    Ok(())
}

#[test]
fn each_rank_has_its_own_repeatable_random_numbers() -> Result<()> {
    let draw = || threads(3, |rank| Ok([0, 1].map(|step| rank.tape(7, step).random().next_f64().to_bits())));
    let draws = draw()?;
    assert_eq!(draws.iter().flatten().collect::<std::collections::HashSet<_>>().len(), 6);
    assert_eq!(draws, draw()?);
    Ok(())
}

#[test]
fn the_shards_of_a_batch_make_up_the_batch() -> Result<()> {
    for (samples, size, count) in [(10, 4, 3), (7, 7, 2), (13, 12, 4), (5, 2, 3), (7, 4, 2), (3, 100, 8)] {
        let noisy = TensorDataset::new([normal(&[samples, 2], 0)])?;
        let noisy = noisy.map(|[x], random| Ok([augment::jitter(x, 0.1, 1.0, random)?]));
        let batches = Batches::new(noisy, size)?.shuffled(3);
        for step in 0..2 * batches.per_epoch() {
            let at = |batches: &Batches<1>| batches.steps(step..step + 1).next().unwrap().map(|[x]| x);
            let shares = (0..count).map(|index| at(&batches.clone().shard(index, count)?));
            let shares = shares.collect::<Result<Vec<_>>>()?;
            assert!(shares.iter().all(|share| share.shape()[0] <= size.div_ceil(count)));
            assert_eq!(numbers(&Tensor::cat(&shares, 0)?), numbers(&at(&batches)?));
        }
        assert!(batches.shard(count, count).is_err());
    }
    Ok(())
}
