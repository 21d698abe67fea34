//! The warning that a tape keeps growing.

use std::cell::Cell;

use tensor_core::call::Call;

use super::{Modes, Tape};
use crate::warn;

/// Warns once when a tape grows past its limits.
///
/// An exact count of the bytes walks the graph. So the alarm keeps an upper bound, which ignores sharing and
/// freeing, and counts only when that bound passes the limit.
#[derive(Default)]
pub(crate) struct GrowthAlarm {
    bytes_bound: Cell<usize>,
    /// Nodes to record before the next count, which keeps the cost of counting constant per node.
    pause: Cell<usize>,
    has_rung: Cell<bool>,
}

impl GrowthAlarm {
    /// Notes a new node that saved this many bytes.
    #[inline]
    pub(crate) fn note(&self, tape: &Tape, bytes: usize) {
        let Modes { most_nodes, most_bytes, .. } = tape.modes.get();
        self.bytes_bound.update(|bound| bound.saturating_add(bytes));
        self.pause.update(|pause| pause.saturating_sub(1));
        let may_be_large = self.bytes_bound.get() > most_bytes && self.pause.get() == 0;
        if !self.has_rung.get() && (may_be_large || tape.graph.borrow().len() > most_nodes) {
            self.count(tape);
        }
    }

    #[cold]
    fn count(&self, tape: &Tape) {
        let (report, Modes { most_nodes, most_bytes, .. }) = (tape.report(), tape.modes.get());
        self.bytes_bound.set(report.bytes);
        self.pause.set(report.nodes / 8);
        if report.nodes > most_nodes || report.bytes > most_bytes {
            self.has_rung.set(true);
            let _call = Call::pin(tape.origin);
            warn(format_args!(
                "this tape keeps growing. If it spans several steps, make it inside the loop and add up \
                 `loss.item::<f64>()?`; if this is meant, raise the limit with `Tape::warn_above`. {report}"
            ));
        }
    }
}
