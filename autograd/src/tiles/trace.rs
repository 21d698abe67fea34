//! Tracing a block: its function runs on placeholders, and each op that meets one joins a program instead of running.
//!
//! Ops on whole tensors, such as params, run and are recorded as always. A fold is swept at once, since the function may
//! read its result. In a rehearsal it gives zeros instead, and no buffer is updated.

use std::cell::{Cell, RefCell};
use std::slice;
use std::sync::Arc;

use tensor_core::{Result, Tensor, bail, call, ensure};

use super::node::Tiled;
use super::program::{Folding, Goal, Operation, Program, Source, Use, Value};
use super::sweep::Sweeper;
use super::tiling::Local;
use super::{Estimate, Fold, Tiling};
use crate::recompute::repeat::Function;
use crate::tape::{Edge, Link, Modes, Role, Signature, with_setting};
use crate::{Tape, Var, apply};

/// A tape's trace, while there is one.
#[derive(Default)]
pub(crate) struct Tracer {
    is_active: Cell<bool>,
    trace: RefCell<Option<Box<Trace>>>,
}

#[derive(Default)]
struct Trace {
    program: Program,
    /// For each value, its history if it exists whole.
    edges: Vec<Option<Edge>>,
    /// The number of tiles, or `None` in a rehearsal.
    count: Option<usize>,
    /// The goals that a rehearsal has met.
    goals: Vec<Goal>,
    /// Tells this trace's placeholders from any that a function has kept.
    identity: Arc<()>,
}

/// The tag of a placeholder.
struct Traced {
    value: usize,
    trace: Arc<()>,
}

/// Learns a block's program without computing it. An error says why the block cannot be cut into tiles.
pub(crate) fn rehearse<'t>(tape: &'t Tape, inputs: &[Var<'t>], function: &Function) -> Result<Estimate> {
    ensure!(inputs.iter().any(|input| input.dtype().is_float()), DType, "it has no float input");
    let random = tape.random.borrow().clone();
    // The zeros that stand for results may well lead to NaN.
    let modes = Modes { detects_nan: false, ..tape.modes.get() };
    let outcome = with_setting(&tape.modes, modes, || trace(tape, inputs.to_vec(), function, None));
    tape.random.replace(random);
    let (_, Trace { program, goals, .. }) = outcome?;
    Ok(Estimate { program, goals, is_recorded: tape.is_recording() })
}

pub(crate) fn run_in_tiles<'t>(
    tape: &'t Tape,
    inputs: Vec<Var<'t>>,
    function: &Function,
    count: usize,
) -> Result<Vec<Var<'t>>> {
    Ok(trace(tape, inputs, function, Some(count))?.0)
}

fn trace<'t>(
    tape: &'t Tape,
    inputs: Vec<Var<'t>>,
    function: &Function,
    count: Option<usize>,
) -> Result<(Vec<Var<'t>>, Trace)> {
    struct Stop<'a>(&'a Tracer);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.is_active.set(false);
            self.0.trace.take();
        }
    }
    let mut trace = Trace { count, ..Trace::default() };
    let hide = |input: Var<'t>| match input.dtype().is_float() {
        true => trace.enter(&input).and_then(|of| trace.placeholder(tape, of.value)),
        false => Ok(input),
    };
    let (inputs, _stop) = (inputs.into_iter().map(hide).collect::<Result<_>>()?, Stop(&tape.tracer));
    tape.tracer.resume(Box::new(trace));
    let outputs = function(inputs)?;
    let mut trace = tape.tracer.pause();
    let outputs = outputs.into_iter().map(|output| trace.make_whole(output)).collect::<Result<_>>()?;
    Ok((outputs, *trace))
}

