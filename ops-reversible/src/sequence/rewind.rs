//! The backward pass through one stage: rebuild its input, and carry the cotangent back to it.

use autograd::{Backward, Gradients, Leaf, Tape, Var};
use tensor_core::{Result, Tensor, ensure};

use super::op::Record;
use crate::Invertible;
use crate::layers::Half;
use crate::stage::{Call, Mapped, Step, add_to, run_whole};
use crate::state::State;

/// What all stages of one backward pass share.
pub(super) struct Rewind {
    call: Call,
    conditions: Vec<Tensor>,
    of_conditions: Vec<Option<Tensor>>,
    /// The total is a sum, so this is the cotangent of every stage's log-determinant.
    of_log_determinant: Option<Tensor>,
}

/// A state with its cotangent, cut alike.
type Pair = (State<Tensor>, State<Tensor>);

/// Outputs of a replay with their cotangents.
type Seeds<'t> = Vec<(Var<'t>, Tensor)>;

impl Rewind {
    pub(super) fn new(call: Call, conditions: Vec<Tensor>, of_log_determinant: Option<Tensor>) -> Self {
        Self { call, of_conditions: vec![None; conditions.len()], conditions, of_log_determinant }
    }

    pub(super) fn into_condition_gradients(self) -> Vec<Option<Tensor>> {
        self.of_conditions
    }

    /// From a stage's output and cotangent to its input's. The latter is right only if `wants_input`.
    pub(super) fn undo(
        &mut self,
        record: &Record,
        state: State<Tensor>,
        cotangent: Option<State<Tensor>>,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<Pair> {
        let cotangent = match cotangent {
            Some(cotangent) => cotangent,
            None => State::whole(state.parts[0].scalar_like(0.0)?.expand(state.shape())?),
        };
        let split = record.stage.split();
        let pair = (state.arrange(split)?.separate()?, cotangent.arrange(split)?.separate()?);
        match &record.stage.step {
            Step::Half(half) => self.undo_half(half, record, pair, wants_input, cx),
            Step::Whole(layer) => self.undo_whole(layer, record, pair, wants_input, cx),
        }
    }

    /// One run of F or G gives both the change to undo and the graph to differentiate.
    fn undo_half(
        &mut self,
        half: &Half,
        record: &Record,
        (mut state, mut cotangent): Pair,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<Pair> {
        let (changed, of_changed) = (state.parts.remove(half.target), cotangent.parts.remove(half.target));
        let (call, mut of_target, mut leaves) = (self.call, None, [None; 2]);
        let mut gradients = self.replay(record, cx, |rewind, tape, conditions| {
            let source = watch_if(wants_input, tape, state.parts[0].clone());
            leaves[0] = source.leaf();
            let change = half.change(source, &changed, state.axis, conditions)?;
            let undone = tape.unrecorded(|| change.clone().apply(tape.input(changed), call.undoing()))?;
            let target = undone.0.value().clone();
            state.parts.insert(half.target, target.clone());
            if change.log_scale.is_some() {
                let target = tape.watch(target);
                leaves[1] = target.leaf();
                return Ok(rewind.seeds(change.apply(target, call)?, of_changed));
            }
            // A sum passes its cotangent on as it is, so it need not be computed again.
            let of_shift = if call.is_inverse { (-&of_changed)? } else { of_changed.clone() };
            of_target = Some(of_changed);
            Ok(vec![(change.shift, of_shift)])
        })?;
        let mut of_source = cotangent.parts.pop();
        add_to(&mut of_source, gradients.remove(leaves[0]))?;
        cotangent.parts.extend(of_source);
        cotangent.parts.insert(half.target, cx.saved(of_target.or_else(|| gradients.remove(leaves[1])))?);
        Ok((state, cotangent))
    }

    /// A layer that is known only by its trait runs backward for its input, and then forward for its graph.
    fn undo_whole(
        &mut self,
        layer: &dyn Invertible,
        record: &Record,
        (state, cotangent): Pair,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<Pair> {
        let (call, mut rebuilt, mut leaf) = (self.call, None, None);
        _ = self.replay(record, cx, |_, tape, conditions| {
            let y = tape.input(state.into_whole()?);
            rebuilt = Some(tape.unrecorded(|| run_whole(layer, y, conditions, call.undoing()))?.0.value().clone());
            Ok(Vec::new())
        })?;
        let (x, expected) = (cx.saved(rebuilt)?, &record.input_shape);
        ensure!(x.shape() == expected, Shape, "undoing it must give the shape {expected}, got {}", x.shape());
        let mut gradients = self.replay(record, cx, |rewind, tape, conditions| {
            let x = watch_if(wants_input, tape, x.clone());
            leaf = x.leaf();
            Ok(rewind.seeds(run_whole(layer, x, conditions, call)?, cotangent.into_whole()?))
        })?;
        let dx = gradients.remove(leaf).map_or_else(|| x.scalar_like(0.0)?.expand(expected), Ok)?;
        Ok((State::whole(x), State::whole(dx)))
    }

    /// Runs `work` as the record's call ran, and backward from the seeds that it gives. The gradients of the params
    /// and of the conditions go to their totals, and the others are returned.
    fn replay(
        &mut self,
        record: &Record,
        cx: &mut Backward,
        work: impl for<'t> FnOnce(&Self, &'t Tape, &[Var<'t>]) -> Result<Seeds<'t>>,
    ) -> Result<Gradients> {
        let needs: Vec<bool> = (1..=self.conditions.len()).map(|input| cx.needs(input)).collect();
        let mut leaves: Vec<Option<Leaf>> = Vec::new();
        let mut gradients = cx.replay(&record.replay, |tape| {
            let conditions = self.conditions.iter().zip(needs);
            let conditions: Vec<Var> = conditions.map(|(value, needs)| watch_if(needs, tape, value.clone())).collect();
            leaves.extend(conditions.iter().map(Var::leaf));
            tape.backward_from(work(self, tape, &conditions)?)
        })?;
        for (total, leaf) in self.of_conditions.iter_mut().zip(leaves) {
            add_to(total, gradients.remove(leaf))?;
        }
        Ok(gradients)
    }

    fn seeds<'t>(&self, (output, log_determinant): Mapped<'t>, of_output: Tensor) -> Seeds<'t> {
        [(output, of_output)].into_iter().chain(log_determinant.zip(self.of_log_determinant.clone())).collect()
    }
}

fn watch_if(is_wanted: bool, tape: &Tape, value: Tensor) -> Var<'_> {
    if is_wanted { tape.watch(value) } else { tape.input(value) }
}
