//! Noticing that a block writes a param or a buffer by itself. It must then run exactly once.

use std::cell::Cell;

use tensor_core::{Result, ensure};

thread_local! {
    static WRITES: Cell<usize> = const { Cell::new(0) };
    static IS_REFUSING: Cell<bool> = const { Cell::new(false) };
}

/// Called before a write that does not go through the tape.
pub(crate) fn note_write() -> Result<()> {
    ensure!(!IS_REFUSING.get(), Tape, "it writes a param or a buffer without `Tape::update`");
    WRITES.set(WRITES.get().wrapping_add(1));
    Ok(())
}

/// What `work` gives, and whether it wrote.
pub(super) fn watching_writes<R>(work: impl FnOnce() -> R) -> (R, bool) {
    let before = WRITES.get();
    (work(), WRITES.get() != before)
}

pub(super) fn refusing_writes<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_REFUSING.set(self.0);
        }
    }
    let _restore = Restore(IS_REFUSING.replace(true));
    work()
}
