//! What a tape holds.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use tensor_core::Tensor;
use tensor_core::call::Line;

use super::{Role, Tape};
use crate::Var;
use crate::op::Record;

/// The lines that a printed report shows.
const MOST_LINES: usize = 20;

/// What a tape keeps for its backward pass. It prints as a table by line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// All nodes, leaves included.
    pub nodes: usize,
    /// The storage behind all saved tensors. Each storage counts once and whole. The values of params, frozen or not,
    /// are the model's and do not count.
    pub bytes: usize,
    /// The same by op, the largest first. A storage that several ops saved counts for the earliest.
    pub ops: Vec<Retained>,
    /// The same by op and by the line that recorded it.
    pub lines: Vec<Retained>,
}

/// One row of a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retained {
    /// The op's name.
    pub op: &'static str,
    /// The line that recorded it. Of several, this is the one that holds the most.
    pub line: Line,
    /// How often it is on the tape.
    pub nodes: usize,
    /// What it saved.
    pub bytes: usize,
}

impl Tape {
    /// Lists what the tape keeps alive, by op and by line.
    pub fn report(&self) -> Report {
        self.report_of(&[], |record, line, visitor| {
            record.visit(visitor);
            (record.name(), line)
        })
    }

    /// Like [`Tape::report`], for what a budget cannot drop. Of a block, that is its inputs. The total includes `also`.
    pub(crate) fn report_of_fixed(&self, also: &[Var]) -> Report {
        self.report_of(also, |record, line, visitor| match record.block() {
            Some(block) => {
                block.visit(visitor);
                ("budgeted", block.line())
            }
            None => {
                record.visit(visitor);
                (record.name(), line)
            }
        })
    }

    /// `visit` shows a record's tensors, and gives the name and the line of its row.
    fn report_of(
        &self,
        also: &[Var],
        visit: impl Fn(&dyn Record, Line, &mut dyn FnMut(&Tensor)) -> (&'static str, Line),
    ) -> Report {
        let mut seen = self.state.storages_of_params();
        // Saved state cannot hold a `Var` or a tape, so visiting it cannot come back to this borrow.
        let graph = self.graph.borrow();
        let mut nodes: Vec<_> = graph.nodes().collect();
        nodes.sort_unstable_by_key(|node| node.sequence);
        let by_node = nodes.into_iter().filter_map(|node| {
            let Role::Op { record: Some(record), line, .. } = &node.role else { return None };
            let mut bytes = 0;
            let (op, line) = visit(&**record, line, &mut |saved| {
                bytes += if seen.insert(saved.storage_id()) { saved.storage_bytes() } else { 0 };
            });
            Some(Retained { op, line, nodes: 1, bytes })
        });
        let lines = merge(by_node, |row| (row.line, row.op));
        let ops = merge(lines.iter().cloned(), |row| row.op);
        let also =
            also.iter().map(Var::value).filter(|value| seen.insert(value.storage_id())).map(Tensor::storage_bytes);
        Report { nodes: graph.len(), bytes: ops.iter().map(|row| row.bytes).chain(also).sum(), ops, lines }
    }
}

/// Adds each row to the first that has its key, and puts the largest first.
fn merge<K: Ord>(rows: impl Iterator<Item = Retained>, key: impl Fn(&Retained) -> K) -> Vec<Retained> {
    let mut merged = BTreeMap::new();
    for row in rows {
        let total = merged.entry(key(&row)).or_insert(Retained { nodes: 0, bytes: 0, ..row });
        (total.nodes, total.bytes) = (total.nodes + row.nodes, total.bytes + row.bytes);
    }
    let mut rows: Vec<Retained> = merged.into_values().collect();
    rows.sort_by_key(|row| Reverse((row.bytes, row.nodes)));
    rows
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes keep {} bytes", self.nodes, self.bytes)?;
        let (shown, rest) = self.lines.split_at(self.lines.len().min(MOST_LINES));
        for Retained { op, line, nodes, bytes } in shown {
            write!(f, "\n{bytes:>14} bytes in {nodes} × {op} at {line}")?;
        }
        if !rest.is_empty() {
            let bytes: usize = rest.iter().map(|row| row.bytes).sum();
            write!(f, "\n{bytes:>14} bytes at {} more lines", rest.len())?;
        }
        Ok(())
    }
}
