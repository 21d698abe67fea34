//! Running an op forward and recording it.

use std::collections::HashSet;

use smallvec::SmallVec;
use tensor_core::{Context, RandomStream, Result, Tensor, bail, ensure};

use super::record::Typed;
use super::{Arity, Each, Op, Record};
use crate::tape::{Edge, Inputs, Link, Read, Role, Signature};
use crate::{Tape, Var};

/// What an op may ask during its forward pass.
pub struct Forward<'t> {
    pub(crate) tape: &'t Tape,
    /// The history of each input, if the op is being recorded.
    edges: SmallVec<[Option<Edge>; 2]>,
    /// The params that [`Forward::capture`] read and that want gradients. They become further inputs of the node.
    pub(crate) captured: Vec<Read>,
    had_nan: bool,
}

/// Runs `op` on `inputs`, and records it if a gradient may be wanted.
pub fn apply<'t, O: Op>(op: O, inputs: Each<O::In, Var<'t>>) -> Result<Each<O::Out, Var<'t>>> {
    let _span = tracing::trace_span!("forward", op = O::NAME).entered();
    let mut cx = Forward::begin(O::In::as_slice(&inputs)).context(O::NAME)?;
    let inputs = O::In::map(inputs, |input| cx.admit(input));
    let (outputs, saved) = op.forward(inputs, &mut cx).context(O::NAME)?;

    let (tape, values) = (cx.tape, O::Out::as_slice(&outputs));
    if tape.detects_nan.get() {
        cx.ensure_no_nan(values).context(O::NAME)?;
    }
    let node = cx.will_record(values).then(|| cx.record(O::NAME, Box::new(Typed::<O>(saved)), values));
    let mut indices = 0..;
    Ok(O::Out::map(outputs, |value: Tensor| {
        let link = node.zip(indices.next()).filter(|_| value.dtype().is_float());
        Var::new(tape, value, link.map(|(node, output)| Edge::new(&tape.graph, Link { node, output }, None)))
    }))
}

impl<'t> Forward<'t> {
    /// Whether the gradient of this input may be wanted. Under inference, none is.
    #[inline]
    pub fn needs(&self, input: usize) -> bool {
        matches!(self.edges.get(input), Some(Some(_)))
    }

    /// Whether the gradient of any input may be wanted.
    #[inline]
    pub fn needs_any(&self) -> bool {
        self.edges.iter().any(Option::is_some)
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
    fn begin(inputs: &[Var<'t>]) -> Result<Self> {
        let Some((Var { tape, .. }, others)) = inputs.split_first() else { bail!(Argument, "there must be an input") };
        others.iter().try_for_each(|input| input.ensure_on(tape))?;
        let had_nan = tape.detects_nan.get() && first_with_nan(inputs.iter().map(Var::value))?.is_some();
        Ok(Self { tape, edges: SmallVec::new(), captured: Vec::new(), had_nan })
    }

    /// Keeps an input's history, and passes its value on.
    #[inline]
    fn admit(&mut self, input: Var<'t>) -> Tensor {
        self.edges.push(input.edge.filter(|_| self.tape.is_recording()));
        input.value
    }

    #[inline]
    fn will_record(&self, outputs: &[Tensor]) -> bool {
        (self.needs_any() || !self.captured.is_empty())
            && self.tape.is_recording()
            && outputs.iter().any(|output| output.dtype().is_float())
    }

    fn record(&mut self, name: &'static str, record: Box<dyn Record>, outputs: &[Tensor]) -> usize {
        let (tape, arity) = (self.tape, self.edges.len());
        if !self.captured.is_empty() {
            let mut seen = HashSet::new();
            let distinct = self.captured.drain(..).filter(|read| seen.insert(read.param.id()));
            self.edges.extend(distinct.map(|read| tape.leaf_edge(Role::Param(read.param), &read.value, None)));
        }
        let mut bytes = 0usize;
        record.visit(&mut |saved| bytes = bytes.saturating_add(saved.storage_bytes()));
        let inputs: Inputs = self.edges.iter().map(|edge| Some(edge.as_ref()?.link)).collect();
        let (role, outputs) =
            (Role::Op { name, arity, record: Some(record) }, outputs.iter().map(Signature::of).collect());
        let node = tape.graph.borrow_mut().insert(role, inputs, outputs);
        tape.alarm.note(tape, bytes);
        node
    }

    #[cold]
    fn ensure_no_nan(&self, outputs: &[Tensor]) -> Result<()> {
        let Some(output) = first_with_nan(outputs)? else { return Ok(()) };
        let shape = outputs[output].shape();
        ensure!(
            !self.had_nan,
            Numerical,
            "an input holds a NaN that no op on this tape made, and it reached the output"
        );
        bail!(Numerical, "this is the first op to give a NaN, in output {output} of shape {shape}")
    }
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
