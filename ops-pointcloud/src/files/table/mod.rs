//! Text with one point in each row: XYZ, CSV and PTS, as programs and people save them.
//!
//! The first row fixes the separator and the number of columns. From there on, a line that does not fit is an error.

mod cells;
mod heading;
mod notation;
mod preamble;

use std::mem;

use tensor_core::files::Quoted;
use tensor_core::{Context, Result, bail, ensure};

use super::builder::{Builder, Columns};
use super::cloud::Cloud;
use super::format::{Format, ReadOptions};
use super::source::{MAX_HEADER_BYTES, MAX_LINE_BYTES, Source};
use cells::{MAX_COLUMNS, Separator, Width, comment, has_open_quote, words};
use notation::Notation;
use preamble::{Layout, Preamble};

/// The most lines, blank ones aside, that may come before the first row.
const MAX_PREAMBLE_LINES: usize = 10_000;

/// What spreadsheets and pandas call a row that sums up the others.
const SUMMARIES: [&str; 12] =
    ["total", "totals", "subtotal", "grand total", "sum", "mean", "average", "median", "std", "count", "min", "max"];

/// What pandas, R and spreadsheets write for a missing normal or colour.
const MISSING: [&str; 3] = ["", "NA", "#N/A"];

pub(super) fn read(source: &mut Source, format: Format, options: &ReadOptions) -> Result<Cloud> {
    let mut blocks = Blocks::default();
    let (mut layout, mut row) = read_preamble(source, options, &mut blocks)?;
    source.start_text();
    if format == Format::Pts
        && layout.heading.is_none()
        && blocks.count.is_some()
        && matches!(layout.width.filled, 6 | 7)
    {
        layout.columns.colour = Some([3, 2, 1].map(|from_end| layout.width.filled - from_end));
    }
    if matches!(format, Format::Xyzn | Format::Xyzrgb) && layout.heading.is_none() && options.position_columns.is_none()
    {
        let width = layout.width.all.min(layout.width.filled.max(6));
        ensure!(width == 6, Format, "each row of this format has 6 columns, got {width}; read it as `Format::Table`");
        *if format == Format::Xyzn { &mut layout.columns.normal } else { &mut layout.columns.colour } = Some([3, 4, 5]);
    }
    let first_line = source.line_number;
    let mut table = Table { layout, blocks, notation: Notation::new(options.decimal_comma), cloud: Builder::default() };
    let may_be_numbering = options.position_columns.is_none() && table.layout.is_numbering(&row);
    table.add(&row)?;
    let (mut is_second, starts_with_summary, mut last) = (true, table.is_summary(&row), (String::new(), None));
    while next_row(source, &mut row)? {
        ensure!(
            !(mem::take(&mut is_second) && may_be_numbering && words(&row).all(|word| word.contains('.'))),
            Format,
            "the row above, 0,1,2, may be a point or the header that pandas writes; name the columns x, y and z, or give \
             the option `position_columns` to take it for a point"
        );
        if table.add(&row)? {
            mem::swap(&mut last.0, &mut row);
            last.1 = source.line_number;
        }
    }
    table.blocks.close()?;
    if table.is_summary(&last.0) && !starts_with_summary {
        source.line_number = last.1;
        bail!(
            Format,
            "the last row, {}, sums up the others and is no point; delete it, or give it another name",
            Quoted(&last.0)
        );
    }
    // Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
    if table.notation.is_in_doubt() && table.layout.separator != Separator::Mark(b';') {
        source.line_number = first_line;
        bail!(
            Format,
            "every number with a comma looks like 1,234, which may be near one or over a thousand; the option \
             `decimal_comma` must say which"
        );
    }
    table.cloud.finish()
}

/// Puts the next line in `row`, and those after it while a quoted cell goes on. Returns whether there was one.
fn next_row(source: &mut Source, row: &mut String) -> Result<bool> {
    row.clear();
    let Some(line) = source.line()? else { return Ok(false) };
    row.push_str(&line);
    let (mut is_open, first_line) =
        (row.contains('"') && comment(row).is_none() && has_open_quote(row, false), source.line_number);
    while is_open {
        let Some(line) = source.line()?.filter(|_| row.len() <= MAX_LINE_BYTES) else {
            source.line_number = first_line;
            bail!(Format, "a quote opens a cell, and none closes it")
        };
        is_open = has_open_quote(&line, true);
        row.extend([" ", &line]);
    }
    Ok(true)
}

