//! What an op sees of the backward pass, and the checks on what it gives back.

use std::collections::HashMap;
use std::{fmt, slice};

use tensor_core::call::{self, Line};
use tensor_core::{Result, Shape, Tensor, bail, ensure};

use super::engine::{GraphUse, Pass};
use crate::op::{NoSecondDerivative, Record, first_with_nan};
use crate::tape::{Edge, Link, Node, NodeId, Role, Signature};
use crate::{Param, ParamId, Tape, Var};

/// What an op may ask and do during its backward pass.
pub struct Backward<'t> {
    pub(crate) tape: &'t Tape,
    pub(super) pass: Pass<'t>,
    detects_nan: bool,
    /// The node that is running.
    node: NodeId,
    inputs: Vec<Input>,
    /// The params that the op captured and whose gradients are wanted.
    captured: HashMap<ParamId, Link>,
    /// Set while a recorded pass runs an op that has no second derivative. Its gradients then get a node that fails if
    /// it is reached, whose inputs are these edges: to the op itself, and to its cotangents.
    barrier: Option<(NoSecondDerivative, Vec<Option<Edge>>)>,
}

struct Input {
    link: Option<Link>,
    is_needed: bool,
    /// Whether the op has called `skip` or `accumulate` for it, and so may give `None`.
    is_skipped: bool,
}

/// Whom a gradient is for, as errors name it.
#[derive(Clone, Copy)]
enum Receiver<'a> {
    Input(usize),
    Param(&'a Param),
}

impl fmt::Display for Receiver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(input) => write!(f, "input {input}"),
            Self::Param(param) => write!(f, "the param made at {}", param.origin()),
        }
    }
}

impl<'t> Backward<'t> {
    /// Whether the gradient of this input is wanted. It never is unless [`Forward::needs`](crate::Forward::needs) said
    /// so, and it is for at least one input or captured param.
    #[inline]
    pub fn needs(&self, input: usize) -> bool {
        self.inputs.get(input).is_some_and(|input| input.is_needed)
    }

    /// The shape of an input whose gradient is wanted, which an op therefore need not save.
    #[inline]
    pub fn input_shape(&self, input: usize) -> Result<Shape> {
        let link = self.needed_link(input)?;
        Ok(self.tape.graph.borrow().signature(link).shape.clone())
    }

    /// Sums `gradient` over the axes along which an input was broadcast, which gives it that input's shape.
    #[inline(always)]
    pub fn unbroadcast(&self, input: usize, gradient: Var<'t>) -> Result<Var<'t>> {
        let link = self.needed_link(input)?;
        let fits = self.tape.graph.borrow().signature(link).shape == *gradient.shape();
        if fits { Ok(gradient) } else { gradient.sum_to(self.input_shape(input)?) }
    }

    /// A saved input as a `Var`, with its history if this pass is itself recorded. `None` is an error, so an `Option`
    /// that was filled by need can be passed as it is.
    #[inline]
    pub fn input(&self, input: usize, saved: impl Into<Option<Tensor>>) -> Result<Var<'t>> {
        let Some(Input { link, .. }) = self.inputs.get(input) else { bail!(Index, "the op has no input {input}") };
        self.unpack(*link, saved.into())
    }

