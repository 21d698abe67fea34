//! The settings of a tape that its captures and replays inherit.

use std::cell::Cell;

use tensor_core::memory::MIB;

use crate::recompute::recipe::LEAST_BYTES;

/// They travel as one value, so that a recomputation cannot miss one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modes {
    pub is_training: bool,
    pub is_mixed: bool,
    pub detects_nan: bool,
    /// The size past which the tape warns.
    pub most_nodes: usize,
    pub most_bytes: usize,
    /// A smaller tensor gets no recipe.
    pub least_for_recipe: usize,
}

impl Default for Modes {
    fn default() -> Self {
        Self {
            is_training: true,
            is_mixed: false,
            detects_nan: false,
            most_nodes: 250_000,
            most_bytes: MIB.saturating_mul(4096),
            least_for_recipe: LEAST_BYTES,
        }
    }
}

/// Runs `work` with `setting` set to `value`, and sets it back even after a panic.
pub(crate) fn with_setting<T: Copy, R>(setting: &Cell<T>, value: T, work: impl FnOnce() -> R) -> R {
    struct Restore<'a, T: Copy>(&'a Cell<T>, T);
    impl<T: Copy> Drop for Restore<'_, T> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(setting, setting.replace(value));
    work()
}
