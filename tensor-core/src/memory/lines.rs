//! Live bytes by the line that allocated them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::call::Line;

/// With room for this many lines from the start, counting does not make the heap grow.
const EXPECTED_LINES: usize = 400;

/// The key is a line's address, which is quicker to hash than its file's name.
#[derive(Debug)]
pub(super) struct Lines(Mutex<HashMap<usize, (Line, usize)>>);

impl Lines {
    pub(super) fn new() -> Self {
        Self(HashMap::with_capacity(EXPECTED_LINES).into())
    }

    #[cold]
    pub(super) fn update(&self, line: Line, change: impl FnOnce(usize) -> usize) {
        let mut lines = self.lock();
        let (_, bytes) = lines.entry(std::ptr::from_ref(line).addr()).or_insert((line, 0));
        *bytes = change(*bytes);
    }

    pub(super) fn copy_into(&self, list: &mut Vec<(Line, usize)>) {
        list.reserve(EXPECTED_LINES);
        list.extend(self.lock().values().filter(|&&(_, bytes)| bytes > 0));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<usize, (Line, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