impl Tracer {
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.is_active.get()
    }

    pub(crate) fn is_rehearsing(&self) -> bool {
        self.trace.borrow().as_ref().is_some_and(|trace| trace.count.is_none())
    }

    /// A function that looks at the zeros of a rehearsal could go another way than it will with real values.
    pub(crate) fn ensure_values_are_real(&self) -> Result<()> {
        let has_zeros = self.trace.borrow().as_ref().is_some_and(|trace| !trace.goals.is_empty());
        ensure!(!has_zeros, Argument, "it reads the value of a `Var`");
        Ok(())
    }

    /// The outputs of an op that joins the program, or `None` if it is to run as always.
    pub(crate) fn add<'t>(
        &self,
        inputs: &[Var<'t>],
        tiling: &dyn Fn(&[Tensor]) -> Result<Option<Tiling>>,
    ) -> Result<Option<Vec<Var<'t>>>> {
        let values: Vec<Tensor> = inputs.iter().map(|input| input.value.clone()).collect();
        let tiling = if values.iter().any(Tensor::is_placeholder) {
            let Some(tiling) = tiling(&values)? else { bail!(Argument, "the op does not say how it runs on a tile") };
            tiling
        } else {
            // What spreads a small tensor over a large one joins too, or its gradient would be that large.
            let is_spreading = |local: &Local| {
                let spread = local.shape.iter().product::<usize>() / 4;
                local.is_recomputable && values.iter().all(|value| value.dtype().is_float() && value.len() < spread)
            };
            let tiling =
                tiling(&values).ok().flatten().filter(|tiling| tiling.local.as_ref().is_some_and(is_spreading));
            let Some(tiling) = tiling else { return Ok(None) };
            tiling
        };
        let mut trace = self.pause();
        let outputs = trace.add(inputs, tiling);
        self.resume(trace);
        outputs.map(Some)
    }

    fn pause(&self) -> Box<Trace> {
        self.is_active.set(false);
        self.trace.take().expect("a trace is active")
    }

    fn resume(&self, trace: Box<Trace>) {
        self.trace.replace(Some(trace));
        self.is_active.set(true);
    }
}

