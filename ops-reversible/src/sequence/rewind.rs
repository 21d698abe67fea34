//! The backward pass through one stage: carry the cotangent back to its input, which is rebuilt or given.

use std::sync::Arc;

use autograd::{Backward, Fingerprint, Gradients, Leaf, Tape, Var};
use tensor_core::{Result, Tensor, ensure};

use super::drift::{DriftCheck, Tolerance, samples};
use super::record::{Arguments, Record, ensure_repeated};
use crate::call::Mapped;
use crate::half::{Change, Half};
use crate::stage::{Step, Whole, add_to};
use crate::state::State;

/// What all stages of one backward pass share.
pub(super) struct Rewind<'a> {
    arguments: &'a Arguments,
    drift: Option<Arc<DriftCheck>>,
    tolerance: Tolerance,
    /// Of the output of the stage at hand. The part for its input is right only if that was wanted.
    cotangent: State<Tensor>,
    of_conditions: Vec<Option<Tensor>>,
    /// The total is a sum, so this is the cotangent of every stage's log-determinant.
    of_log_determinant: Option<Tensor>,
}

/// How far the output of a stage took the pass.
pub(super) enum Undone {
    /// The gradients are taken. The input is absent if it has drifted in a part that they do not depend on.
    Done { input: Option<State<Tensor>> },
    /// Nothing was done, since the gradients need the exact input.
    Drifted,
}

/// Outputs of a replay with their cotangents.
type Seeds<'t> = Vec<(Var<'t>, Tensor)>;

impl<'a> Rewind<'a> {
    pub(super) fn new(
        arguments: &'a Arguments,
        drift: Option<Arc<DriftCheck>>,
        tolerance: Tolerance,
        cotangent: Tensor,
        of_log_determinant: Option<Tensor>,
    ) -> Self {
        let (cotangent, of_conditions) = (State::whole(cotangent), vec![None; arguments.conditions.len()]);
        Self { arguments, drift, tolerance, cotangent, of_conditions, of_log_determinant }
    }

    pub(super) fn end_stage(&mut self) {
        self.tolerance.end_stage();
    }

    /// Of the state, and of each condition.
    pub(super) fn into_gradients(self) -> (State<Tensor>, Vec<Option<Tensor>>) {
        (self.cotangent, self.of_conditions)
    }

