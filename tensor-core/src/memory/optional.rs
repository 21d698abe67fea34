//! Requests that a budget may turn down without an error, since the work can do without them.

use std::cell::Cell;

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Requests {
    Needed,
    Optional,
    TurnedDown,
}

thread_local! {
    static REQUESTS: Cell<Requests> = const { Cell::new(Requests::Needed) };
}

/// What `allocate` gives, or `None` if it does not fit in a budget.
pub(crate) fn if_there_is_room<R>(allocate: impl FnOnce() -> Result<R>) -> Result<Option<R>> {
    struct Restore(Requests);
    impl Drop for Restore {
        fn drop(&mut self) {
            REQUESTS.set(self.0);
        }
    }
    let _restore = Restore(REQUESTS.replace(Requests::Optional));
    allocate().map(Some).or_else(|error| if REQUESTS.get() == Requests::TurnedDown { Ok(None) } else { Err(error) })
}

/// The part of a budget that this thread's request may fill. An optional one leaves some for those that are needed.
pub(super) fn limit(budget: usize) -> usize {
    if REQUESTS.get() == Requests::Needed { budget } else { budget - budget / 64 }
}

/// Whether this thread's request is optional. If so, it counts as turned down.
pub(super) fn turn_down() -> bool {
    let is_optional = REQUESTS.get() != Requests::Needed;
    if is_optional {
        REQUESTS.set(Requests::TurnedDown);
    }
    is_optional
}
