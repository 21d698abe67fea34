//! Walking the graph from its newest node to its oldest.
//!
//! Only nodes that have received a cotangent wait in the queue, and each cotangent is summed in place as its parts
//! arrive. So the pass holds one tensor for each value on its frontier, however many terms that value has.

use std::collections::HashMap;

use tensor_core::call::{self, Call, Line};
use tensor_core::{Error, Result, Tensor, ensure};

use super::gradients::Owner;
use super::queue::Queue;
use super::{Backward, Gradients, Route};
use crate::op::enter_span;
use crate::tape::{Graph, Link, Modes, NodeId, Role, Signature, with_setting};
use crate::{ParamId, Tape, Var};

/// What a pass does to the graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GraphUse {
    /// It frees the graph as it goes, and ends the tape.
    Consume,
    /// It leaves the graph as it is, like PyTorch's `retain_graph`.
    Retain,
    /// It records its own ops on the graph, for a higher derivative, like PyTorch's `create_graph`.
    Extend,
}

pub(super) struct Pass<'t> {
    pub tape: &'t Tape,
    pub graph_use: GraphUse,
    /// `None` follows every link.
    route: Option<Route>,
    queue: Queue<'t>,
}

impl<'t> Pass<'t> {
    pub(super) fn new(tape: &'t Tape, graph_use: GraphUse, route: Option<Route>) -> Self {
        if graph_use == GraphUse::Consume {
            tape.graph.borrow_mut().has_ended = true;
        }
        Self { tape, graph_use, route, queue: Queue::default() }
    }

    /// The gradients of the leaves. Unless the pass ends the tape, the caller must keep the outputs alive.
    pub(super) fn gradients(mut self, seeds: Vec<(Var<'t>, Tensor)>) -> Result<Gradients> {
        self.tape.budget.begin_backward(self.tape);
        for (output, cotangent) in seeds {
            self.seed(&output, self.tape.constant(cotangent))?;
        }
        let (tape, mut leaves) = (self.tape, Vec::new());
        self.run(|node, is_op, cotangents| {
            if is_op {
                return;
            }
            let owner = match &tape.graph.borrow()[node].role {
                Role::Watched(leaf) => Owner::Watched(*leaf),
                Role::Param(param) => Owner::Param(param.clone()),
                Role::Detached | Role::Op { .. } => return,
            };
            leaves.extend(cotangents[0].take().map(|gradient| (owner, gradient.value)));
        })?;
        let gradients = Gradients::collect(tape, leaves)?;
        tape.budget.end_backward().map(|()| gradients)
    }

    /// The cotangent that reaches each of `targets`.
    pub(super) fn cotangents_at(
        mut self,
        output: &Var<'t>,
        cotangent: Var<'t>,
        targets: &[Link],
    ) -> Result<Vec<Option<Var<'t>>>> {
        self.seed(output, cotangent)?;
        let mut found: HashMap<Link, Option<Var>> = targets.iter().map(|&target| (target, None)).collect();
        self.run(|node, _, cotangents| {
            for (output, cotangent) in cotangents.iter().enumerate() {
                found.entry(Link::new(node, output)).and_modify(|found| found.clone_from(cotangent));
            }
        })?;
        Ok(targets.iter().map(|target| found[target].clone()).collect())
    }

    /// Whether a gradient along `link` is of any use.
    #[inline]
    pub(super) fn wants(&self, graph: &Graph, link: Link) -> bool {
        !matches!(graph[link.node()].role, Role::Detached)
            && self.route.as_ref().is_none_or(|route| route.includes(link))
    }

    /// The params among the `captured` inputs of a node whose gradients are of use.
    #[inline(never)]
    pub(super) fn wanted_params(&self, graph: &Graph, captured: &[Option<Link>]) -> HashMap<ParamId, Link> {
        let param = |&link: &Link| match &graph[link.node()].role {
            Role::Param(param) if self.wants(graph, link) => Some((param.id(), link)),
            _ => None,
        };
        captured.iter().flatten().filter_map(param).collect()
    }

