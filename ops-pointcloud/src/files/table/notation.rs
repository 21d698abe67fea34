//! Numbers as different countries write them.

use tensor_core::files::Quoted;
use tensor_core::{Result, bail, ensure};

/// What can stand between groups of three digits, besides the mark that is not the decimal one.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’'];

/// Reads the numbers of one file, which must all use the same decimal mark.
pub(super) struct Notation {
    /// The mark that the caller has stated.
    stated: Option<char>,
    /// The mark of the numbers so far.
    seen: Option<char>,
    /// Whether some number has shown that its comma cannot be one between thousands.
    is_certain: bool,
    scratch: String,
}

impl Notation {
    pub(super) fn new(is_comma: Option<bool>) -> Self {
        let stated = is_comma.map(|is_comma| if is_comma { ',' } else { '.' });
        Self { stated, seen: None, is_certain: stated.is_some(), scratch: String::new() }
    }

    /// Whether `cell` is a number in any notation.
    pub(super) fn is_number(cell: &str) -> bool {
        Self::new(None).parse(cell).is_ok()
    }

    /// Whether commas have been read as decimal marks although each looked like `1,234`.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.seen == Some(',') && !self.is_certain
    }

    #[inline]
    pub(super) fn parse(&mut self, cell: &str) -> Result<f64> {
        if let Some(value) = self.parse_plain(cell) {
            return Ok(value);
        }
        let mark = self.stated.or_else(|| decimal_mark(cell));
        let Some(value) = parse_with(cell, mark.unwrap_or('.')) else {
            ensure!(!cell.is_empty(), Format, "a value is missing");
            bail!(Format, "{} is not a number", Quoted(cell))
        };
        if let Some(mark) = mark {
            ensure!(
                *self.seen.get_or_insert(mark) == mark,
                Format,
                "{} has another decimal mark than the numbers before it; if one of the marks separates thousands, the \
                 option `decimal_comma` must say which",
                Quoted(cell)
            );
            self.is_certain = self.is_certain || parse_with(cell, '.').is_none();
        }
        Ok(value)
    }

    /// The fast way for nearly all numbers: those without groups, which tell nothing new about the mark.
    #[inline]
    fn parse_plain(&mut self, cell: &str) -> Option<f64> {
        match self.seen {
            Some('.') => cell.parse().ok(),
            _ if cell.contains('.') => None,
            Some(_)
                if self.is_certain
                    && let Some((whole, fraction)) = cell.split_once(',')
                    && !fraction.is_empty() =>
            {
                self.scratch.clear();
                self.scratch.extend([whole, ".", fraction]);
                self.scratch.parse().ok()
            }
            _ => cell.parse().ok(),
        }
    }
}

/// The last mark is the decimal one, unless it occurs twice.
fn decimal_mark(cell: &str) -> Option<char> {
    let last = cell.chars().rev().find(|c| matches!(c, '.' | ','))?;
    Some(if cell.matches(last).count() == 1 { last } else { other(last) })
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn parse_with(cell: &str, mark: char) -> Option<f64> {
    let is_group_mark = |c: char| c == other(mark) || GROUP_MARKS.contains(&c);
    let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
    if cell.ends_with(',') || fraction.contains(is_group_mark) {
        return None;
    }
    if let Some((first, rest)) = whole.trim_start_matches(['+', '-', '−']).split_once(is_group_mark) {
        let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
        let opens = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
        if !opens || !rest.split(is_group_mark).all(|group| group.len() == 3 && is_digits(group)) {
            return None;
        }
    }
    let plain = cell.chars().filter(|&c| !is_group_mark(c)).map(|c| match c {
        ',' => '.',
        '−' => '-',
        c => c,
    });
    plain.collect::<String>().parse().ok()
}
