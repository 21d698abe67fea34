//! Lists of names in error messages.

use std::fmt;

const MOST_LINES: usize = 10;
const MOST_LETTERS: usize = 200;

/// Shows each of the first few names on an indented line of its own, and counts the rest.
pub(super) struct Listing<'a>(pub &'a [String]);

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for name in self.0.iter().take(MOST_LINES) {
            // A name from a file may hold anything.
            let ellipsis = if name.chars().nth(MOST_LETTERS).is_some() { "…" } else { "" };
            write!(f, "\n    {:.MOST_LETTERS$}{ellipsis}", name.replace(char::is_control, " "))?;
        }
        match self.0.len().saturating_sub(MOST_LINES) {
            0 => Ok(()),
            rest => write!(f, "\n    and {rest} more"),
        }
    }
}
