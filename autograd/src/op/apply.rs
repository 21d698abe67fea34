//! Running an op forward and recording it.

use std::collections::HashSet;
use std::{fmt, mem};

use tensor_core::call::{self, Call, Line};
use tensor_core::{Context, RandomStream, Result, Tensor, bail, ensure};

use super::record::Typed;
use super::{Arity, Each, Op, Record, Saved};
use crate::recompute::recipe::{self, OfferGuard};
use crate::tape::{Edge, Link, NodeId, Read, Role};
use crate::{Tape, Var};

/// What an op may ask during its forward pass.
pub struct Forward<'t> {
    pub(crate) tape: &'t Tape,
    /// The history of each input.
    edges: &'t [Option<Edge>],
    /// Whether the tape records and an input has a history.
    needs_any: bool,
    /// Most ops leave none, and then there is nothing to drop.
    notes: Option<Box<Notes>>,
}

#[derive(Default)]
pub(crate) struct Notes {
    /// The params that [`Forward::capture`] read and that want gradients. They become further inputs of the node.
    pub captured: Vec<Read>,
    /// The recipes that [`Forward::recomputable`] has offered.
    pub offers: Vec<OfferGuard>,
}

/// Enters a `tracing` span for a pass of an op. Even a disabled span costs a small op too much, so none is made then.
macro_rules! enter_span {
    ($pass:literal, $op:expr) => {
        (tracing::level_filters::LevelFilter::current() >= tracing::Level::TRACE)
            .then(|| Box::new(tracing::trace_span!($pass, op = $op).entered()))
    };
}
pub(crate) use enter_span;

/// Runs `op` on `inputs`, and records it if a gradient may be wanted.
///
/// Errors of both passes, and the memory that the op saves, are attributed to the caller's line. A function that wraps this
/// passes on its own caller with [`#[located]`](tensor_core::located).
#[inline]
#[track_caller]
pub fn apply<'t, O: Op>(op: O, mut inputs: Each<O::In, Var<'t>>) -> Result<Each<O::Out, Var<'t>>> {
    let line = call::line();
    let (_call, _span) = (Call::pin(line), enter_span!("forward", O::NAME));
    let tape = common_tape(O::In::as_slice(&inputs)).context(O::NAME)?;
    if !O::TAKES_HALVES && O::In::as_slice(&inputs).iter().any(|input| input.dtype().is_half()) {
        widen(O::In::as_mut_slice(&mut inputs)).context(O::NAME)?;
    }
    if tape.tracer.is_active()
        && let Some(outputs) = trace(&op, tape, O::In::as_slice(&inputs)).context(O::NAME)?
    {
        return Ok(outputs);
    }
    let edges = O::In::map_mut(&mut inputs, |input| input.edge.take());
    let inputs = O::In::map(inputs, |Var { value, edge, .. }| {
        // The edge was taken above. Forgetting the `None` saves the test that dropping it would make.
        mem::forget(edge);
        value
    });
    let detects_nan = tape.modes.get().detects_nan;
    let had_nan = detects_nan && first_with_nan(O::In::as_slice(&inputs)).context(O::NAME)?.is_some();
    let mut cx = Forward::new(tape, O::In::as_slice(&edges));
    let (outputs, saved) = op.forward(inputs, &mut cx).context(O::NAME)?;

    let values = O::Out::as_slice(&outputs);
    if detects_nan {
        ensure_no_nan(values, had_nan).context(O::NAME)?;
    }
    if !cx.will_record(values) {
        return Ok(O::Out::map(outputs, |value| tape.constant(value)));
    }
    let mut bytes = 0usize;
    saved.visit(&mut |tensor| bytes = bytes.saturating_add(tensor.storage_bytes()));
    let mut record: Box<dyn Record> = Box::new(Typed::<O>(saved));
    if bytes >= recipe::LEAST_BYTES || cx.notes.is_some() {
        let offers = cx.notes.as_mut().map(|notes| mem::take(&mut notes.offers));
        record = recipe::make_lean(record, offers.unwrap_or_default());
    }
    let node = cx.record(record, line, values);
    tape.alarm.note(tape, bytes);
    let mut indices = 0..;
    Ok(O::Out::map(outputs, |value: Tensor| {
        let output = indices.next().filter(|_| value.dtype().is_float());
        Var::new(tape, value, output.map(|output| Edge::new(&tape.graph, Link::new(node, output))))
    }))
}

#[cold]
fn widen(inputs: &mut [Var]) -> Result<()> {
    inputs.iter_mut().try_for_each(|input| input.clone().widened().map(|wide| *input = wide))
}

