//! The op of a sequence: what its forward pass keeps, and the order in which its backward pass visits the stages.

use std::sync::Arc;

use autograd::{Backward, Forward, Many, Op, Saved};
use tensor_core::{Context, Result, Tensor};

use super::drift::{DriftCheck, Tolerance, is_spread};
use super::forecast::{ONE_COUPLING, can_rebuild, is_worth_freeing};
use super::record::{Arguments, Record};
use super::rewind::{Rewind, Undone};
use super::snapshots::Snapshots;
use crate::call::Call;
use crate::stage::{Stage, Step, add_to};
use crate::state::{State, ensure_float};

pub(super) struct Reversible {
    /// In the order in which they run.
    pub stages: Vec<Stage>,
    pub call: Call,
    pub drift: Option<Arc<DriftCheck>>,
    /// Whether a drift check must have the input to fall back on, however large it is.
    pub keeps_input: bool,
}

#[derive(Clone, Saved)]
pub(super) struct ReversibleSaved {
    /// They begin at the first stage that a gradient may depend on.
    records: Vec<Record>,
    snapshots: Snapshots,
    output: Tensor,
    arguments: Arguments,
    drift: Option<Arc<DriftCheck>>,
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
        let (Self { stages, call, drift, keeps_input }, x) = (self, conditions.remove(0));
        ensure_float(&x)?;
        let (arguments, is_checked) = (Arguments { conditions, call }, drift.is_some() && cx.is_recording());
        let may_free_input = !keeps_input && is_worth_freeing(&x, &stages);

        let (mut state, mut total, mut records, mut snapshots) = (State::whole(x), None, vec![], Snapshots::default());
        for stage in &stages {
            state = state.arrange(stage.split()).context(stage)?;
            let is_kept = if records.is_empty() { is_checked } else { stage.keeps_input };
            let input = is_kept.then(|| state.clone());
            let ((next, term), record) = Record::capture(stage, state, &arguments, is_checked, cx).context(stage)?;
            state = next;
            add_to(&mut total, term).context(stage)?;
            if cx.is_recording() && (!records.is_empty() || cx.needs_any() || record.replay.has_trainable_params()) {
                input.into_iter().for_each(|input| snapshots.keep(records.len(), input));
                records.push(record);
            }
        }
        if may_free_input && let Some(input) = snapshots.take(0) {
            state = state.arrange(records[0].stage.split())?;
            if !can_rebuild(&input, &state, records.len())? {
                snapshots.keep(0, input);
            }
        }
        let output = state.into_whole()?;
        let outputs = [output.clone()].into_iter().chain(total).collect();
        Ok((outputs, ReversibleSaved { records, snapshots, output, arguments, drift }))
    }

    fn backward(
        saved: ReversibleSaved,
        mut cotangents: Vec<Option<Tensor>>,
        cx: &mut Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let ReversibleSaved { records, mut snapshots, output, arguments, drift } = saved;
        // No wanted gradient depends on this many stages at the start.
        let needs_inputs = (0..=arguments.conditions.len()).any(|input| cx.needs(input));
        let idle = records.iter().take_while(|record| !needs_inputs && !cx.needs_params(&record.replay)).count();

        let (cotangent, of_log_determinant) = (cotangents.remove(0), cotangents.pop().flatten());
        let (stages, can_recompute) = (records.len() - idle, drift.is_some() && !snapshots.is_empty());
        let tolerance = match &cotangent {
            Some(cotangent) if can_recompute && !is_spread(cotangent)? => Tolerance::exact(stages),
            _ if !can_recompute && records.len() <= ONE_COUPLING => Tolerance::foreseen(stages),
            _ => Tolerance::budgeted(stages),
        };
        let cotangent = cotangent.map_or_else(|| output.scalar_like(0.0)?.expand(output.shape()), Ok)?;
        let mut rewind = Rewind::new(&arguments, drift, tolerance, cotangent, of_log_determinant);

        // The output of the stage at hand, unless it has drifted.
        let mut state = Some(State::whole(output));
        for (index, record) in records.iter().enumerate().skip(idle).rev() {
            let wants_input = index > idle || cx.needs(0);
            let is_whole = matches!(record.stage.step, Step::Whole(_));
            let kept = snapshots.take(index);
            // A whole layer is always undone, so that a wrong inverse shows.
            if is_whole && state.is_none() {
                let input = kept.clone().map_or_else(|| snapshots.recompute(&records[..index], &arguments, cx), Ok)?;
                state = Some(record.repeat(input, &arguments, cx).context(&record.stage)?);
            }
            let undone = match state.take().filter(|_| is_whole || kept.is_none()) {
                Some(output) => rewind.undo(record, output, wants_input, cx).context(&record.stage)?,
                None => Undone::Drifted,
            };
            state = match undone {
                Undone::Done { input } => kept.or(input),
                Undone::Drifted => {
                    let input = kept.map_or_else(|| snapshots.recompute(&records[..index], &arguments, cx), Ok);
                    let input = input.context(&record.stage)?;
                    rewind.differentiate(record, input.clone(), wants_input, cx).context(&record.stage)?;
                    Some(input)
                }
            };
            rewind.end_stage();
        }
        drop(state);
        let (cotangent, of_conditions) = rewind.into_gradients();
        let dx = cx.needs(0).then(|| cotangent.into_whole()).transpose()?;
        // The replayed graphs have decided which conditions the outputs depend on.
        (1..=of_conditions.len()).for_each(|input| cx.skip(input));
        Ok([dx].into_iter().chain(of_conditions).collect())
    }
}
