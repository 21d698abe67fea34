//! What an op sees of the backward pass, and the checks on what it gives back.

use std::collections::HashMap;

use smallvec::{SmallVec, smallvec};
use tensor_core::{Result, Shape, Tensor, bail, ensure};

use super::engine::{Aftermath, Pass};
use crate::op::{NoSecondDerivative, Record, first_with_nan};
use crate::tape::{Edge, Link, Role, Signature};
use crate::{Param, ParamId, Tape, Var};

/// What an op may ask and do during its backward pass.
pub struct Backward<'t> {
    pub(crate) tape: &'t Tape,
    pub(super) pass: Pass<'t>,
    pub(crate) detects_nan: bool,
    /// The node that is running.
    node: usize,
    inputs: SmallVec<[Input; 2]>,
    /// The params that the op captured and whose gradients are wanted.
    captured: HashMap<ParamId, Link>,
    /// Set while a recorded pass runs an op that has only a plain rule, with the history of its cotangents.
    barrier: Option<(NoSecondDerivative, Vec<Edge>)>,
}

struct Input {
    link: Option<Link>,
    is_needed: bool,
    /// Whether the op may give no gradient for it.
    is_excused: bool,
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
        Ok(self.tape.graph.borrow()[link.node].outputs[link.output].shape.clone())
    }

    /// A saved input as a `Var`, with its history if this pass is itself recorded. `None` is an error, so an `Option`
    /// that was filled by need can be passed as it is.
    #[inline]
    pub fn input(&self, input: usize, saved: impl Into<Option<Tensor>>) -> Result<Var<'t>> {
        let Some(Input { link, .. }) = self.inputs.get(input) else { bail!(Index, "the op has no input {input}") };
        self.revive(*link, saved.into())
    }

    /// Like [`Backward::input`], for a saved output.
    #[inline]
    pub fn output(&self, output: usize, saved: impl Into<Option<Tensor>>) -> Result<Var<'t>> {
        ensure!(output < self.tape.graph.borrow()[self.node].outputs.len(), Index, "the op has no output {output}");
        self.revive(Some(Link { node: self.node, output }), saved.into())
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
        // Behind a barrier the share must get a history of its own, so it cannot be mixed with the others first.
        let total = match if self.barrier.is_none() { self.pass.total(link).take() } else { None } {
            Some(total) => total,
            None => {
                let Signature { shape, dtype, device } =
                    self.tape.graph.borrow()[link.node].outputs[link.output].clone();
                self.tape.input(Tensor::zeros_on(shape, dtype, device)?)
            }
        };
        self.deliver(link, add(total)?, format_args!("input {input}"))
    }

    /// States that no gradient flows to this input, such as one that only an unused output depends on. Without this,
    /// giving `None` for a needed input is an error.
    pub fn skip(&mut self, input: usize) {
        if let Some(input) = self.inputs.get_mut(input) {
            input.is_excused = true;
        }
    }

    pub(super) fn new(tape: &'t Tape, pass: Pass<'t>) -> Self {
        let detects_nan = tape.detects_nan.get();
        Self { tape, pass, detects_nan, node: 0, inputs: SmallVec::new(), captured: HashMap::new(), barrier: None }
    }

    /// Turns to `node`, and gives its op unless it is a leaf or none of its gradients is wanted.
    pub(super) fn enter(&mut self, node: usize) -> Option<(&'static str, Box<dyn Record>)> {
        (self.node, self.barrier) = (node, None);
        self.inputs.clear();
        self.captured.clear();
        let graph = self.tape.graph.borrow();
        let Role::Op { name, arity, .. } = graph[node].role else { return None };
        let (own, captured) = graph[node].inputs.split_at(arity);
        for &link in own {
            let is_needed = link.is_some_and(|link| self.pass.wants(&graph, link));
            self.inputs.push(Input { link, is_needed, is_excused: false });
        }
        for &link in captured.iter().flatten().filter(|&&link| self.pass.wants(&graph, link)) {
            if let Role::Param(param) = &graph[link.node].role {
                self.captured.insert(param.id(), link);
            }
        }
        drop(graph);
        if self.captured.is_empty() && !self.inputs.iter().any(|input| input.is_needed) {
            return None;
        }
        let record = self.swap_record(None)?;
        if self.pass.aftermath == Aftermath::End {
            return Some((name, record));
        }
        let copy = record.duplicate();
        self.swap_record(Some(record));
        Some((name, copy))
    }

    fn swap_record(&self, replacement: Option<Box<dyn Record>>) -> Option<Box<dyn Record>> {
        match &mut self.tape.graph.borrow_mut()[self.node].role {
            Role::Op { record, .. } => std::mem::replace(record, replacement),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        self.pass.aftermath == Aftermath::Record && self.barrier.is_none()
    }

    /// Makes it an error to differentiate the gradients that this op delivers.
    pub(crate) fn forbid_second_derivative(&mut self, barrier: NoSecondDerivative) {
        self.barrier = Some((barrier, Vec::new()));
    }

    /// Notes that the gradients behind the barrier depend on `cotangent`.
    pub(crate) fn depend_on(&mut self, cotangent: Var<'t>) -> Tensor {
        if let Some((_, edges)) = &mut self.barrier {
            edges.extend(cotangent.edge);
        }
        cotangent.value
    }

    pub(crate) fn needs_param(&self, param: &Param) -> bool {
        self.captured.contains_key(&param.id())
    }

    pub(crate) fn deliver_to_param(&mut self, param: &Param, gradient: Tensor) -> Result<()> {
        let Some(&link) = self.captured.get(&param.id()) else { return Ok(()) };
        self.deliver(link, self.tape.input(gradient), format_args!("the param made at {}", param.origin()))
    }

    /// Takes what the op returned.
    pub(crate) fn deliver_all(&mut self, gradients: &mut dyn ExactSizeIterator<Item = Option<Var<'t>>>) -> Result<()> {
        let (given, expected) = (gradients.len(), self.inputs.len());
        ensure!(given == expected, Gradient, "the op gave {given} gradients for {expected} inputs");
        for (input, gradient) in gradients.enumerate() {
            match (&self.inputs[input], gradient) {
                (&Input { link: Some(link), is_needed: true, .. }, Some(gradient)) => {
                    self.deliver(link, gradient, format_args!("input {input}"))?;
                }
                (Input { is_needed: true, is_excused: false, .. }, None) => bail!(
                    Gradient,
                    "the op gave no gradient for input {input}, which needs one; if there is none, call `cx.skip({input})`"
                ),
                _ => {}
            }
        }
        Ok(())
    }

    fn deliver(&mut self, link: Link, mut gradient: Var<'t>, receiver: std::fmt::Arguments) -> Result<()> {
        gradient.ensure_on(self.tape)?;
        {
            let graph = self.tape.graph.borrow();
            let expected = &graph[link.node].outputs[link.output];
            if !expected.matches(&gradient.value) {
                bail!(Gradient, "the op gave {} for {receiver}, which is {expected}", Signature::of(&gradient.value));
            }
        }
        if self.detects_nan && first_with_nan([&gradient.value])?.is_some() {
            bail!(Numerical, "this is the first op to give a NaN, in the gradient for {receiver}");
        }
        if !self.is_recorded() {
            gradient.edge = self.barrier_edge(&gradient.value);
        }
        self.pass.add(link, gradient)
    }

    /// A node that depends on all that the running op and its cotangents depend on, and cannot be run.
    #[inline]
    fn barrier_edge(&self, gradient: &Tensor) -> Option<Edge> {
        let (barrier, cotangents) = self.barrier.as_ref()?;
        let own = Link { node: self.node, output: 0 };
        let inputs: SmallVec<_> = cotangents.iter().map(|edge| edge.link).chain([own]).map(Some).collect();
        let role = Role::Op { name: barrier.op, arity: inputs.len(), record: Some(Box::new(*barrier)) };
        let node = self.tape.graph.borrow_mut().insert(role, inputs, smallvec![Signature::of(gradient)]);
        Some(Edge::new(&self.tape.graph, Link { node, output: 0 }, None))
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
    fn revive(&self, link: Option<Link>, saved: Option<Tensor>) -> Result<Var<'t>> {
        let value = self.saved(saved)?;
        let link = link.filter(|_| self.is_recorded() && value.dtype().is_float());
        Ok(Var::new(self.tape, value, link.map(|link| Edge::new(&self.tape.graph, link, None))))
    }
}
