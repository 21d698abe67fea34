//! Ways to write a training loop that leak elsewhere. P, A and the network are those of [`mlp`].

use std::thread;

use autograd::check::Steps;
use autograd::{Gradients, Layer, Module, Result, Tape, Tensor};
use harness::Scenario;
use ops_nn::{Activation, Adam, BatchNorm, Optimizer, Sequential, Sgd, mse};
use tensor_core::memory::{Account, MIB};
use tensor_core::{DType, RandomStream, ensure};

use crate::mlp::{self, ACTIVATION, LAYER, NUMBERS, PARAMS, SCRATCH, STEP, WEIGHT};

pub(crate) fn scenarios() -> Vec<Scenario> {
    vec![
        mlp::on_cuda(Scenario::new("loss-total").steps(20, 1000).peak_bytes(STEP), 0).run(loss_total),
        // Each of the eight losses keeps 4A, and a further gradient of a weight is added to the first.
        mlp::on_cuda(
            Scenario::new("loss-sum-on-purpose").steps(10, 100).peak_bytes(STEP + 28 * ACTIVATION + WEIGHT),
            30,
        )
        .run(loss_sum_on_purpose),
        // The batch, the target and the outputs of three layers.
        Scenario::new("validation")
            .steps(20, 1000)
            .peak_bytes(PARAMS + 5 * ACTIVATION + SCRATCH + NUMBERS)
            .variant("recording", |steps| validation(steps, Tape::new()))
            .variant("inference", |steps| validation(steps, Tape::inference())),
        Scenario::new("hoisted-tape").steps(20, 1000).peak_bytes(STEP).run(hoisted_tape),
        // The average is one more P, and the norms' own tensors take 28 KiB in all.
        Scenario::new("running-stats").steps(20, 500).peak_bytes(STEP + PARAMS + (28 << 10)).run(running_statistics),
        // The sum is one more P.
        Scenario::new("grad-accumulate").steps(10, 100).peak_bytes(STEP + PARAMS).run(accumulate),
        // 17 layers, the gradient of one, its input and cotangent of 1 MiB each, and 352 KiB of scratch for each thread.
        Scenario::new("frozen-trunk")
            .steps(4, 20)
            .peak_bytes(18 * LAYER + 2 * MIB + 2 * (352 << 10) + NUMBERS)
            .run(frozen_trunk),
        // The recorded backward pass keeps up to 6A, and gives each weight a second gradient.
        Scenario::new("second-order").steps(20, 200).peak_bytes(STEP + 6 * ACTIVATION + WEIGHT).run(second_order),
        mlp::on_cuda(Scenario::new("thread-churn").steps(20, 300).peak_bytes(STEP), 0).run(thread_churn),
        Scenario::new("model-churn").steps(10, 200).peak_bytes(STEP).run(model_churn),
    ]
}

fn loss_total(steps: &mut Steps) -> Result<()> {
    let ((model, mut optimizer), mut total) = (mlp::with_adam()?, 0.0);
    for step in steps {
        let tape = mlp::tape(step.index);
        let loss = mlp::loss(&model, &tape)?;
        total += loss.item::<f64>()?;
        optimizer.step(loss.backward()?)?;
    }
    ensure!(total > 2.0, Check, "the losses add up to {total}");
    mlp::ensure_trained(&model)
}

fn loss_sum_on_purpose(steps: &mut Steps) -> Result<()> {
    let (model, mut optimizer) = mlp::with_adam()?;
    for step in steps {
        let tape = mlp::tape(step.index);
        let total = (1..8).try_fold(mlp::loss(&model, &tape)?, |total, _| total + mlp::loss(&model, &tape))?;
        let gradients = total.backward()?;
        if step.index == 0 {
            let (batches, mut separate) = (mlp::tape(step.index), Gradients::new());
            for _ in 0..8 {
                let tape = Tape::new();
                let x = tape.input(mlp::batch(&batches)?.detach()?);
                separate = (separate + mlp::loss_at(&model, x)?.backward()?)?;
            }
            mlp::ensure_close(&model, &gradients, &separate)?;
        }
        optimizer.step(gradients)?;
    }
    mlp::ensure_trained(&model)
}

fn validation(steps: &mut Steps, tape: Tape) -> Result<()> {
    let model = mlp::model()?;
    for _ in steps {
        let loss = mlp::loss(&model, &tape)?.item::<f64>()?;
        ensure!((1.8..2.3).contains(&loss), Check, "an untrained network has the error {loss}");
    }
    Ok(())
}

