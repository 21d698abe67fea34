//! The op of a sequence: what its forward pass keeps, and the order in which its backward pass undoes the layers.

use std::sync::Arc;

use autograd::{Backward, Fingerprint, Forward, Many, Op, Replay, Saved, Var};
use tensor_core::{Context, Result, Shape, Tensor};

use super::drift::{DriftCheck, Target};
use super::rewind::Rewind;
use crate::stage::{Advanced, Call, Stage, Step, add_to, ensure_float};
use crate::state::State;

pub(super) struct Reversible {
    /// In the order in which they run.
    pub stages: Vec<Stage>,
    pub call: Call,
    pub drift: Option<Arc<DriftCheck>>,
}

#[derive(Clone, Saved)]
pub(super) struct ReversibleSaved {
    /// They begin at the first stage that a gradient may depend on.
    stretches: Vec<Stretch>,
    conditions: Vec<Tensor>,
    #[saved(skip)]
    call: Call,
    drift: Option<Arc<DriftCheck>>,
}

/// Stages whose inputs are all rebuilt from one kept state.
#[derive(Clone, Saved)]
struct Stretch {
    input: Option<Fingerprint>,
    records: Vec<Record>,
    /// Absent only while the forward pass is still within the stretch.
    output: Option<State<Tensor>>,
}

/// One call of a stage.
#[derive(Clone, Saved)]
pub(super) struct Record {
    #[saved(skip)]
    pub stage: Stage,
    pub input_shape: Shape,
    pub replay: Replay,
}

impl Op for Reversible {
    const NAME: &str = "reversible sequence";
    const SECOND_DERIVATIVE_ADVICE: &str = "run its layers as ordinary ops, with `ReversibleSequence::plain(true)`";
    /// The state, then the conditions.
    type In = Many;
    /// The state, then the log-determinant if it was asked for and a layer gave one.
    type Out = Many;
    type Saved = ReversibleSaved;

    fn forward(self, mut conditions: Vec<Tensor>, cx: &mut Forward) -> Result<(Vec<Tensor>, ReversibleSaved)> {
        let (Self { stages, call, drift }, x) = (self, conditions.remove(0));
        ensure_float(&x)?;
        let (mut state, mut total, mut stretches) = (State::whole(x), None, Vec::<Stretch>::new());
        for stage in stages {
            state = state.arrange(stage.split()).context(&stage)?;
            let input_shape = state.shape();
            let may_begin_stretch = cx.is_recording() && (stretches.is_empty() || stage.keeps_input);
            let input = may_begin_stretch.then(|| state.clone());
            let ((next, term), replay) = capture(&stage, state, &conditions, call, cx).context(&stage)?;
            state = next;
            add_to(&mut total, term).context(&stage)?;

            let is_needed = !stretches.is_empty() || cx.needs_any() || replay.has_trainable_params();
            if let Some(input) = input.filter(|_| is_needed) {
                let fingerprint = drift.as_ref().map(|_| Fingerprint::of(&input.parts)).transpose()?;
                if let Some(previous) = stretches.last_mut() {
                    previous.output = Some(input);
                }
                stretches.push(Stretch { input: fingerprint, records: Vec::new(), output: None });
            }
            if let Some(stretch) = stretches.last_mut() {
                stretch.records.push(Record { stage, input_shape, replay });
            }
        }
        let y = state.into_whole()?;
        if let Some(last) = stretches.last_mut() {
            last.output = Some(State::whole(y.clone()));
        }
        Ok(([y].into_iter().chain(total).collect(), ReversibleSaved { stretches, conditions, call, drift }))
    }

    fn backward(
        saved: ReversibleSaved,
        mut cotangents: Vec<Option<Tensor>>,
        cx: &mut Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let ReversibleSaved { stretches, conditions, call, drift } = saved;
        // The stages still to be undone, and how many of the first ones no wanted gradient depends on.
        let records = || stretches.iter().flat_map(|stretch| &stretch.records);
        let mut left = records().count();
        let needs_inputs = (0..=conditions.len()).any(|input| cx.needs(input));
        let idle = records().take_while(|record| !needs_inputs && !cx.needs_params(&record.replay)).count();

        let (mut cotangent, of_log_determinant) = (cotangents.remove(0).map(State::whole), cotangents.pop().flatten());
        let mut rewind = Rewind::new(call, conditions, of_log_determinant);
        for Stretch { input, records, output } in stretches.into_iter().rev() {
            if left <= idle {
                break;
            }
            let mut state = cx.saved(output)?;
            let target = input.map(|input| Target::new(input, &state.parts)).transpose()?.flatten();
            for record in records.iter().rev() {
                // Only a stretch's own input can be checked, so with a check even its idle stages are undone.
                if left <= idle && target.is_none() {
                    break;
                }
                left -= 1;
                let wants_input = left > idle || cx.needs(0);
                let undone = rewind.undo(record, state, cotangent, wants_input, cx).context(&record.stage)?;
                (state, cotangent) = (undone.0, Some(undone.1));
            }
            if let (Some(drift), Some(target), Some(first)) = (&drift, &target, records.first()) {
                let input = format_args!("the input of the shape {} to {}", first.input_shape, first.stage);
                drift.judge(target, &state.parts, input)?;
            }
        }
        let dx = cotangent.filter(|_| cx.needs(0)).map(State::into_whole).transpose()?;
        let of_conditions = rewind.into_condition_gradients();
        // The replayed graphs have decided which conditions the outputs depend on.
        (1..=of_conditions.len()).for_each(|input| cx.skip(input));
        Ok([dx].into_iter().chain(of_conditions).collect())
    }
}

/// Runs a stage without recording it. Each has a capture of its own, so the replays may come in any order.
fn capture(
    stage: &Stage,
    state: State<Tensor>,
    conditions: &[Tensor],
    call: Call,
    cx: &mut Forward,
) -> Result<(Advanced<Tensor>, Replay)> {
    cx.capture(|tape| {
        let conditions: Vec<Var> = conditions.iter().map(|condition| tape.input(condition.clone())).collect();
        let (state, log_determinant) = stage.run(state.map(|part| tape.input(part)), &conditions, call)?;
        if let Step::Whole(layer) = &stage.step {
            // Undoing the layer may take params or buffers that this direction did not read.
            layer.named_params().iter().try_for_each(|(_, param)| tape.read(param).map(drop))?;
        }
        Ok((state.map(|part| part.value().clone()), log_determinant.map(|term| term.value().clone())))
    })
}
