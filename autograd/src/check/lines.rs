//! Which lines hold the memory that a leak check found.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use tensor_core::call::Line;
use tensor_core::memory::Account;

/// A leak has few lines, and the largest tell where it is.
const MOST_HOLDERS: usize = 8;

/// Memory that one line allocated, and that was not freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The line of the user's program.
    pub line: Line,
    /// How much more it holds than before.
    pub bytes: usize,
}

/// The lines that hold more now than in the `earlier` reading.
pub(super) fn grown_since(earlier: &[(Line, usize)], account: &Account) -> Vec<Holder> {
    let (mut now, mut growth) = (Vec::new(), BTreeMap::<Line, usize>::new());
    account.read_lines(&mut now);
    now.into_iter().for_each(|(line, bytes)| *growth.entry(line).or_default() += bytes);
    for &(line, bytes) in earlier {
        growth.entry(line).and_modify(|held| *held = held.saturating_sub(bytes));
    }
    let mut holders: Vec<_> = growth.into_iter().map(|(line, bytes)| Holder { line, bytes }).collect();
    holders.retain(|holder| holder.bytes > 0);
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    holders.truncate(MOST_HOLDERS);
    holders
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes were allocated at {}", self.bytes, self.line)
    }
}
