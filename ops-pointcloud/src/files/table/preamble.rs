//! What comes before a table's first row, and the layout that follows from it.

use tensor_core::files::Quoted;
use tensor_core::{Result, ensure};

use super::cells::{Separator, Width, comment, looks_like_data, words};
use super::heading::{Heading, is_decoration, names_an_axis};
use super::notation::Notation;
use crate::files::builder::Columns;

/// What every row of a table shares.
pub(super) struct Layout {
    pub separator: Separator,
    pub columns: Columns,
    pub width: Width,
    /// The header's line, which comes again in files that were joined.
    pub heading: Option<String>,
}

impl Layout {
    /// Whether the first row of a table without a header is `0,1,2` and so on.
    pub(super) fn is_numbering(&self, row: &str) -> bool {
        self.heading.is_none()
            && self.separator == Separator::Mark(b',')
            && words(row).enumerate().all(|(column, word)| word == column.to_string())
    }
}

/// The lines so far, while no row has come.
#[derive(Default)]
pub(super) struct Preamble {
    /// The columns that the caller has stated.
    stated: Option<[usize; 3]>,
    heading: Option<Heading>,
    /// The last line of text, which may be a header with names that are not known.
    title: Option<String>,
    /// A line that is neither a row nor clearly a title, and its number. Only a later header excuses it.
    pub doubt: Option<(String, Option<u64>)>,
}

impl Preamble {
    pub(super) fn new(stated: Option<[usize; 3]>) -> Self {
        Self { stated, ..Self::default() }
    }

    /// Takes in a line. If it is the first row, this gives the layout.
    pub(super) fn add(&mut self, line: &str, number: Option<u64>) -> Result<Option<Layout>> {
        let remark = comment(line);
        if let Some(heading) = Heading::parse(line, remark.unwrap_or(line)) {
            // A comment does not replace a real header.
            if remark.is_none() || self.heading.as_ref().is_none_or(|earlier| earlier.is_comment) {
                self.heading = Some(heading).filter(|_| self.stated.is_none());
                self.doubt = None;
            }
            return Ok(None);
        }
        if remark.is_some() || is_decoration(line) {
            return Ok(None);
        }
        if let Some(heading) = &self.heading {
            if let Some(layout) = under_heading(heading, line) {
                return Ok(Some(layout));
            }
            if !may_be_sentence(heading, line) {
                ensure!(
                    !looks_like_data(line),
                    Format,
                    "the header names {} columns, but the row {} has another number",
                    heading.width.filled,
                    Quoted(line)
                );
                self.doubt.get_or_insert((line.to_owned(), number));
                return Ok(None);
            }
        }
        self.add_without_heading(line, number)
    }

    fn add_without_heading(&mut self, line: &str, number: Option<u64>) -> Result<Option<Layout>> {
        let position = self.stated.unwrap_or(Columns::FIRST.position);
        let holds_point = |separator: &Separator| has_numbers(&separator.split(line), position);
        let Some(separator) = Separator::ALL.into_iter().find(holds_point) else {
            if looks_like_data(line) {
                self.doubt.get_or_insert((line.to_owned(), number));
            } else {
                self.title = Some(line.to_owned());
            }
            return Ok(None);
        };
        let width = Width::of(&separator.split(line));
        let heading = self.title.take().filter(|title| Width::of(&separator.split(title)).filled == width.filled);
        if let Some(heading) = heading.as_ref().filter(|_| self.stated.is_none()) {
            ensure!(
                width.filled == 3 && !separator.split(heading).into_iter().any(names_an_axis),
                Format,
                "the header {} does not name each of x, y and z once; rename its columns, or give the option \
                 `position_columns`",
                Quoted(heading)
            );
        }
        Ok(Some(Layout { separator, columns: Columns { position, ..Columns::FIRST }, width, heading }))
    }
}

fn under_heading(heading: &Heading, line: &str) -> Option<Layout> {
    let Heading { columns, width, .. } = *heading;
    let fitting = || Separator::ALL.into_iter().filter(|separator| width.fits(&separator.split(line)));
    let holds_point = |separator: &Separator| has_numbers(&separator.split(line), columns.position);
    // A separator that only gives the right width leads to a message that names the faulty cell.
    let separator = fitting().find(holds_point).or_else(|| fitting().next().filter(|_| looks_like_data(line)))?;
    Some(Layout { separator, columns, width, heading: Some(heading.line.clone()) })
}

/// A comment may speak of "x y z" without being a header. That does no harm if the point can only be in the first three
/// columns.
fn may_be_sentence(heading: &Heading, line: &str) -> bool {
    let [x, y, z] = heading.columns.position;
    heading.is_comment && [y, z] == [x + 1, x + 2] && (x == 0 || words(line).count() == 3)
}

fn has_numbers(cells: &[&str], columns: [usize; 3]) -> bool {
    columns.into_iter().all(|column| cells.get(column).is_some_and(|cell| Notation::is_number(cell)))
}