impl Trace {
    fn add<'t>(&mut self, inputs: &[Var<'t>], Tiling { local, fold }: Tiling) -> Result<Vec<Var<'t>>> {
        let (first, tape) = (&inputs[0].value, inputs[0].tape);
        let inputs = inputs.iter().map(|input| self.enter(input)).collect::<Result<Vec<_>>>()?;
        let mut statistic = fold.map(|fold| self.goal(inputs[0], Some(fold))).transpose()?;
        let Some(local) = local else { return self.reach(tape, statistic.expect("a tiling is local or a fold")) };

        ensure!(local.shape.element_count()? > 0, Shape, "an empty tensor has no tiles");
        let results = statistic.as_mut().map(|goal| match self.count {
            Some(count) => self.sweeper(tape, count).forward(goal),
            None => zeros_for(goal),
        });
        let results = results.transpose()?.unwrap_or_default();
        let value = self.push(
            None,
            Value {
                signature: Signature {
                    shape: local.shape.clone(),
                    dtype: local.dtype.unwrap_or(first.dtype()),
                    device: first.device(),
                },
                wants_gradient: inputs.iter().any(|input| input.has_gradient),
                source: Source::Op(Box::new(Operation { local, inputs, statistic, line: call::line() })),
            },
        );
        Ok([self.placeholder(tape, value)?]
            .into_iter()
            .chain(results.into_iter().map(|result| tape.constant(result)))
            .collect())
    }

    /// The value that a `Var` is. One that exists whole joins the program here.
    fn enter(&mut self, var: &Var) -> Result<Use> {
        let (tensor, has_gradient) = (&var.value, var.wants_gradient() && var.tape.is_recording());
        ensure!(!tensor.is_empty(), Shape, "an empty tensor has no tiles");
        if !tensor.is_placeholder() {
            let whole = Value {
                signature: Signature::of(tensor),
                wants_gradient: has_gradient,
                source: Source::Whole(tensor.clone()),
            };
            return Ok(Use { value: self.push(var.edge.clone(), whole), has_gradient });
        }
        // A placeholder that went through `Var::value` may have been rearranged, or watched anew.
        let is_as_made = |traced: &&Traced| {
            Arc::ptr_eq(&traced.trace, &self.identity)
                && tensor.is_contiguous()
                && self.program.0[traced.value].signature.matches(tensor)
                && var.leaf().is_none()
        };
        match tensor.tag::<Traced>().filter(is_as_made) {
            Some(traced) => Ok(Use { value: traced.value, has_gradient }),
            None => bail!(Argument, "its input was made from a `Var`'s value, and not by an op"),
        }
    }

    fn push(&mut self, edge: Option<Edge>, value: Value) -> usize {
        self.program.0.push(Arc::new(value));
        self.edges.push(edge);
        self.edges.len() - 1
    }

    fn placeholder<'t>(&self, tape: &'t Tape, value: usize) -> Result<Var<'t>> {
        let Value { signature: Signature { shape, dtype, device }, wants_gradient, .. } = &*self.program.0[value];
        let placeholder = Tensor::placeholder(shape, *dtype, *device)?;
        placeholder.set_tag(Arc::new(Traced { value, trace: Arc::clone(&self.identity) }));
        Ok(without_history(tape, placeholder, *wants_gradient))
    }

    fn goal(&self, of: Use, fold: Option<Arc<dyn Fold>>) -> Result<Goal> {
        let axes = self.program.axes_to_cut(of.value, fold.as_deref())?;
        let folding = fold.map(|fold| fold.start().map(|totals| Folding { fold, totals, kept: Vec::new() }));
        Ok(Goal { of, axes, folding: folding.transpose()? })
    }

    fn make_whole<'t>(&mut self, output: Var<'t>) -> Result<Var<'t>> {
        if !output.value.is_placeholder() {
            return Ok(output);
        }
        let (of, tape) = (self.enter(&output)?, output.tape);
        match self.whole(tape, of.value) {
            Some(whole) => Ok(if output.wants_gradient() { whole } else { whole.stop_gradient() }),
            None => Ok(self.reach(tape, self.goal(of, None)?)?.pop().unwrap_or(output)),
        }
    }

    fn whole<'t>(&self, tape: &'t Tape, value: usize) -> Option<Var<'t>> {
        let Source::Whole(whole) = &self.program.0[value].source else { return None };
        Some(Var::new(tape, whole.clone(), self.edges[value].clone()))
    }

    /// Sweeps a goal and records it. A rehearsal only notes it.
    fn reach<'t>(&mut self, tape: &'t Tape, goal: Goal) -> Result<Vec<Var<'t>>> {
        let has_gradient = goal.of.has_gradient;
        let Some(count) = self.count else {
            let zeros = zeros_for(&goal)?.into_iter();
            self.goals.push(goal);
            return Ok(zeros.map(|zeros| without_history(tape, zeros, has_gradient)).collect());
        };
        let ancestors = self.program.ancestors(goal.of.value).into_iter();
        let (inputs, wholes): (_, Vec<_>) =
            ancestors.filter_map(|value| Some((value, self.whole(tape, value)?))).unzip();
        let wholes = wholes.into_iter().map(|whole| if has_gradient { whole } else { whole.stop_gradient() });
        apply(Tiled { sweeper: self.sweeper(tape, count), goal, inputs }, wholes.collect())
    }

    fn sweeper(&self, tape: &Tape, count: usize) -> Sweeper {
        // Each op has settled its precision when it was traced.
        let modes = Modes { is_mixed: false, ..tape.modes.get() };
        Sweeper { program: self.program.clone(), count, modes }
    }
}

/// Zeros in the place of a fold's results.
fn zeros_for(goal: &Goal) -> Result<Vec<Tensor>> {
    let Some(Folding { fold, totals, .. }) = &goal.folding else { return Ok(Vec::new()) };
    fold.results(totals)?.iter().map(|result| result.full_like(0.0)).collect()
}

/// A `Var` that tells whether it wants a gradient, though none will ever flow through it.
fn without_history(tape: &Tape, value: Tensor, wants_gradient: bool) -> Var<'_> {
    let edge = (wants_gradient && value.dtype().is_float()).then(|| {
        let node = tape.graph.borrow_mut().insert(Role::Detached, &[], slice::from_ref(&value));
        Edge::new(&tape.graph, Link::new(node, 0))
    });
    Var::new(tape, value, edge)
}
