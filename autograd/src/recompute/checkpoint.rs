//! Gradient checkpointing: keep a function's inputs, and run it again for its gradients.

use std::fmt;
use std::sync::Arc;

use tensor_core::{Result, Tensor, located};

use super::repeat::{Function, ensure_repeated, fingerprints, first_mismatch, run};
use super::{Fingerprint, Replay};
use crate::{Backward, Forward, Gradients, Layer, Many, Module, Op, Saved, Tape, Var, apply};

/// Gradient checkpointing: gives `function(x)`, but keeps only `x` and runs the function again during backward.
///
/// The second run sees the same params, buffers, mode and random numbers, and updates no buffer. If its result still
/// differs in any element, or a constant that it brings in does, backward is an error and not a wrong gradient. A few ops round differently when they are
/// recorded; backward then runs the function several more times, to tell that from a function that does not repeat.
///
/// ```
/// use autograd::{Tape, Tensor, checkpoint};
///
/// let tape = Tape::new();
/// let x = tape.watch(Tensor::scalar(0.5f32)?);
/// let y = checkpoint(x, |x| x.tanh()?.exp()?.sin())?;
/// assert_eq!(tape.report().bytes, 4);
/// # Ok::<(), autograd::Error>(())
/// ```
#[located]
pub fn checkpoint<'t, F>(x: Var<'t>, function: F) -> Result<Var<'t>>
where
    F: for<'r> Fn(Var<'r>) -> Result<Var<'r>> + Send + Sync + 'static,
{
    Ok(checkpoint_many(vec![x], move |inputs| inputs.into_iter().map(&function).collect())?.swap_remove(0))
}

/// [`checkpoint`] for any number of inputs and outputs. The closure cannot capture a `Var`: pass each as an input.
#[located]
pub fn checkpoint_many<'t, F>(inputs: Vec<Var<'t>>, function: F) -> Result<Vec<Var<'t>>>
where
    F: for<'r> Fn(Vec<Var<'r>>) -> Result<Vec<Var<'r>>> + Send + Sync + 'static,
{
    apply(Checkpoint(Arc::new(function)), inputs)
}

/// Gradient checkpointing for a layer: runs it under [`checkpoint`]. Its params keep their names.
#[derive(Debug, Module)]
pub struct Checkpointed<L>(#[module(flatten)] Arc<L>);

impl<L: Layer + 'static> Checkpointed<L> {
    /// Wraps `layer`.
    pub fn new(layer: L) -> Self {
        Self(Arc::new(layer))
    }
}

#[located]
impl<L: Layer + 'static> Layer for Checkpointed<L> {
    fn forward<'t>(&self, x: Var<'t>) -> Result<Var<'t>> {
        self.forward_with(x, &[])
    }

    fn forward_with<'t>(&self, x: Var<'t>, extras: &[Var<'t>]) -> Result<Var<'t>> {
        let (layer, inputs) = (Arc::clone(&self.0), [x].into_iter().chain(extras.iter().cloned()).collect());
        let outputs =
            checkpoint_many(inputs, move |mut inputs| Ok(vec![layer.forward_with(inputs.remove(0), &inputs)?]));
        Ok(outputs?.swap_remove(0))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpointed").field(&(&*self.0 as &dyn Layer)).finish()
    }
}

struct Checkpoint(Arc<Function>);

#[derive(Clone, Saved)]
struct CheckpointSaved {
    function: Arc<Function>,
    inputs: Vec<Tensor>,
    replay: Replay,
    /// Of the outputs, and then of the hash of the constants.
    outputs: Vec<Fingerprint>,
}

impl Op for Checkpoint {
    const NAME: &str = "checkpoint";
    const TAKES_HALVES: bool = true;
    const SECOND_DERIVATIVE_ADVICE: &str = "call the function or layer directly, without a checkpoint";
    type In = Many;
    type Out = Many;
    type Saved = CheckpointSaved;

