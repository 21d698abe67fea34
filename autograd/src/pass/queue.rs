//! The nodes that have received a cotangent and wait for their turn.

use std::collections::BTreeMap;
use std::mem;

use crate::Var;
use crate::tape::Node;

/// One for each output of a node.
type Cotangents<'t> = Vec<Option<Var<'t>>>;

/// A node's sequence number, and then its index.
type Turn = (u64, usize);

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
    #[inline]
    pub(super) fn cotangents(&mut self, index: usize, node: &Node) -> &mut [Option<Var<'t>>] {
        let (turn, count) = ((node.sequence, index), node.outputs.len());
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

    /// Takes out the newest node. It gives the index, and replaces `cotangents` with the node's.
    #[inline]
    pub(super) fn pop(&mut self, cotangents: &mut Cotangents<'t>) -> Option<usize> {
        cotangents.clear();
        if let Some((_, index)) = self.newest.take() {
            mem::swap(cotangents, &mut self.of_newest);
            return Some(index);
        }
        let ((_, index), received) = self.older.pop_last()?;
        *cotangents = received;
        Some(index)
    }
}
