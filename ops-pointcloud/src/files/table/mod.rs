//! Text with one point in each row: XYZ, CSV and PTS, as programs and people save them.
//!
//! The first row fixes the separator and the number of columns. From there on, a line that does not fit is an error.

mod cells;
mod heading;
mod notation;
mod preamble;

use tensor_core::files::Quoted;
use tensor_core::{Result, bail, ensure};

use super::builder::Builder;
use super::source::{MAX_HEADER_BYTES, Source};
use super::{Cloud, Format, ReadOptions};
use cells::{Separator, comment, filled, words};
use notation::Notation;
use preamble::{Layout, Preamble, has_width};

pub(super) fn read(source: &mut Source, format: Format, options: &ReadOptions) -> Result<Cloud> {
    let mut blocks = Blocks::default();
    let (mut layout, first_row) = read_preamble(source, options, &mut blocks)?;
    if format == Format::Pts
        && layout.heading.is_none()
        && blocks.count.is_some()
        && matches!(layout.width, 6 | 7)
    {
        layout.columns.colour = Some([3, 2, 1].map(|from_end| layout.width - from_end));
    }
    let first_line = source.line_number;
    let mut table =
        Table { layout, blocks, notation: Notation::new(options.decimal_comma), cloud: Builder::default() };
    table.add(&first_row)?;
    while let Some(line) = source.line()? {
        table.add(&line)?;
    }
    table.blocks.close()?;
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

/// Reads up to the first row, and returns that too.
fn read_preamble(
    source: &mut Source,
    options: &ReadOptions,
    blocks: &mut Blocks,
) -> Result<(Layout, String)> {
    let mut preamble = Preamble::new(options.position_columns);
    let mut found = None;
    while found.is_none()
        && let Some(line) = source.line()?.map(String::from)
    {
        if let Some(count) = lone_count(&line) {
            source.ensure_room(count, "0 0 0\n".len(), "points")?;
            blocks.open(count)?;
        } else if words(&line).next().is_some() {
            found = preamble.add(&line, source.line_number)?.map(|layout| (layout, line));
        }
        if found.is_none() && source.position() > MAX_HEADER_BYTES as u64 {
            ensure!(
                preamble.doubt.is_some(),
                Limit,
                "no point comes within the limit of {MAX_HEADER_BYTES} bytes"
            );
            break;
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
    found.map_or_else(|| bail!(Format, "the file ends without a row of three numbers"), Ok)
}

struct Table {
    layout: Layout,
    blocks: Blocks,
    notation: Notation,
    cloud: Builder,
}

impl Table {
    fn add(&mut self, line: &str) -> Result<()> {
        let Layout { separator, ref columns, width, ref heading } = self.layout;
        if words(line).next().is_none() || comment(line).is_some() || heading.as_deref() == Some(line) {
            return Ok(());
        }
        let mut cells = separator.split(line);
        if filled(&cells) == 1
            && self.blocks.count.is_some()
            && let Some(count) = lone_count(line)
        {
            return self.blocks.open(count);
        }
        // People who type rows mix spaces with tabs.
        if separator == Separator::Mark(b'\t') && !has_width(&cells, width) && line.contains(' ') {
            cells = Separator::Blanks.split(line);
        }
        ensure!(
            has_width(&cells, width),
            Format,
            "the table has {width} columns, but the row {} has {}",
            Quoted(line),
            filled(&cells)
        );
        self.blocks.add_row()?;
        self.cloud.push(columns, |column| self.notation.parse(cells[column]))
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
        ensure!(
            self.count != Some(self.rows),
            Format,
            "the block's count is {}, but more points follow",
            self.rows
        );
        self.rows += 1;
        Ok(())
    }

    fn close(&self) -> Result<()> {
        let count = self.count.unwrap_or(self.rows);
        ensure!(self.rows == count, Format, "the block ends after {} of its {count} points", self.rows);
        Ok(())
    }
}