    fn forward(self, inputs: Vec<Tensor>, cx: &mut Forward) -> Result<(Vec<Tensor>, CheckpointSaved)> {
        let kept = if cx.is_recording() { inputs.clone() } else { Vec::new() };
        let (mut outputs, replay) =
            cx.capture(|tape| Ok(run(&*self.0, tape, inputs.into_iter().map(|input| tape.input(input)).collect())?.1))?;
        let will_replay = cx.is_recording() && (cx.needs_any() || replay.has_trainable_params());
        let fingerprints = if will_replay { fingerprints(&outputs)? } else { Vec::new() };
        outputs.pop();
        Ok((outputs, CheckpointSaved { function: self.0, inputs: kept, replay, outputs: fingerprints }))
    }

    fn backward(
        saved: CheckpointSaved,
        mut cotangents: Vec<Option<Tensor>>,
        cx: &mut Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let mut recorded = None;
        let mut gradients = saved.differentiate(cx, &mut cotangents, |outputs| {
            if first_mismatch(&saved.outputs, outputs)?.is_some() {
                recorded = Some((fingerprints(outputs)?, saved.rounds_to_confirm(outputs)?));
            }
            Ok(recorded.is_none())
        })?;
        // Recording can change a kernel or a layout, and so the rounding. No tolerance tells that from hidden state,
        // since an output may be all rounding noise, or sit on a huge offset. But then each kind of run repeats itself.
        if let Some((recorded, rounds)) = recorded {
            for round in 1..=rounds {
                saved.repeat_first_run(cx)?;
                saved.repeat_first_run(cx)?;
                let is_last = |outputs: &[Tensor]| ensure_repeated(&recorded, outputs).map(|()| round == rounds);
                gradients = saved.differentiate(cx, &mut cotangents, is_last)?;
            }
        }
        // The replayed graph has decided which inputs the used outputs depend on.
        (0..gradients.len()).for_each(|input| cx.skip(input));
        Ok(gradients)
    }
}

impl CheckpointSaved {
    /// Records the function. If `accept` agrees to its outputs, it takes the cotangents back to the inputs.
    fn differentiate(
        &self,
        cx: &mut Backward,
        cotangents: &mut Vec<Option<Tensor>>,
        accept: impl FnOnce(&[Tensor]) -> Result<bool>,
    ) -> Result<Vec<Option<Tensor>>> {
        let needs: Vec<bool> = (0..self.inputs.len()).map(|input| cx.needs(input)).collect();
        let mut leaves = Vec::new();
        let mut gradients = cx.replay(&self.replay, |tape| {
            let inputs = self.inputs.iter().cloned().zip(needs);
            let inputs: Vec<Var> = inputs
                .map(|(input, is_needed)| if is_needed { tape.watch(input) } else { tape.input(input) })
                .collect();
            leaves.extend(inputs.iter().map(Var::leaf));
            let (outputs, values) = run(&*self.function, tape, inputs)?;
            if !accept(&values)? {
                return Ok(Gradients::new());
            }
            drop(values);
            let seeds = outputs.into_iter().zip(std::mem::take(cotangents));
            tape.backward_from(seeds.filter_map(|(output, cotangent)| Some((output, cotangent?))))
        })?;
        Ok(leaves.into_iter().map(|leaf| gradients.remove(leaf)).collect())
    }

    /// Runs the function unrecorded, as the forward pass did, which must give the same outputs.
    fn repeat_first_run(&self, cx: &mut Backward) -> Result<()> {
        let repeat = |tape: &Tape| {
            let inputs = self.inputs.iter().map(|input| tape.input(input.clone())).collect();
            ensure_repeated(&self.outputs, &tape.unrecorded(|| run(&*self.function, tape, inputs))?.1)?;
            Ok(Gradients::new())
        };
        cx.replay(&self.replay, repeat).map(drop)
    }

    /// One round confirms a difference of the size of rounding. A larger one may come from the function's own random
    /// numbers, which repeat by chance in up to 4/27 of the rounds, so it gets six.
    fn rounds_to_confirm(&self, recorded: &[Tensor]) -> Result<usize> {
        for (original, output) in self.outputs.iter().zip(recorded) {
            if original.distance(output)? > Fingerprint::UNRELATED / 20.0 {
                return Ok(6);
            }
        }
        Ok(1)
    }
}
