//! Splitting a line into cells.

/// The most columns that a table may have.
pub(super) const MAX_COLUMNS: usize = 1 << 14;

/// What stands between the cells of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Separator {
    /// One of these bytes, so that a cell can be empty.
    Mark(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

impl Separator {
    /// In the order in which they are tried. A comma comes last, because it can also be part of a number.
    pub(super) const ALL: [Self; 5] =
        [Self::Mark(b';'), Self::Mark(b'\t'), Self::Mark(b'|'), Self::Blanks, Self::Mark(b',')];

    /// The cells of `line`, without their quotes and the blanks around them. It stops one past [`MAX_COLUMNS`].
    pub(super) fn split(self, line: &str) -> Vec<&str> {
        let mut cells = Vec::with_capacity(8);
        let mut rest = Some(line);
        while let Some(mut text) = rest.filter(|_| cells.len() <= MAX_COLUMNS) {
            if self == Self::Blanks {
                text = text.trim_ascii_start();
                if text.is_empty() || text.starts_with("# ") {
                    break;
                }
            }
            let end = self.end_of_cell(text);
            let cell = text[..end].trim();
            cells.push(cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).map_or(cell, str::trim));
            rest = text.get(end + 1..);
        }
        cells
    }

    /// A separator does not count between the quotes of a cell that opens with one.
    #[inline]
    fn end_of_cell(self, text: &str) -> usize {
        let (has_quotes, mut is_inside) = (text.trim_start_matches(' ').starts_with('"'), false);
        let end = text.bytes().position(|byte| {
            is_inside ^= has_quotes && byte == b'"';
            !is_inside
                && match self {
                    Self::Mark(mark) => byte == mark,
                    Self::Blanks => byte.is_ascii_whitespace(),
                }
        });
        end.unwrap_or(text.len())
    }
}

/// The number of cells in a row. Spreadsheets add and drop empty ones at the end freely.
#[derive(Clone, Copy)]
pub(super) struct Width {
    /// Up to the last cell that is not empty.
    pub filled: usize,
    pub all: usize,
}

impl Width {
    pub(super) fn of(cells: &[&str]) -> Self {
        let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        Self { filled, all: cells.len() }
    }

    /// Whether another row can have this width, give or take empty cells at the end of either.
    pub(super) fn fits(self, cells: &[&str]) -> bool {
        cells.len() >= self.filled && Self::of(cells).filled <= self.all
    }
}

/// What lies between anything that could be a separator.
pub(super) fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || matches!(c, ';' | '|' | ',' | '"')).filter(|word| !word.is_empty())
}

/// Whether a line is more like a row than like a title: it opens with a number, or most of it is numbers.
pub(super) fn looks_like_data(line: &str) -> bool {
    let is_number = |word: &str| word.replace('−', "-").parse::<f64>().is_ok();
    words(line).next().is_some_and(is_number)
        || 2 * words(line).filter(|word| is_number(word)).count() > words(line).count()
}

/// The text of a comment. A spreadsheet's error value at the start of a row, such as `#N/A`, does not open one.
pub(super) fn comment(line: &str) -> Option<&str> {
    let line = line.trim_ascii_start();
    let text = ["#", "//", "%"].into_iter().find_map(|mark| line.strip_prefix(mark))?;
    let is_error_value = text.starts_with(|c: char| c.is_ascii_uppercase()) && looks_like_data(text);
    (!is_error_value).then_some(text)
}

/// Whether a row stops between the quotes of a cell, which then goes on in the next line.
pub(super) fn has_open_quote(row: &str, mut is_inside: bool) -> bool {
    let mut previous = b',';
    for byte in row.bytes().filter(|&byte| byte != b' ') {
        // A quote that follows a closing one is an escaped quote, and the cell goes on.
        is_inside ^= byte == b'"' && (is_inside || b",;\t|\"".contains(&previous));
        previous = byte;
    }
    is_inside
}