/// Reads up to the first row, and returns that too.
fn read_preamble(source: &mut Source, options: &ReadOptions, blocks: &mut Blocks) -> Result<(Layout, String)> {
    let (mut preamble, mut row, mut layout) = (Preamble::new(options.position_columns), String::new(), None);
    let mut lines = 0;
    while layout.is_none() && next_row(source, &mut row)? {
        lines += 1;
        if lines > MAX_PREAMBLE_LINES || source.position() > MAX_HEADER_BYTES as u64 {
            ensure!(
                preamble.doubt.is_some(),
                Limit,
                "no point comes within the limits of {MAX_PREAMBLE_LINES} lines and {MAX_HEADER_BYTES} bytes"
            );
            break;
        } else if let Some(count) = lone_count(&row) {
            source.ensure_room(count, "0 0 0\n".len(), "points")?;
            blocks.open(count)?;
        } else if words(&row).next().is_some() {
            layout = preamble.add(&row, source.line_number)?;
        }
    }
    if let Some((line, number)) = preamble.doubt {
        source.line_number = number;
        bail!(
            Format,
            "{} does not have the three numbers of a point; if they are in other columns, name those x, y and z in a \
             header, or give the option `position_columns`",
            Quoted(&line)
        );
    }
    let Some(layout) = layout else { bail!(Format, "the file ends without a row of three numbers") };
    ensure!(layout.width.filled <= MAX_COLUMNS, Limit, "a table has at most {MAX_COLUMNS} columns");
    Ok((layout, row))
}

struct Table {
    layout: Layout,
    blocks: Blocks,
    notation: Notation,
    cloud: Builder,
}

impl Table {
    fn is_summary(&self, line: &str) -> bool {
        let is_named = |cell: &&str| SUMMARIES.iter().any(|name| cell.trim_end_matches(':').eq_ignore_ascii_case(name));
        self.layout.separator.split(line).iter().any(is_named)
    }

    /// Returns whether the line was a point.
    fn add(&mut self, line: &str) -> Result<bool> {
        let Layout { separator, ref columns, width, ref heading } = self.layout;
        if words(line).next().is_none() || comment(line).is_some() || heading.as_deref() == Some(line) {
            return Ok(false);
        }
        let mut cells = separator.split(line);
        if Width::of(&cells).filled == 1
            && self.blocks.count.is_some()
            && let Some(count) = lone_count(line)
        {
            return self.blocks.open(count).map(|()| false);
        }
        // People who type rows mix spaces with tabs.
        if separator == Separator::Mark(b'\t') && !width.fits(&cells) && line.contains(' ') {
            cells = Separator::Blanks.split(line);
        }
        ensure!(
            width.fits(&cells),
            Format,
            "the table has {} columns, but the row {} has {}",
            width.filled,
            Quoted(line),
            Width::of(&cells).filled
        );
        self.blocks.add_row()?;
        let is_given = |triple: &[usize; 3]| {
            triple.iter().all(|&column| cells.get(column).is_some_and(|cell| !MISSING.contains(cell)))
        };
        let columns =
            Columns { normal: columns.normal.filter(is_given), colour: columns.colour.filter(is_given), ..*columns };
        self.cloud.push(&columns, |column| {
            self.notation.parse(cells[column]).context(format_args!("column {}", column + 1))
        })?;
        Ok(true)
    }
}

/// The number on a line that has nothing else.
fn lone_count(line: &str) -> Option<usize> {
    let mut words = words(line);
    words.next()?.parse().ok().filter(|_| words.next().is_none())
}

/// Holds a file to the counts that open its blocks, if it has any.
#[derive(Default)]
struct Blocks {
    count: Option<usize>,
    rows: usize,
}

impl Blocks {
    fn open(&mut self, count: usize) -> Result<()> {
        self.close()?;
        *self = Self { count: Some(count), rows: 0 };
        Ok(())
    }

    fn add_row(&mut self) -> Result<()> {
        ensure!(self.count != Some(self.rows), Format, "the block's count is {}, but more points follow", self.rows);
        self.rows += 1;
        Ok(())
    }

    fn close(&self) -> Result<()> {
        let count = self.count.unwrap_or(self.rows);
        ensure!(self.rows == count, Format, "the block ends after {} of its {count} points", self.rows);
        Ok(())
    }
}