fn hoisted_tape(steps: &mut Steps) -> Result<()> {
    let ((model, mut optimizer), tape) = (mlp::with_adam()?, mlp::tape(0));
    let mut total = tape.input(Tensor::scalar(0.0f32)?);
    for step in steps {
        let loss = mlp::loss(&model, &tape)?;
        total = (total + &loss)?;
        match (step.index, loss.backward()) {
            (0, gradients) => optimizer.step(gradients?)?,
            (_, outcome) => ensure!(
                outcome.is_err_and(|error| error.to_string().contains("make the tape inside the loop")),
                Check,
                "a second backward pass did not name the fix"
            ),
        }
        ensure!(total.item::<f64>()? > step.index as f64, Check, "the total has stopped growing");
    }
    Ok(())
}

fn running_statistics(steps: &mut Steps) -> Result<()> {
    let build = || -> Result<Sequential> {
        let (random, mut model) = (&mut RandomStream::new(0), Sequential::new());
        for _ in 0..2 {
            model = model.then(mlp::linear(random)?).then(BatchNorm::new(mlp::WIDTH)?).then(Activation::Tanh);
        }
        Ok(model.then(mlp::linear(random)?))
    };
    let (model, average) = (build()?, build()?);
    let mut optimizer = Adam::new(&model, mlp::RATE).weight_decay(1e-4);
    for step in steps {
        mlp::train(&model, &mut optimizer, step.index)?;
        for (param, mean) in model.params().iter().zip(average.params()) {
            mean.set((mean.value() * 0.9 + (param.value() * 0.1)?)?)?;
        }
        let counter = model.named_params().into_iter().find(|(name, _)| name == "1.num_batches_tracked");
        let count = counter.map(|(_, counter)| counter.value().item::<i64>()).transpose()?;
        ensure!(count == Some(step.index as i64 + 1), Check, "the first norm has counted {count:?} batches");
    }
    mlp::ensure_trained(&average)
}

fn accumulate(steps: &mut Steps) -> Result<()> {
    let (model, mut optimizer) = mlp::with_adam()?;
    for step in steps {
        let of_batch = |shard| mlp::loss(&model, &mlp::tape(step.index).shard(shard))?.backward();
        let gradients = (0..8).try_fold(Gradients::new(), |sum, shard| sum + of_batch(shard)?)?.clip_norm(0.1)?;
        ensure!(gradients.norm()? <= 0.1001, Check, "clipping has left a norm of {}", gradients.norm()?);
        optimizer.step(gradients)?;
    }
    mlp::ensure_trained(&model)
}

fn frozen_trunk(steps: &mut Steps) -> Result<()> {
    let (random, mut trunk) = (&mut RandomStream::new(0), Sequential::new());
    for _ in 0..16 {
        trunk = trunk.then(mlp::linear(random)?).then(Activation::Tanh);
    }
    trunk.set_frozen(true);
    let model = trunk.then(mlp::linear(random)?);
    let (mut optimizer, mut last) = (Sgd::new(&model, 0.1), f64::INFINITY);
    for step in steps {
        let tape = mlp::tape(step.index);
        let x = tape.input(tape.random().normal([1024, mlp::WIDTH], DType::F32)?);
        let loss = mse(model.forward(x)?, 1.0)?;
        let (gradients, value) = (loss.backward()?, loss.item()?);
        ensure!(gradients.len() == 2, Check, "{} params have gradients", gradients.len());
        ensure!(value < last.max(1e-3), Check, "the loss rose from {last} to {value}");
        optimizer.step(gradients)?;
        last = value;
    }
    Ok(())
}

fn second_order(steps: &mut Steps) -> Result<()> {
    let (model, mut optimizer) = mlp::with_adam()?;
    for step in steps {
        let tape = mlp::tape(step.index);
        let x = tape.watch(mlp::batch(&tape)?.detach()?);
        let y = model.forward(x.clone())?;
        let penalty = mse(y.vjp(1.0, &[&x])?.remove(0), 0.0)?;
        ensure!(penalty.wants_gradient() && penalty.item::<f64>()? > 0.0, Check, "the penalty is a constant");
        optimizer.step((mse(y, x.value() + 1.0)? + penalty * 0.1)?.backward()?)?;
    }
    mlp::ensure_trained(&model)
}

fn thread_churn(steps: &mut Steps) -> Result<()> {
    let ((model, mut optimizer), account) = (mlp::with_adam()?, Account::current().expect("the check has an account"));
    for step in steps {
        let work = || account.run(|| mlp::loss(&model, &mlp::tape(step.index))?.backward());
        optimizer.step(thread::scope(|scope| scope.spawn(work).join()).expect("the thread does not panic")?)?;
    }
    mlp::ensure_trained(&model)
}

fn model_churn(steps: &mut Steps) -> Result<()> {
    for step in steps {
        let (model, mut optimizer) = mlp::with_adam()?;
        let first = mlp::train(&model, &mut optimizer, step.index)?;
        let second = mlp::train(&model, &mut optimizer, step.index)?;
        ensure!(second < first, Check, "the loss on one batch rose from {first} to {second}");
    }
    Ok(())
}
