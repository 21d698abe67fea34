//! Data-parallel training of the network of [`mlp`].

use std::sync::{Mutex, PoisonError};

use autograd::check::Steps;
use autograd::{Module, Result};
use harness::Scenario;
use ops_nn::{Optimizer, parallel};
use tensor_core::ensure;

use crate::mlp::{self, BATCH, NUMBERS, PARAMS};

pub(crate) fn scenarios() -> Vec<Scenario> {
    // Each rank peaks in the average, with 4P, a bucket of P, a copy of it for the other rank, and half of the sum.
    vec![Scenario::new("data-parallel").steps(20, 300).peak_bytes(13 * PARAMS + NUMBERS).run(data_parallel)]
}

fn data_parallel(steps: &mut Steps) -> Result<()> {
    let steps = Mutex::new(steps);
    let norms = parallel::threads(2, |rank| {
        let (model, mut optimizer) = mlp::with_adam()?;
        let mut replica = rank.broadcast(&model)?;
        for step in 0.. {
            // The first rank reads the meters while the other waits to hear whether there is another step.
            rank.barrier()?;
            let is_over = rank.is_first() && steps.lock().unwrap_or_else(PoisonError::into_inner).next().is_none();
            if rank.mean(is_over.into(), 1)? > 0.0 {
                break;
            }
            let gradients = mlp::loss(&model, &rank.tape(0, step))?.backward()?;
            optimizer.step(replica.average(gradients, BATCH)?)?;
        }
        mlp::ensure_trained(&model)?;
        model.params().iter().map(|param| param.value().norm()?.item::<f64>()).collect::<Result<Vec<_>>>()
    })?;
    ensure!(norms[0] == norms[1], Check, "the replicas have drifted apart: their params' norms are {norms:?}");
    Ok(())
}
