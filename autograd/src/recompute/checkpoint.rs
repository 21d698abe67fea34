//! Checkpoints: keep a function's inputs, and run it again for its gradients.

use std::sync::Arc;

use tensor_core::{DType, Result, Shape, Tensor, ensure};

use super::{Fingerprint, Replay};
use crate::{Backward, Forward, Layer, Many, Module, Op, Saved, Var, apply};

type Function = dyn for<'t> Fn(Vec<Var<'t>>) -> Result<Vec<Var<'t>>> + Send + Sync;

/// Gives `function(x)`, but keeps only `x` and runs the function again during backward.
///
/// The second run sees the same params, buffers, mode and random numbers, and updates no buffer. If its result still
/// differs, by more than 10⁻⁵ of its norm (10⁻¹⁰ in `f64`), backward is an error and not a wrong gradient.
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
pub fn checkpoint<'t, F>(x: Var<'t>, function: F) -> Result<Var<'t>>
where
    F: for<'r> Fn(Var<'r>) -> Result<Var<'r>> + Send + Sync + 'static,
{
    Ok(checkpoint_many(vec![x], move |inputs| inputs.into_iter().map(&function).collect())?.swap_remove(0))
}

/// [`checkpoint`] for any number of inputs and outputs. The closure cannot capture a `Var`: pass each as an input.
pub fn checkpoint_many<'t, F>(inputs: Vec<Var<'t>>, function: F) -> Result<Vec<Var<'t>>>
where
    F: for<'r> Fn(Vec<Var<'r>>) -> Result<Vec<Var<'r>>> + Send + Sync + 'static,
{
    apply(Checkpoint(Arc::new(function)), inputs)
}

/// Runs a layer under [`checkpoint`]. Its params keep their names.
#[derive(Debug, Module)]
pub struct Checkpointed<L>(#[module(flatten)] Arc<L>);

impl<L: Layer + 'static> Checkpointed<L> {
    /// Wraps `layer`.
    pub fn new(layer: L) -> Self {
        Self(Arc::new(layer))
    }
}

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
}

struct Checkpoint(Arc<Function>);

#[derive(Clone, Saved)]
struct CheckpointSaved {
    function: Arc<Function>,
    inputs: Vec<Tensor>,
    replay: Replay,
    outputs: Vec<(Shape, Fingerprint)>,
}

impl Op for Checkpoint {
    const NAME: &str = "checkpoint";
    const SECOND_DERIVATIVE_ADVICE: &str = "call the function or layer directly, without a checkpoint";
    type In = Many;
    type Out = Many;
    type Saved = CheckpointSaved;

    fn forward(self, inputs: Vec<Tensor>, cx: &mut Forward) -> Result<(Vec<Tensor>, CheckpointSaved)> {
        let kept = if cx.is_recording() { inputs.clone() } else { Vec::new() };
        let (outputs, replay) = cx.capture(|tape| {
            let outputs = self.0(inputs.into_iter().map(|input| tape.input(input)).collect())?;
            Ok(outputs.iter().map(|output| output.value().clone()).collect::<Vec<_>>())
        })?;
        let will_replay = cx.is_recording() && (cx.needs_any() || replay.has_trainable_params());
        let prints = outputs
            .iter()
            .filter(|_| will_replay)
            .map(|output| Ok((output.shape().clone(), Fingerprint::of([output])?)));
        let saved = CheckpointSaved { function: self.0, inputs: kept, replay, outputs: prints.collect::<Result<_>>()? };
        Ok((outputs, saved))
    }

    fn backward(
        saved: CheckpointSaved,
        cotangents: Vec<Option<Tensor>>,
        cx: &mut Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let needs: Vec<bool> = (0..saved.inputs.len()).map(|input| cx.needs(input)).collect();
        let mut leaves = Vec::new();
        let mut gradients = cx.replay(&saved.replay, |tape| {
            let inputs = saved.inputs.into_iter().zip(needs);
            let inputs: Vec<Var> = inputs
                .map(|(input, is_needed)| if is_needed { tape.watch(input) } else { tape.input(input) })
                .collect();
            leaves.extend(inputs.iter().map(Var::leaf));
            let outputs = (saved.function)(inputs)?;
            ensure_repeated(&saved.outputs, &outputs)?;
            tape.backward_from(
                outputs.into_iter().zip(cotangents).filter_map(|(output, cotangent)| Some((output, cotangent?))),
            )
        })?;
        // The replayed graph has decided which inputs the used outputs depend on.
        (0..leaves.len()).for_each(|input| cx.skip(input));
        Ok(leaves.into_iter().map(|leaf| gradients.remove(leaf)).collect())
    }
}

fn ensure_repeated(originals: &[(Shape, Fingerprint)], outputs: &[Var]) -> Result<()> {
    const CURE: &str = "the function must reach all changing state and random numbers through the tape";
    let (before, now) = (originals.len(), outputs.len());
    ensure!(before == now, Tape, "the recomputation gave {now} outputs, and the first run {before}; {CURE}");
    for (index, ((shape, original), output)) in originals.iter().zip(outputs).enumerate() {
        let now = output.shape();
        ensure!(shape == now, Tape, "output {index} was recomputed with the shape {now}, and not {shape}; {CURE}");
        let (distance, norm) = (original.distance(&Fingerprint::of([output.value()])?), original.norm());
        let tolerance = if output.dtype() == DType::F32 { 1e-5 } else { 1e-10 };
        ensure!(
            distance <= tolerance * norm || !norm.is_finite(),
            Numerical,
            "output {index}, of norm {norm:.3e}, was recomputed with an error of about {distance:.3e}; {CURE}"
        );
    }
    Ok(())
}