/// The outputs, if the op becomes part of the block that is being traced. Otherwise it runs as always.
#[cold]
#[inline(never)]
fn trace<'t, O: Op>(op: &O, tape: &'t Tape, inputs: &[Var<'t>]) -> Result<Option<Each<O::Out, Var<'t>>>> {
    let Some(outputs) = tape.tracer.add(inputs, &|inputs| op.tiling(inputs))? else { return Ok(None) };
    let absent = tape.constant(Tensor::placeholder([0], inputs[0].dtype(), inputs[0].device())?);
    let mut outputs = outputs.into_iter();
    Ok(Some(O::Out::collect(outputs.len(), || outputs.next().unwrap_or_else(|| absent.clone()))))
}

impl<'t> Forward<'t> {
    /// Whether the gradient of this input may be wanted. Under inference, none is.
    #[inline]
    pub fn needs(&self, input: usize) -> bool {
        self.needs_any && matches!(self.edges.get(input), Some(Some(_)))
    }

    /// Whether the gradient of any input may be wanted.
    #[inline]
    pub fn needs_any(&self) -> bool {
        self.needs_any
    }

    /// Whether the tape records at all. If not, there will be no backward pass even for captured params.
    pub fn is_recording(&self) -> bool {
        self.tape.is_recording()
    }

    /// See [`Tape::is_training`].
    pub fn is_training(&self) -> bool {
        self.tape.is_training()
    }

    /// See [`Tape::random`]. Saving the stream lets `backward` draw the same numbers instead of keeping them.
    pub fn random(&self) -> RandomStream {
        self.tape.random()
    }

    #[inline]
    fn new(tape: &'t Tape, edges: &'t [Option<Edge>]) -> Self {
        let needs_any = edges.iter().any(Option::is_some) && tape.is_recording();
        Self { tape, edges, needs_any, notes: None }
    }

    pub(crate) fn notes(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    #[inline]
    fn captured(&self) -> &[Read] {
        self.notes.as_ref().map_or(&[], |notes| &notes.captured)
    }

    #[inline]
    fn will_record(&self, outputs: &[Tensor]) -> bool {
        (self.needs_any || !self.captured().is_empty())
            && self.tape.is_recording()
            && outputs.iter().any(|output| output.dtype().is_float())
    }

    #[inline(always)]
    fn record(&self, record: Box<dyn Record>, line: Line, outputs: &[Tensor]) -> NodeId {
        let role = Role::Op { arity: self.edges.len(), record: Some(record), line };
        if self.captured().is_empty() {
            self.tape.graph.borrow_mut().insert(role, self.edges, outputs)
        } else {
            self.record_with_params(role, outputs)
        }
    }

    /// After the op's own inputs, the node gets the leaf of each distinct param that was captured.
    fn record_with_params(&self, role: Role, outputs: &[Tensor]) -> NodeId {
        let mut seen = HashSet::new();
        let distinct = self.captured().iter().filter(|read| seen.insert(read.param.id()));
        let leaves = distinct.map(|read| self.tape.param_edge(&read.param, &read.value));
        let edges: Vec<_> = self.edges.iter().cloned().chain(leaves).collect();
        self.tape.graph.borrow_mut().insert(role, &edges, outputs)
    }
}

impl fmt::Debug for Forward<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forward").field("needs_any", &self.needs_any).finish_non_exhaustive()
    }
}

#[inline]
fn common_tape<'t>(inputs: &[Var<'t>]) -> Result<&'t Tape> {
    let Some((Var { tape, .. }, others)) = inputs.split_first() else { bail!(Argument, "there must be an input") };
    others.iter().try_for_each(|input| tape.ensure_is(input.tape))?;
    Ok(tape)
}

#[cold]
fn ensure_no_nan(outputs: &[Tensor], had_nan: bool) -> Result<()> {
    let Some(output) = first_with_nan(outputs)? else { return Ok(()) };
    let shape = outputs[output].shape();
    ensure!(!had_nan, Numerical, "an input holds a NaN that no op on this tape made, and it reached the output");
    bail!(Numerical, "this is the first op to give a NaN, in output {output} of shape {shape}")
}

/// The index of the first tensor that holds a NaN.
#[cold]
pub(crate) fn first_with_nan<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Option<usize>> {
    for (index, tensor) in tensors.into_iter().enumerate() {
        if tensor.dtype().is_float() && !tensor.is_empty() && tensor.max()?.item::<f64>()?.is_nan() {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