    /// Goes through a stage from its output.
    pub(super) fn undo(
        &mut self,
        record: &Record,
        output: State<Tensor>,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<Undone> {
        let output = output.arrange(record.stage.split())?.separate()?;
        self.arrange_cotangent(record)?;
        match &record.stage.step {
            Step::Half(half) => self.undo_half(half, record, output, wants_input, cx),
            Step::Whole(layer) => self.undo_whole(&**layer, record, output.into_whole()?, wants_input, cx),
        }
    }

    /// Goes through a stage from its exact input.
    pub(super) fn differentiate(
        &mut self,
        record: &Record,
        input: State<Tensor>,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<()> {
        let (input, mut distance) = (input.arrange(record.stage.split())?, 0.0);
        self.arrange_cotangent(record)?;
        let mut check = |output: &Tensor| {
            distance = record.output.as_ref().map_or(Ok(0.0), |first| first.distance(output))?;
            ensure_repeated(distance < Fingerprint::UNRELATED / 4.0)
        };
        let target = &input.parts[record.stage.target()];
        match &record.stage.step {
            Step::Half(half) => {
                let source = &input.parts[1 - half.target];
                self.through_half(half, record, [source, target], wants_input, cx, |_, change| {
                    check(&change.output).map(|()| Some(target.clone()))
                })?
            }
            Step::Whole(layer) => {
                self.through_whole(&**layer, record, target, wants_input, cx, |_, y| check(y).map(|()| true))?
            }
        };
        // Recording can change the rounding. If that is all, a run without it gives the first result again.
        if distance > 0.0 {
            record.repeat(input, self.arguments, cx)?;
        }
        Ok(())
    }

    /// One run of F or G gives both the change to undo and the graph to differentiate.
    fn undo_half(
        &mut self,
        half: &Half,
        record: &Record,
        mut state: State<Tensor>,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<Undone> {
        let (changed, mut rebuilt) = (state.parts.remove(half.target), None);
        let (like_target, samples) = (changed.scalar_like(0.0)?.expand(changed.shape())?, samples(&record.input_shape));
        let undo = |rewind: &mut Self, change: &Change| {
            // The source was accepted when it was rebuilt, but F or G may magnify its error, as a norm does.
            if !rewind.tolerance.accepts(record.output.as_ref(), &change.output, samples)? {
                return Ok(None);
            }
            let target = change.undo(changed, rewind.arguments.call)?;
            if rewind.tolerance.accepts(record.target.as_ref(), &target, samples)? {
                rebuilt = Some(target.clone());
            }
            Ok((rebuilt.is_some() || record.stage.is_additive()).then_some(target))
        };
        if !self.through_half(half, record, [&state.parts[0], &like_target], wants_input, cx, undo)? {
            return Ok(Undone::Drifted);
        }
        let input = rebuilt.map(|target| {
            state.parts.insert(half.target, target);
            state
        });
        Ok(Undone::Done { input })
    }

    /// A layer that is known only by its trait runs backward for its input, and then forward for its graph.
    fn undo_whole(
        &mut self,
        layer: &dyn Whole,
        record: &Record,
        y: Tensor,
        wants_input: bool,
        cx: &mut Backward,
    ) -> Result<Undone> {
        let (arguments, samples) = (self.arguments, samples(&record.input_shape));
        let mut run = |from: &Tensor, call| {
            record.unrecorded(cx, |tape| {
                Ok(layer.run(tape.input(from.clone()), &arguments.constants(tape), call)?.0.value().clone())
            })
        };
        let (x, expected) = (run(&y, arguments.call.undoing())?, &record.input_shape);
        ensure!(x.shape() == expected, Shape, "undoing it must give the shape {expected}, got {}", x.shape());
        if !self.tolerance.accepts(record.target.as_ref(), &x, samples)? {
            if let Some(drift) = &self.drift {
                drift.judge_inverse(&y, run(&x, arguments.call)?, &record.stage)?;
            }
            return Ok(Undone::Drifted);
        }
        drop(y);
        let accept = |rewind: &mut Self, y: &Tensor| rewind.tolerance.accepts(record.output.as_ref(), y, samples);
        let is_done = self.through_whole(layer, record, &x, wants_input, cx, accept)?;
        Ok(if is_done { Undone::Done { input: Some(State::whole(x)) } } else { Undone::Drifted })
    }

    /// Records F or G on the source. If `find_target` then gives the target that was changed, it takes the gradients and
    /// returns true. `like_target` has that one's shape.
    fn through_half(
        &mut self,
        half: &Half,
        record: &Record,
        [source, like_target]: [&Tensor; 2],
        wants_input: bool,
        cx: &mut Backward,
        find_target: impl FnOnce(&mut Self, &Change) -> Result<Option<Tensor>>,
    ) -> Result<bool> {
        let (call, mut is_done, mut of_target, mut leaves) = (self.arguments.call, false, None, [None; 2]);
        let mut gradients = self.replay(record, cx, |rewind, tape, conditions| {
            let source = watch_if(wants_input, tape, source.clone());
            leaves[0] = source.leaf();
            let change = half.change(source, like_target, rewind.cotangent.axis, conditions)?;
            let Some(target) = find_target(rewind, &change)? else { return Ok(Vec::new()) };
            is_done = true;
            let of_changed = rewind.cotangent.parts.remove(half.target);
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
        if is_done {
            let mut of_source = self.cotangent.parts.pop();
            add_to(&mut of_source, gradients.remove(leaves[0]))?;
            self.cotangent.parts.extend(of_source);
            self.cotangent.parts.insert(half.target, cx.saved(of_target.or_else(|| gradients.remove(leaves[1])))?);
        }
        Ok(is_done)
    }

    /// Records a whole layer on `x`. If `accept` agrees to its output, it takes the gradients and returns true.
    fn through_whole(
        &mut self,
        layer: &dyn Whole,
        record: &Record,
        x: &Tensor,
        wants_input: bool,
        cx: &mut Backward,
        accept: impl FnOnce(&mut Self, &Tensor) -> Result<bool>,
    ) -> Result<bool> {
        let (mut is_done, mut leaf) = (false, None);
        let mut gradients = self.replay(record, cx, |rewind, tape, conditions| {
            let x = watch_if(wants_input, tape, x.clone());
            leaf = x.leaf();
            let mapped = layer.run(x, conditions, rewind.arguments.call)?;
            is_done = accept(rewind, mapped.0.value())?;
            let of_output = is_done.then(|| rewind.cotangent.parts.remove(0));
            Ok(of_output.map_or_else(Vec::new, |of_output| rewind.seeds(mapped, of_output)))
        })?;
        if is_done {
            let dx = gradients.remove(leaf).map_or_else(|| x.scalar_like(0.0)?.expand(x.shape()), Ok)?;
            self.cotangent = State::whole(dx);
        }
        Ok(is_done)
    }

    /// Runs `work` as the record's call ran, and backward from the seeds that it gives. The gradients of the params
    /// and of the conditions go to their totals, and the others are returned.
    fn replay(
        &mut self,
        record: &Record,
        cx: &mut Backward,
        work: impl for<'t> FnOnce(&mut Self, &'t Tape, &[Var<'t>]) -> Result<Seeds<'t>>,
    ) -> Result<Gradients> {
        let values = &self.arguments.conditions;
        let needs: Vec<bool> = (1..=values.len()).map(|input| cx.needs(input)).collect();
        let mut leaves: Vec<Option<Leaf>> = Vec::new();
        let mut gradients = cx.replay(&record.replay, |tape| {
            let conditions = values.iter().zip(needs);
            let conditions: Vec<Var> = conditions.map(|(value, needs)| watch_if(needs, tape, value.clone())).collect();
            leaves.extend(conditions.iter().map(Var::leaf));
            tape.backward_from(work(self, tape, &conditions)?)
        })?;
        for (total, leaf) in self.of_conditions.iter_mut().zip(leaves) {
            add_to(total, gradients.remove(leaf))?;
        }
        Ok(gradients)
    }

    fn arrange_cotangent(&mut self, record: &Record) -> Result<()> {
        let cotangent = State { parts: std::mem::take(&mut self.cotangent.parts), axis: self.cotangent.axis };
        self.cotangent = cotangent.arrange(record.stage.split())?.separate()?;
        Ok(())
    }

    fn seeds<'t>(&self, (output, log_determinant): Mapped<'t>, of_output: Tensor) -> Seeds<'t> {
        [(output, of_output)].into_iter().chain(log_determinant.zip(self.of_log_determinant.clone())).collect()
    }
}

fn watch_if(is_wanted: bool, tape: &Tape, value: Tensor) -> Var<'_> {
    if is_wanted { tape.watch(value) } else { tape.input(value) }
}
