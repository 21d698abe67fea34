//! One call of a stage: what the forward pass notes of it, and how it is repeated.

use autograd::{Backward, Fingerprint, Forward, Gradients, Replay, Saved, Tape, Var};
use tensor_core::{Result, Shape, Tensor, ensure};

use crate::call::Call;
use crate::stage::{Advanced, Stage, Step};
use crate::state::State;

#[derive(Clone, Saved)]
pub(super) struct Record {
    #[saved(skip)]
    pub stage: Stage,
    pub input_shape: Shape,
    pub replay: Replay,
    /// Of the part that the stage overwrote. Both fingerprints are absent without a drift check.
    pub target: Option<Fingerprint>,
    /// Of what F or G gave, or of the output of a whole layer.
    pub output: Option<Fingerprint>,
}

/// What every stage of a sequence is called with.
#[derive(Clone, Saved)]
pub(super) struct Arguments {
    pub conditions: Vec<Tensor>,
    #[saved(skip)]
    pub call: Call,
}

impl Record {
    /// Runs a stage without recording it. Each has a capture of its own, so the replays may come in any order.
    pub(super) fn capture(
        stage: &Stage,
        state: State<Tensor>,
        arguments: &Arguments,
        is_checked: bool,
        cx: &mut Forward,
    ) -> Result<(Advanced<Tensor>, Self)> {
        let fingerprint = |tensor: &Tensor| is_checked.then(|| Fingerprint::of(tensor)).transpose();
        let (input_shape, target, mut output) = (state.shape(), fingerprint(&state.parts[stage.target()])?, None);
        let (advanced, replay) = cx.capture(|tape| {
            let advanced = run(stage, tape, state, arguments, |value| fingerprint(value).map(|taken| output = taken))?;
            if let Step::Whole(layer) = &stage.step {
                // Undoing the layer may take params or buffers that this direction did not read.
                layer.named_params().iter().try_for_each(|(_, param)| tape.read(param).map(drop))?;
            }
            Ok(advanced)
        })?;
        Ok((advanced, Self { stage: stage.clone(), input_shape, replay, target, output }))
    }

    /// Runs the stage on its exact input as the forward pass did, which gives its exact output.
    pub(super) fn repeat(
        &self,
        input: State<Tensor>,
        arguments: &Arguments,
        cx: &mut Backward,
    ) -> Result<State<Tensor>> {
        let check =
            |value: &Tensor| ensure_repeated(self.output.as_ref().map_or(Ok(true), |first| first.matches(value))?);
        self.unrecorded(cx, |tape| Ok(run(&self.stage, tape, input, arguments, check)?.0))
    }

    /// Runs `work` with the params, buffers, mode and random numbers of this call, for values alone.
    pub(super) fn unrecorded<R>(&self, cx: &mut Backward, work: impl FnOnce(&Tape) -> Result<R>) -> Result<R> {
        let mut result = None;
        _ = cx.replay(&self.replay, |tape| {
            result = Some(tape.unrecorded(|| work(tape))?);
            Ok(Gradients::new())
        })?;
        cx.saved(result)
    }
}

impl Arguments {
    pub(super) fn constants<'t>(&self, tape: &'t Tape) -> Vec<Var<'t>> {
        self.conditions.iter().map(|condition| tape.input(condition.clone())).collect()
    }
}

pub(super) fn ensure_repeated(is_repeated: bool) -> Result<()> {
    ensure!(
        is_repeated,
        Numerical,
        "it gave other values when it ran again on the same input, so the gradients would be wrong; it must reach all \
         changing state and random numbers through the tape"
    );
    Ok(())
}

fn run(
    stage: &Stage,
    tape: &Tape,
    state: State<Tensor>,
    arguments: &Arguments,
    inspect: impl FnOnce(&Tensor) -> Result<()>,
) -> Result<Advanced<Tensor>> {
    let state = state.arrange(stage.split())?.map(|part| tape.input(part));
    let (state, log_determinant) = stage.run(state, &arguments.constants(tape), arguments.call, inspect)?;
    Ok((state.map(|part| part.value().clone()), log_determinant.map(|term| term.value().clone())))
}
