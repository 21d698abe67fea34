//! What a tape holds, on request and as a warning.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt;

use tensor_core::memory::MIB;

use super::{Role, Tape};

/// What a tape keeps for its backward pass. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// All nodes, leaves included.
    pub nodes: usize,
    /// The storage behind all saved tensors. Each storage counts once and whole, even if it is also a param's.
    pub bytes: usize,
    /// The same by op, the largest first. A storage that several ops saved counts for the earliest.
    pub ops: Vec<Retained>,
}

/// One line of a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retained {
    /// The op's name.
    pub op: &'static str,
    /// How often it is on the tape.
    pub nodes: usize,
    /// What it saved.
    pub bytes: usize,
}

impl Tape {
    /// Lists what the tape keeps alive, by op.
    pub fn report(&self) -> Report {
        // Saved state cannot hold a `Var` or a tape, so visiting it cannot come back to this borrow.
        let graph = self.graph.borrow();
        let mut nodes: Vec<_> = graph.nodes().collect();
        nodes.sort_unstable_by_key(|node| node.sequence);
        let (mut seen, mut by_op) = (HashSet::new(), BTreeMap::new());
        for node in nodes {
            let Role::Op { record: Some(record), .. } = &node.role else { continue };
            let line = by_op.entry(record.name()).or_insert(Retained { op: record.name(), nodes: 0, bytes: 0 });
            line.nodes += 1;
            record.visit(&mut |saved| {
                line.bytes += if seen.insert(saved.storage_id()) { saved.storage_bytes() } else { 0 }
            });
        }
        let mut ops: Vec<Retained> = by_op.into_values().collect();
        ops.sort_by_key(|line| Reverse((line.bytes, line.nodes)));
        Report { nodes: graph.len(), bytes: ops.iter().map(|line| line.bytes).sum(), ops }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes keep {} bytes", self.nodes, self.bytes)?;
        self.ops.iter().try_for_each(|line| write!(f, "\n{:>14} bytes in {} × {}", line.bytes, line.nodes, line.op))
    }
}

/// Warns once when a tape grows past its limits.
///
/// An exact count of the bytes walks the graph. So the alarm keeps an upper bound, which ignores sharing and
/// freeing, and counts only when that bound passes the limit.
pub(crate) struct GrowthAlarm {
    most_nodes: usize,
    most_bytes: usize,
    bytes_bound: Cell<usize>,
    /// Nodes to record before the next count, which keeps the cost of counting constant per node.
    pause: Cell<usize>,
    has_rung: Cell<bool>,
}

impl Default for GrowthAlarm {
    fn default() -> Self {
        Self::new(250_000, MIB.saturating_mul(4096))
    }
}

impl GrowthAlarm {
    pub(super) fn new(most_nodes: usize, most_bytes: usize) -> Self {
        Self { most_nodes, most_bytes, bytes_bound: 0.into(), pause: 0.into(), has_rung: false.into() }
    }

    /// Notes a new node that saved this many bytes.
    #[inline]
    pub(crate) fn note(&self, tape: &Tape, bytes: usize) {
        self.bytes_bound.update(|bound| bound.saturating_add(bytes));
        self.pause.update(|pause| pause.saturating_sub(1));
        let may_be_large = self.bytes_bound.get() > self.most_bytes && self.pause.get() == 0;
        if !self.has_rung.get() && (may_be_large || tape.graph.borrow().len() > self.most_nodes) {
            self.count(tape);
        }
    }

    #[cold]
    fn count(&self, tape: &Tape) {
        let report = tape.report();
        self.bytes_bound.set(report.bytes);
        self.pause.set(report.nodes / 8);
        if report.nodes > self.most_nodes || report.bytes > self.most_bytes {
            self.has_rung.set(true);
            tracing::warn!(
                nodes = report.nodes,
                bytes = report.bytes,
                "a tape keeps growing. If it spans several steps, make it inside the loop and add up \
                 `loss.item::<f64>()?`; if this is meant, raise the limit with `Tape::warn_above`. {report}"
            );
        }
    }
}
