//! Giving the pages of freed small blocks back to the system.
//!
//! glibc keeps them for as long as anything lives above them in its heap. So each thread counts the small blocks that it
//! has freed and not asked for again, and has the heap trimmed when they pass an allowance. Memory that had to be
//! fetched again raises the allowance: one spike is given back at once, and a step that repeats keeps its pages.

use std::cell::Cell;

use super::MIB;

/// About what the bookkeeping around a block takes: a tensor's header, and a node's saved state.
const OVERHEAD: usize = 256;

const LEAST_ALLOWANCE: usize = 8 * MIB;
const MOST_ALLOWANCE: usize = 256 * MIB;

struct Counts {
    /// Freed, and still with the allocator.
    idle: Cell<usize>,
    /// Given back, and not asked for since.
    returned: Cell<usize>,
    allowance: Cell<usize>,
}

thread_local! {
    static COUNTS: Counts =
        const { Counts { idle: Cell::new(0), returned: Cell::new(0), allowance: Cell::new(LEAST_ALLOWANCE) } };
}

#[inline]
pub(super) fn note_allocated(size: usize) {
    COUNTS.with(|Counts { idle, returned, allowance }| match idle.get().checked_sub(size + OVERHEAD) {
        Some(left) => idle.set(left),
        None => {
            let fetched_again = returned.get().min(size + OVERHEAD);
            returned.update(|bytes| bytes - fetched_again);
            allowance.update(|bytes| MOST_ALLOWANCE.min(bytes + fetched_again));
        }
    });
}

/// Whether the heap should now be trimmed.
#[inline]
pub(super) fn note_freed(size: usize) -> bool {
    COUNTS.with(|Counts { idle, returned, allowance }| {
        idle.update(|bytes| bytes + size + OVERHEAD);
        // A trim walks the whole heap, so the gaps between trims grow with what has been freed.
        let is_due = idle.get() > allowance.get() && idle.get() > returned.get() / 16;
        if is_due {
            returned.update(|bytes| bytes.saturating_add(idle.take()));
        }
        is_due
    })
}
