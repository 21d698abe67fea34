//! Giving the pages of freed small blocks back to the system.
//!
//! glibc does not return freed memory that lies below a live allocation. So each thread counts its net freed bytes in small
//! blocks, and has the heap trimmed past a threshold. Allocating trimmed memory again raises the threshold, so a single
//! spike is returned at once, and a training loop is not slowed.

use std::cell::Cell;

use super::MIB;

/// About what the bookkeeping around a block takes: a tensor's header, and a node's saved state.
const OVERHEAD: usize = 256;

const LEAST_THRESHOLD: usize = 8 * MIB;
const MOST_THRESHOLD: usize = 256 * MIB;

struct Counts {
    /// Freed, and still with the allocator.
    idle: Cell<usize>,
    /// Given back, and not asked for since.
    returned: Cell<usize>,
    threshold: Cell<usize>,
}

thread_local! {
    static COUNTS: Counts =
        const { Counts { idle: Cell::new(0), returned: Cell::new(0), threshold: Cell::new(LEAST_THRESHOLD) } };
}

#[inline]
pub(super) fn note_allocated(size: usize) {
    COUNTS.with(|Counts { idle, returned, threshold }| match idle.get().checked_sub(size + OVERHEAD) {
        Some(left) => idle.set(left),
        None => {
            let fetched_again = returned.get().min(size + OVERHEAD);
            returned.update(|bytes| bytes - fetched_again);
            threshold.update(|bytes| MOST_THRESHOLD.min(bytes + fetched_again));
        }
    });
}

/// Whether the heap should now be trimmed.
#[inline]
pub(super) fn note_freed(size: usize) -> bool {
    COUNTS.with(|counts| {
        counts.idle.update(|bytes| bytes + size + OVERHEAD);
        // A trim walks the whole heap, so the gaps between trims grow with what has been freed.
        counts.take_if_above(counts.threshold.get().max(counts.returned.get() / 16))
    })
}

/// Whether the heap should be trimmed, since idle blocks may take only this much.
pub(super) fn note_room(bytes: usize) -> bool {
    COUNTS.with(|counts| counts.take_if_above(bytes.max(LEAST_THRESHOLD)))
}

impl Counts {
    #[inline]
    fn take_if_above(&self, bytes: usize) -> bool {
        let is_due = self.idle.get() > bytes;
        if is_due {
            self.returned.update(|returned| returned.saturating_add(self.idle.take()));
        }
        is_due
    }
}
