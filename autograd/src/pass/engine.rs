//! Walking the graph from its newest node to its oldest.
//!
//! Only nodes that have received a cotangent wait in the queue, and each cotangent is summed in place as its parts
//! arrive. So the pass holds one tensor for each value on its frontier, however many terms that value has.

use std::collections::BTreeMap;

use tensor_core::{Context, Result, Tensor, ensure};

use super::gradients::Owner;
use super::queue::Queue;
use super::{Backward, Gradients, Route};
use crate::op::enter_span;
use crate::tape::{Graph, Link, NodeId, Role, Signature, with_switch};
use crate::{Tape, Var};

/// What becomes of the graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aftermath {
    /// The pass uses it up.
    End,
    /// It stays as it is.
    Keep,
    /// It stays, and the pass is recorded on it.
    Record,
}

pub(super) struct Pass<'t> {
    tape: &'t Tape,
    pub aftermath: Aftermath,
    /// `None` follows every link.
    route: Option<Route>,
    queue: Queue<'t>,
    /// If present, cotangents of leaves are summed here and not in the queue, so that all uses of a param share one.
    leaves: Option<BTreeMap<Owner, Option<Var<'t>>>>,
}

impl<'t> Pass<'t> {
    pub(super) fn new(tape: &'t Tape, aftermath: Aftermath, route: Option<Route>) -> Self {
        if aftermath == Aftermath::End {
            tape.graph.borrow_mut().has_ended = true;
        }
        Self { tape, aftermath, route, queue: Queue::default(), leaves: None }
    }

    /// The gradients of the leaves. Unless the pass ends the tape, the caller must keep the outputs alive.
    pub(super) fn gradients(mut self, seeds: Vec<(Var<'t>, Tensor)>) -> Result<Gradients> {
        self.leaves = Some(BTreeMap::new());
        for (output, cotangent) in seeds {
            self.seed(&output, self.tape.input(cotangent))?;
        }
        let leaves = self.run(|_, _| {})?.leaves.take().into_iter().flatten();
        Gradients::collect(leaves.filter_map(|(owner, gradient)| Some((owner, gradient?.value))))
    }

    /// The cotangent that reaches each of `targets`.
    pub(super) fn cotangents_at(
        mut self,
        output: &Var<'t>,
        cotangent: Var<'t>,
        targets: &[Link],
    ) -> Result<Vec<Option<Var<'t>>>> {
        self.seed(output, cotangent)?;
        let mut found = vec![None; targets.len()];
        self.run(|node, cotangents| {
            for (found, target) in found.iter_mut().zip(targets).filter(|(_, target)| target.node() == node) {
                found.clone_from(&cotangents[target.output()]);
            }
        })?;
        Ok(found)
    }

    /// Whether a gradient along `link` is of any use.
    #[inline]
    pub(super) fn wants(&self, graph: &Graph, link: Link) -> bool {
        !matches!(graph[link.node()].role, Role::Retired)
            && self.route.as_ref().is_none_or(|route| route.includes(link))
    }

    /// The sum of the cotangents that `link` has received so far.
    #[inline(always)]
    pub(super) fn total(&mut self, link: Link) -> &mut Option<Var<'t>> {
        let graph = self.tape.graph.borrow();
        let node = &graph[link.node()];
        match (&mut self.leaves, &node.role) {
            (Some(leaves), Role::Watched(leaf)) => leaves.entry(Owner::Watched(*leaf)).or_default(),
            (Some(leaves), Role::Param(param)) => leaves.entry(Owner::Param(param.clone())).or_default(),
            _ => &mut self.queue.cotangents(link.node(), node)[link.output()],
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, link: Link, cotangent: Var<'t>) -> Result<()> {
        let (tape, is_recorded) = (self.tape, self.aftermath == Aftermath::Record);
        let total = self.total(link);
        *total = Some(match total.take() {
            Some(earlier) if is_recorded => (earlier + cotangent)?,
            Some(earlier) => tape.input((earlier.value + cotangent.value)?),
            None => cotangent,
        });
        Ok(())
    }

    fn seed(&mut self, output: &Var<'t>, cotangent: Var<'t>) -> Result<()> {
        self.tape.ensure_is(output.tape)?;
        self.tape.ensure_is(cotangent.tape)?;
        let (expected, got) = (Signature::of(&output.value), Signature::of(&cotangent.value));
        ensure!(expected == got, Gradient, "the cotangent must be {expected} like its output, got {got}");
        let cotangent = if self.aftermath == Aftermath::Record { cotangent } else { cotangent.stop_gradient() };
        let link = output.link().filter(|&link| self.wants(&self.tape.graph.borrow(), link));
        link.map_or(Ok(()), |link| self.add(link, cotangent))
    }

    /// Empties the queue. `observe` sees each node's complete cotangents.
    fn run(self, mut observe: impl FnMut(NodeId, &[Option<Var<'t>>])) -> Result<Self> {
        let tape = self.tape;
        let mut cx = Backward::new(tape, self);
        // A rule may make NaNs that it then masks, so only the gradients that it delivers are checked.
        with_switch(&tape.detects_nan, false, || {
            let mut cotangents = Vec::new();
            while let Some(node) = cx.pass.queue.pop(&mut cotangents) {
                observe(node, &cotangents);
                if let Some(record) = cx.enter(node) {
                    let name = record.name();
                    let _span = enter_span!("backward", name);
                    record.run(&mut cotangents, &mut cx).context(format_args!("gradient of {name}"))?;
                }
            }
            Ok(cx.pass)
        })
    }
}

impl Drop for Pass<'_> {
    /// Being here, this also happens after an error or a panic.
    fn drop(&mut self) {
        if self.aftermath == Aftermath::End {
            Graph::clear(&self.tape.graph);
        }
    }
}
