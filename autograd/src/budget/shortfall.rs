//! What to say when nothing fits.

use std::fmt::{self, Write};
use std::sync::Arc;

use tensor_core::call::Line;
use tensor_core::memory::MIB;
use tensor_core::{Error, ErrorKind};

use super::keeper::{Allotment, Portion};
use crate::Report;

/// The lines of the tape that the error lists.
const MOST_LINES: usize = 5;

/// A block, as the error names it.
pub(super) struct Site {
    pub line: Line,
    /// Why it cannot be cut into tiles.
    pub obstacle: Option<Error>,
}

/// The moment at which the most was needed.
#[derive(Clone)]
pub(super) struct Overdraft {
    pub needed: usize,
    pub line: Line,
    pub block: Option<Arc<Site>>,
}

/// What a step held, apart from the work at its peak.
pub(super) struct Holdings<'a> {
    pub before_the_step: usize,
    pub gradients: usize,
    pub saved: &'a Report,
    pub has_blocks: bool,
}

impl Overdraft {
    /// The error for a step that has run to its end, and so knows the least budget.
    pub(super) fn verdict(&self, budget: &Allotment, holdings: &Holdings) -> Error {
        // Threads hold their scratch at slightly different moments in each run.
        let least = as_stated(budget, self.needed + self.needed / 100);
        let least = least.next_multiple_of(if least > 16 * MIB { MIB } else { 1024 });
        let mut text = format!(
            "out of memory on {}: the step needs a budget of {} ({least} bytes), and has {}. The room is taken by",
            budget.account.device(),
            Size(least),
            Size(as_stated(budget, budget.bytes))
        );
        let mut row =
            |bytes: usize, what: fmt::Arguments| _ = write!(text, "\n{:>14}  {what}", Size(bytes).to_string());
        row(holdings.before_the_step, format_args!("params, optimiser state and data from before the step"));
        row(holdings.gradients, format_args!("the gradients of params, by the end of backward"));
        row(holdings.saved.bytes, format_args!("what cannot be recomputed, by the start of backward:"));
        for saved in holdings.saved.lines.iter().take(MOST_LINES).filter(|saved| saved.bytes > 0) {
            let what = if saved.op == "budgeted" { "the inputs of blocks" } else { saved.op };
            row(saved.bytes, format_args!("    {what} at {}", saved.line));
        }
        if let Some(Portion { among, .. }) = budget.portion {
            _ = write!(text, "\nin each of {among} threads,");
        }
        _ = write!(text, "\nand by the work at {}, where the peak is{self}", self.line);
        if !holdings.has_blocks {
            text.push_str(". Wrap the model's blocks in `Budgeted`, so that they can be run again or in tiles");
        }
        Error::new(ErrorKind::OutOfMemory, text)
    }

    /// The error for an allocation that is refused, after which nobody can tell how much more would have been needed.
    pub(super) fn refusal(&self, budget: &Allotment) -> Error {
        let (needed, stated) = (Size(as_stated(budget, self.needed)), Size(as_stated(budget, budget.bytes)));
        let device = budget.account.device();
        let text = format!(
            "out of memory on {device}: {needed} are needed to get even this far, and the budget is {stated}{self}"
        );
        Error::new(ErrorKind::OutOfMemory, text)
    }

    /// The error for the first allocation that passes the budget after this overdraft went unreported.
    pub(super) fn reminder(&self, budget: &Allotment) -> Error {
        let advice =
            "That was on the tape before, which recorded without a backward pass; validate on `Tape::inference()`";
        Error::new(ErrorKind::OutOfMemory, format!("{}. {advice}", self.refusal(budget)))
    }
}

/// Says what keeps the running block from being tiled, if anything does.
impl fmt::Display for Overdraft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Site { line, obstacle: Some(obstacle) }) = self.block.as_deref() else { return Ok(()) };
        write!(f, ". The block at {line} cannot be cut into tiles, because of {}: {obstacle}", obstacle.line())
    }
}

/// The budget that the user has to state for this one to have `bytes`.
fn as_stated(budget: &Allotment, bytes: usize) -> usize {
    budget.portion.map_or(bytes, |Portion { taken, among }| bytes.saturating_mul(among).saturating_add(taken))
}

struct Size(usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = if self.0 >= MIB { (MIB, "MiB") } else { (1024, "KiB") };
        // Rounding up keeps a figure that is typed in again large enough.
        write!(f, "{} {name}", (self.0 as f64 / unit as f64 * 10.0).ceil() / 10.0)
    }
}
