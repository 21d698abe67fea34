//! What comes before a table's first row, and the layout that follows from it.

use tensor_core::files::Quoted;
use tensor_core::{Result, bail, ensure};

use super::cells::{MAX_COLUMNS, Separator, comment, filled, looks_like_data};
use super::heading::{Heading, is_decoration, names_an_axis};
use super::notation::Notation;
use crate::files::builder::Columns;

/// What every row of a table shares.
pub(super) struct Layout {
    pub separator: Separator,
    pub columns: Columns,
    pub width: usize,
    /// The header's line, which comes again in files that were joined.
    pub heading: Option<String>,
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
            match under_heading(heading, line) {
                // A comment that opens with "x y z" may be a sentence. The first three columns hold the point anyway.
                Err(_) if heading.is_comment && heading.columns.position == Columns::FIRST.position => {}
                layout => return layout.map(Some),
            }
        }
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
        let width = filled(&separator.split(line));
        ensure!(width <= MAX_COLUMNS, Limit, "a table has at most {MAX_COLUMNS} columns");
        if let Some(title) = self.title.as_ref().filter(|_| self.stated.is_none()) {
            let names = separator.split(title);
            ensure!(
                filled(&names) != width || (width == 3 && !names.iter().any(|name| names_an_axis(name))),
                Format,
                "the header {} does not name each of x, y and z once; rename its columns, or give the option \
                 `position_columns`",
                Quoted(title)
            );
        }
        let columns = Columns { position, ..Columns::FIRST };
        Ok(Some(Layout { separator, columns, width, heading: self.title.take() }))
    }
}

fn under_heading(heading: &Heading, line: &str) -> Result<Layout> {
    let Heading { columns, width, .. } = *heading;
    ensure!(width <= MAX_COLUMNS, Limit, "a table has at most {MAX_COLUMNS} columns");
    // A separator that only gives the right width still leads to a better message than none.
    let fitting = || Separator::ALL.into_iter().filter(|separator| has_width(&separator.split(line), width));
    let holds_point = |separator: &Separator| has_numbers(&separator.split(line), columns.position);
    match fitting()
        .find(holds_point)
        .or_else(|| fitting().next().filter(|_| !heading.is_comment || looks_like_data(line)))
    {
        Some(separator) => Ok(Layout { separator, columns, width, heading: Some(heading.line.clone()) }),
        None => {
            bail!(Format, "the header names {width} columns, but the row {} has another number", Quoted(line))
        }
    }
}

/// Whether a row has `width` cells, give or take empty ones at its end.
pub(super) fn has_width(cells: &[&str], width: usize) -> bool {
    (filled(cells)..=cells.len()).contains(&width)
}

fn has_numbers(cells: &[&str], columns: [usize; 3]) -> bool {
    columns.into_iter().all(|column| cells.get(column).is_some_and(|cell| Notation::is_number(cell)))
}
