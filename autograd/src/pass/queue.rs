//! The nodes that have received a cotangent and wait for their turn.

use std::collections::BTreeMap;
use std::mem;

use crate::Var;
use crate::tape::{Node, NodeId};

/// One for each output of a node.
type Cotangents<'t> = Vec<Option<Var<'t>>>;

/// A node's sequence number, and then its slot.
type Turn = (u64, NodeId);

/// The newest node has a place of its own, so a chain of ops never touches the map or the allocator.
#[derive(Default)]
pub(super) struct Queue<'t> {
    /// If present, it is newer than all of `older`.
    newest: Option<Turn>,
    of_newest: Cotangents<'t>,
    older: BTreeMap<Turn, Cotangents<'t>>,
}

impl<'t> Queue<'t> {
    /// The cotangents that a node has received so far. It joins the queue if it has not yet.
    #[inline(always)]
    pub(super) fn cotangents(&mut self, id: NodeId, node: &Node) -> &mut [Option<Var<'t>>] {
        let (turn, count) = ((node.sequence, id), node.outputs.len());
        if self.newest == Some(turn) {
            return &mut self.of_newest;
        }
        if self.newest.or_else(|| self.older.last_key_value().map(|(&turn, _)| turn)) >= Some(turn) {
            return self.older.entry(turn).or_insert_with(|| vec![None; count]);
        }
        if let Some(overtaken) = self.newest.replace(turn) {
            self.older.insert(overtaken, mem::take(&mut self.of_newest));
        }
        (0..count).for_each(|_| self.of_newest.push(None));
        &mut self.of_newest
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