    /// Whether the cotangent of `link` is itself asked for.
    pub(super) fn is_target(&self, link: Link) -> bool {
        self.route.as_ref().is_some_and(|route| route.ends_at(link))
    }

    /// Takes out the sum of the cotangents that `link` has received so far.
    pub(super) fn take_total(&mut self, link: Link) -> Option<Var<'t>> {
        self.queue.received(link.node(), &self.tape.graph.borrow()[link.node()])?[link.output()].take()
    }

    /// Copies the waiting cotangents that are parts of larger storages, as those of a concatenation's inputs are.
    pub(super) fn compact_cotangents(&mut self) -> Result<()> {
        for Var { value, .. } in self.queue.all_cotangents() {
            if Signature::of(value).bytes() < value.storage_bytes() {
                *value = value
                    .zeros_in_order(value.shape(), value.dtype())
                    .and_then(|mut copy| copy.slice_assign([], &*value).map(|()| copy))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn add(&mut self, link: Link, cotangent: Var<'t>) -> Result<()> {
        let (tape, is_recorded) = (self.tape, self.graph_use == GraphUse::Extend);
        let total = &mut self.queue.cotangents(link.node(), &tape.graph.borrow()[link.node()])[link.output()];
        *total = Some(match total.take() {
            Some(earlier) if is_recorded => (earlier + cotangent)?,
            Some(earlier) => tape.constant((earlier.value + cotangent.value)?),
            None => cotangent,
        });
        Ok(())
    }

    fn seed(&mut self, output: &Var<'t>, cotangent: Var<'t>) -> Result<()> {
        self.tape.ensure_is(output.tape)?;
        self.tape.ensure_is(cotangent.tape)?;
        let cotangent = cotangent.conform_to(output.dtype())?;
        let (expected, got) = (Signature::of(&output.value), Signature::of(&cotangent.value));
        ensure!(expected == got, Gradient, "the cotangent must be {expected} like its output, got {got}");
        let cotangent = if self.graph_use == GraphUse::Extend { cotangent } else { cotangent.stop_gradient() };
        let link = output.link().filter(|&link| self.wants(&self.tape.graph.borrow(), link));
        link.map_or(Ok(()), |link| self.add(link, cotangent))
    }

    /// Empties the queue. `observe` sees each node, whether it has an op to run, and its complete cotangents.
    fn run(self, mut observe: impl FnMut(NodeId, bool, &mut [Option<Var<'t>>])) -> Result<()> {
        let tape = self.tape;
        let mut cx = Backward::new(tape, self);
        let caller = call::line();
        let _call = Call::pin(caller);
        call::set_last_name(None);
        // A rule may make NaNs that it then masks, so only the gradients that it delivers are checked. Its products
        // keep the precision of their factors.
        with_setting(&tape.modes, Modes { detects_nan: false, is_mixed: false, ..tape.modes.get() }, || {
            let mut cotangents = Vec::new();
            while let Some(node) = cx.pass.queue.pop(&mut cotangents) {
                let op = cx.enter(node);
                observe(node, op.is_some(), &mut cotangents);
                if let Some((record, line)) = op {
                    let name = record.name();
                    let _span = enter_span!("backward", name);
                    record.run(&mut cotangents, &mut cx).map_err(|error| blame(error, name, line, caller))?;
                }
            }
            Ok(())
        })
    }
}

/// Names the op and the line that recorded it, unless the error has a line of its own from within a replay.
#[cold]
fn blame(error: Error, op: &str, recorded_at: Line, caller: Line) -> Error {
    let error = error.context(format_args!("gradient of {op}"));
    if error.line() == caller {
        error.at(recorded_at).note(format_args!("in the backward pass of {caller}"))
    } else {
        error
    }
}

impl Drop for Pass<'_> {
    /// As a destructor, this frees the graph after an error or a panic too.
    fn drop(&mut self) {
        if self.graph_use == GraphUse::Consume {
            Graph::clear(&self.tape.graph);
        }
    }
}
