//! Checking that a function did the same when it ran again.

use tensor_core::{Result, Tensor, bail, ensure};

use super::Fingerprint;
use crate::{Tape, Var};

pub(crate) const CURE: &str = "the function must reach all changing state and random numbers through the tape";

pub(crate) type Function = dyn for<'t> Fn(Vec<Var<'t>>) -> Result<Vec<Var<'t>>> + Send + Sync;

/// The outputs, and what a replay must repeat: their values, and last the hash of the constants.
pub(crate) fn run<'t>(
    function: &Function,
    tape: &'t Tape,
    inputs: Vec<Var<'t>>,
) -> Result<(Vec<Var<'t>>, Vec<Tensor>)> {
    let (outputs, constants) = tape.state.constants.hash_during(|| function(inputs))?;
    let values = outputs.iter().map(|output| output.value().clone()).chain([constants]).collect();
    Ok((outputs, values))
}

pub(crate) fn fingerprints(outputs: &[Tensor]) -> Result<Vec<Fingerprint>> {
    outputs.iter().map(Fingerprint::of).collect()
}

/// The index of the first output with other values. Other shapes are an error.
pub(crate) fn first_mismatch(originals: &[Fingerprint], outputs: &[Tensor]) -> Result<Option<usize>> {
    let (before, now) = (originals.len() - 1, outputs.len() - 1);
    ensure!(before == now, Tape, "the recomputation gave {now} outputs, and the first run {before}; {CURE}");
    for (index, (original, output)) in originals.iter().zip(outputs).enumerate() {
        let (shape, now) = (original.shape(), output.shape());
        ensure!(shape == now, Tape, "output {index} was recomputed with the shape {now}, and not {shape}; {CURE}");
        if !original.matches(output)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

pub(crate) fn ensure_repeated(originals: &[Fingerprint], outputs: &[Tensor]) -> Result<()> {
    let Some(index) = first_mismatch(originals, outputs)? else { return Ok(()) };
    ensure!(index + 1 < outputs.len(), Numerical, "the recomputation used other constants than the first run; {CURE}");
    bail!(
        Numerical,
        "output {index}, of the shape {}, was recomputed with other values; {CURE}",
        outputs[index].shape()
    )
}
