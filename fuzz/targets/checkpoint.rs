//! An input is the metadata and the tensors of a checkpoint as JSON, which survives more changes than safetensors does.

#![no_main]

use std::collections::BTreeMap;

use autograd::{Result, Tape, Var};
use ops_nn::{Adagrad, Adam, Checkpoint, Lbfgs, Linear, Optimizer, Resumable, Sgd, Weights};
use tensor_core::files::safetensors::{self, Contents};
use tensor_core::{RandomStream, Tensor};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = serde_json::from_slice::<(BTreeMap<String, String>, BTreeMap<String, Tensor>)>(bytes);
    let (Ok((metadata, tensors)), path) = (parsed, fuzz::path("built")) else { return };
    if safetensors::write(&path, &Contents { tensors, metadata }).is_ok()
        && let Some(checkpoint) =
            fuzz::read("input", &std::fs::read(path).unwrap(), fuzz::PLAIN, |path| Checkpoint::read(path))
    {
        resume(&checkpoint).unwrap();
    }
});

/// A restore that fails must change nothing, and after one that works, a step may fail but not panic.
fn resume(checkpoint: &Checkpoint) -> Result<()> {
    let model = Linear::new(1, 2, &mut checkpoint.value("random").unwrap_or(RandomStream::new(0)))?;
    let restores = |optimizer: &mut dyn Resumable| -> Result<bool> {
        let (weights, state) = (Weights::of(&model), optimizer.state()?);
        let is_restored = checkpoint.clone().restore(&model, &mut [&mut *optimizer]).is_ok();
        if !is_restored {
            fuzz::assert_all_same(weights.tensors(), Weights::of(&model).tensors());
            fuzz::assert_all_same(&state, &optimizer.state()?);
        }
        Ok(is_restored)
    };
    let optimizers: [&mut dyn Optimizer; 3] =
        [&mut Adam::new(&model, 0.1), &mut Sgd::new(&model, 0.1).momentum(0.9), &mut Adagrad::new(&model, 0.1)];
    for optimizer in optimizers {
        if restores(optimizer)? {
            _ = optimizer.step(loss(&model, &Tape::new())?.backward()?);
            assert!(restores(optimizer)?);
        }
    }
    let mut lbfgs = Lbfgs::new(&model).max_iterations(2);
    if restores(&mut lbfgs)? {
        _ = lbfgs.step(|tape| loss(&model, tape));
    }
    Ok(())
}

fn loss<'t>(model: &Linear, tape: &'t Tape) -> Result<Var<'t>> {
    tape.param(&model.weight)?.square()?.sum()
}