    /// Like [`Backward::input`], for a saved output.
    #[inline]
    pub fn output(&self, output: usize, saved: impl Into<Option<Tensor>>) -> Result<Var<'t>> {
        ensure!(output < self.tape.graph.borrow()[self.node].outputs.len(), Index, "the op has no output {output}");
        self.unpack(Some(Link::new(self.node, output)), saved.into())
    }

    /// Unwraps state that the forward pass saved by need. `None` is an error, since the op then saved too little.
    #[inline]
    pub fn saved<S>(&self, state: Option<S>) -> Result<S> {
        let Some(state) = state else { bail!(Gradient, "the forward pass did not save what this gradient needs") };
        Ok(state)
    }

    /// Adds a sparse gradient in place. `add` gets the sum of what the input has received so far, or zeros, and returns
    /// it with this op's share. The op then gives `None` for the input, so it declares `Fixed<1>` and not `One`.
    pub fn accumulate(&mut self, input: usize, add: impl FnOnce(Var<'t>) -> Result<Var<'t>>) -> Result<()> {
        if !self.needs(input) {
            return Ok(());
        }
        let link = self.needed_link(input)?;
        self.skip(input);
        let (link, sum) = match self.barrier {
            None => self.pass.add_in_place(link, add)?,
            // This gradient gets a failing node of its own, so it must not be added to the others yet.
            Some(_) => (link, add(self.pass.zeros(link)?)?),
        };
        self.deliver(link, sum, Receiver::Input(input))
    }

    /// States that no gradient flows to this input, such as one that only an unused output depends on. Without this,
    /// giving `None` for a needed input is an error.
    pub fn skip(&mut self, input: usize) {
        if let Some(input) = self.inputs.get_mut(input) {
            input.is_skipped = true;
        }
    }

    pub(super) fn new(tape: &'t Tape, pass: Pass<'t>) -> Self {
        let detects_nan = tape.modes.get().detects_nan;
        Self {
            tape,
            pass,
            detects_nan,
            node: NodeId::default(),
            inputs: Vec::new(),
            captured: HashMap::new(),
            barrier: None,
        }
    }

    /// Makes `node` the current one, and gives its op and the line that recorded it, unless it is a leaf or none of its gradients is
    /// wanted.
    #[inline]
    pub(super) fn enter(&mut self, node: NodeId) -> Option<(Box<dyn Record>, Line)> {
        (self.node, self.barrier) = (node, None);
        self.inputs.clear();
        let mut graph = self.tape.graph.borrow_mut();
        let Node { role: Role::Op { arity, line, .. }, ref inputs, .. } = graph[node] else { return None };
        let ((own, captured), mut is_wanted) = (inputs.split_at(arity), false);
        for &link in own {
            let is_needed = link.is_some_and(|link| self.pass.wants(&graph, link));
            is_wanted |= is_needed;
            self.inputs.push(Input { link, is_needed, is_skipped: false });
        }
        if !(captured.is_empty() && self.captured.is_empty()) {
            self.captured = self.pass.wanted_params(&graph, captured);
            is_wanted |= !self.captured.is_empty();
        }
        let record = graph[node].record().filter(|_| is_wanted)?.take()?;
        drop(graph);
        Some((if self.pass.graph_use == GraphUse::Consume { record } else { self.put_back(record) }, line))
    }

    /// Leaves the running node its record, and gives a copy.
    #[inline(never)]
    fn put_back(&self, record: Box<dyn Record>) -> Box<dyn Record> {
        let copy = record.duplicate();
        if let Some(place) = self.tape.graph.borrow_mut()[self.node].record() {
            *place = Some(record);
        }
        copy
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        self.pass.graph_use == GraphUse::Extend && self.barrier.is_none()
    }

    /// Whether each op's state is used up.
    pub(crate) fn is_consuming(&self) -> bool {
        self.pass.graph_use == GraphUse::Consume
    }

    pub(crate) fn compact_cotangents(&mut self) -> Result<()> {
        self.pass.compact_cotangents()
    }

    /// Makes it an error to differentiate the gradients that this op delivers.
    pub(crate) fn forbid_second_derivative(&mut self, barrier: NoSecondDerivative) {
        let own = Edge::new(&self.tape.graph, Link::new(self.node, 0));
        self.barrier = Some((barrier, vec![Some(own)]));
    }

    /// Notes that the gradients behind the barrier depend on `cotangent`.
    pub(crate) fn depend_on(&mut self, cotangent: Var<'t>) -> Tensor {
        if let Some((_, edges)) = &mut self.barrier {
            edges.push(cotangent.edge);
        }
        cotangent.value
    }

    pub(crate) fn needs_param(&self, param: &Param) -> bool {
        self.captured.contains_key(&param.id())
    }

    pub(crate) fn deliver_to_param(&mut self, param: &Param, gradient: Tensor) -> Result<()> {
        let Some(&link) = self.captured.get(&param.id()) else { return Ok(()) };
        self.deliver(link, self.tape.constant(gradient), Receiver::Param(param))
    }

    /// Takes what the op returned.
    #[inline]
    pub(crate) fn deliver_all(&mut self, gradients: impl ExactSizeIterator<Item = Option<Var<'t>>>) -> Result<()> {
        let (given, expected) = (gradients.len(), self.inputs.len());
        ensure!(given == expected, Gradient, "the op gave {given} gradients for {expected} inputs");
        for (input, gradient) in gradients.enumerate() {
            match (&self.inputs[input], gradient) {
                (&Input { link: Some(link), is_needed: true, .. }, Some(gradient)) => {
                    self.deliver(link, gradient, Receiver::Input(input))?;
                }
                (Input { is_needed: true, is_skipped: false, .. }, None) => bail!(
                    Gradient,
                    "the op gave no gradient for input {input}, which needs one; if there is none, call `cx.skip({input})`"
                ),
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn deliver(&mut self, link: Link, mut gradient: Var<'t>, receiver: Receiver) -> Result<()> {
        self.tape.ensure_is(gradient.tape)?;
        if self.detects_nan || !self.tape.graph.borrow().signature(link).matches(&gradient.value) {
            gradient = self.conform(link, gradient, receiver)?;
        }
        let Var { tape, value, edge } = gradient;
        let edge = match self.barrier {
            None => edge.filter(|_| self.is_recorded()),
            Some(_) => self.barrier_edge(&value),
        };
        self.pass.add(link, Var::new(tape, value, edge))
    }

    /// Converts between `f32` and the halves. Any other difference from what the receiver is, or a NaN, is an error.
    #[cold]
    fn conform(&self, link: Link, gradient: Var<'t>, receiver: Receiver) -> Result<Var<'t>> {
        let expected = self.tape.graph.borrow().signature(link).clone();
        let gradient = gradient.conform_to(expected.dtype)?;
        let got = Signature::of(&gradient.value);
        ensure!(expected == got, Gradient, "the op gave {got} for {receiver}, which is {expected}");
        let has_nan = self.detects_nan && first_with_nan([&gradient.value])?.is_some();
        ensure!(!has_nan, Numerical, "this is the first op to give a NaN, in the gradient for {receiver}");
        Ok(gradient)
    }

    /// A node that depends on all that the running op and its cotangents depend on, and cannot be run.
    fn barrier_edge(&self, gradient: &Tensor) -> Option<Edge> {
        let (barrier, inputs) = self.barrier.as_ref()?;
        let role = Role::Op { arity: inputs.len(), record: Some(Box::new(*barrier)), line: call::line() };
        let node = self.tape.graph.borrow_mut().insert(role, inputs, slice::from_ref(gradient));
        Some(Edge::new(&self.tape.graph, Link::new(node, 0)))
    }

    #[inline]
    fn needed_link(&self, input: usize) -> Result<Link> {
        match self.inputs.get(input) {
            Some(&Input { link: Some(link), is_needed: true, .. }) => Ok(link),
            _ => {
                bail!(Gradient, "the gradient of input {input} is not wanted; ask `cx.needs({input})` first")
            }
        }
    }

    #[inline]
    fn unpack(&self, link: Option<Link>, saved: Option<Tensor>) -> Result<Var<'t>> {
        let value = self.saved(saved)?;
        let link = link.filter(|_| self.is_recorded() && value.dtype().is_float());
        Ok(Var::new(self.tape, value, link.map(|link| Edge::new(&self.tape.graph, link))))
    }
}

impl fmt::Debug for Backward<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backward").field("is_recorded", &self.is_recorded()).finish_non_exhaustive()
    }
}
