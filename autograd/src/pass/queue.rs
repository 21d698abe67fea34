//! The nodes that have received a cotangent and wait for their turn.

use std::collections::BTreeMap;
use std::mem;

use crate::Var;
use crate::tape::{Node, NodeId};

/// One for each output of a node.
type Cotangents<'t> = Vec<Option<Var<'t>>>;

/// What orders the nodes: the sequence number, which comes with the slot to find the node by.
type Priority = (u64, NodeId);

/// The newest node has a place of its own, so a chain of ops never touches the map or the allocator.
#[derive(Default)]
pub(super) struct Queue<'t> {
    /// If present, it is newer than all of `older`.
    newest: Option<Priority>,
    of_newest: Cotangents<'t>,
    older: BTreeMap<Priority, Cotangents<'t>>,
}

impl<'t> Queue<'t> {
    /// The cotangents that a node has received so far. It joins the queue if it has not yet.
    #[inline(always)]
    pub(super) fn cotangents(&mut self, id: NodeId, node: &Node) -> &mut [Option<Var<'t>>] {
        let (priority, count) = ((node.sequence, id), node.outputs.len());
        if self.newest == Some(priority) {
            return &mut self.of_newest;
        }
        if self.newest.or_else(|| self.older.last_key_value().map(|(&priority, _)| priority)) >= Some(priority) {
            return self.older.entry(priority).or_insert_with(|| vec![None; count]);
        }
        if let Some(overtaken) = self.newest.replace(priority) {
            self.older.insert(overtaken, mem::take(&mut self.of_newest));
        }
        (0..count).for_each(|_| self.of_newest.push(None));
        &mut self.of_newest
    }

    /// Like [`Queue::cotangents`] for a node that is in the queue already.
    pub(super) fn received(&mut self, id: NodeId, node: &Node) -> Option<&mut Cotangents<'t>> {
        let priority = (node.sequence, id);
        if self.newest == Some(priority) { Some(&mut self.of_newest) } else { self.older.get_mut(&priority) }
    }

    pub(super) fn all_cotangents(&mut self) -> impl Iterator<Item = &mut Var<'t>> {
        self.older.values_mut().chain([&mut self.of_newest]).flatten().flatten()
    }

    /// Takes out the newest node. It also replaces `cotangents` with the node's.
    #[inline(always)]
    pub(super) fn pop(&mut self, cotangents: &mut Cotangents<'t>) -> Option<NodeId> {
        cotangents.clear();
        if let Some((_, id)) = self.newest.take() {
            mem::swap(cotangents, &mut self.of_newest);
            return Some(id);
        }
        let ((_, id), received) = self.older.pop_last()?;
        *cotangents = received;
        Some(id)
    }
}
