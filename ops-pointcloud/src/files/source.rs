//! A file as lines and then as bytes, which knows where it is.

use std::borrow::Cow;
use std::io::{Read, Seek};
use std::ops::Range;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use tensor_core::files::{Encoding, Quoted};
use tensor_core::{Context, Result, bail, ensure};

/// The most bytes that a line of text may have.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// The most bytes that may come before the first point.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// Bytes that are read at once.
const BLOCK: usize = 1 << 16;

pub(super) struct Source {
    reader: Box<dyn Read>,
    size: u64,
    /// A part of the file, of which `unread..` is still to come.
    window: Vec<u8>,
    unread: usize,
    /// The bytes of the file that came before the window.
    passed: u64,
    /// The line that was last read, or `None` once bytes are read. An error is reported there, so a reader that learns
    /// late of a fault sets it back.
    pub line_number: Option<u64>,
    /// Whether the line that was last read has an ending. If not, it may have been cut.
    pub is_line_whole: bool,
    /// Whether lines end in a lone CR, so that an LF after one is data.
    has_lone_returns: bool,
    /// Whether the file opens with a byte-order mark, so that `reader` decodes all of it as text.
    is_decoded: bool,
    /// Whether blank lines count against [`MAX_HEADER_BYTES`].
    is_in_header: bool,
}

impl Source {
    /// Runs `parse` on a file that starts with text, and adds the place to its error.
    pub(super) fn parse<T>(path: &Path, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (mut file, size) = tensor_core::files::open(path)?;
        let mut start = [0; 2];
        let is_decoded =
            file.read_exact(&mut start).is_ok() && matches!(start, [0xef, 0xbb] | [0xff, 0xfe] | [0xfe, 0xff]);
        file.rewind()?;
        let mut source = Self {
            reader: Box::new(DecodeReaderBytes::new(file)),
            size,
            window: Vec::new(),
            unread: 0,
            passed: 0,
            line_number: Some(0),
            is_line_whole: true,
            has_lone_returns: false,
            is_decoded,
            is_in_header: true,
        };
        let result = parse(&mut source);
        match source.line_number {
            Some(line) => result.context(format_args!("line {}", line.max(1))),
            None => result.context(format_args!("byte {}", source.position())),
        }
    }

    /// The next line that is not blank, without its ending.
    pub(super) fn line(&mut self) -> Result<Option<Cow<'_, str>>> {
        while let Some(range) = self.next_line()? {
            // DOS programs end a file with Ctrl-Z.
            if !matches!(self.window[range.clone()].trim_ascii(), [] | [0x1a]) {
                return Ok(Some(String::from_utf8_lossy(&self.window[range])));
            }
            ensure!(
                !self.is_in_header || self.position() <= MAX_HEADER_BYTES as u64,
                Limit,
                "no point comes within the limit of {MAX_HEADER_BYTES} bytes"
            );
        }
        Ok(None)
    }

    /// The next line of a header that goes on until `last`.
    pub(super) fn header_line(&mut self, last: &str) -> Result<String> {
        let Some(line) = self.line()?.map(Cow::into_owned) else { bail!(Format, "the file ends before {last}") };
        ensure!(
            self.position() <= MAX_HEADER_BYTES as u64,
            Limit,
            "the header passes the limit of {MAX_HEADER_BYTES} bytes without {last}"
        );
        Ok(line)
    }

    /// Ends the header, where rows of text follow.
    pub(super) fn start_text(&mut self) {
        self.is_in_header = false;
    }

    /// Ends the header, where binary data follows.
    pub(super) fn start_bytes(&self) -> Result<()> {
        ensure!(
            !self.is_decoded,
            Format,
            "the data is binary, but the file opens with a byte-order mark: it was damaged by being saved as text"
        );
        Ok(())
    }

    /// The line for item `index` of the `count` that a header has promised.
    pub(super) fn row(&mut self, index: usize, count: usize, what: &str) -> Result<Cow<'_, str>> {
        match self.line()? {
            Some(line) => Ok(line),
            None => bail!(Format, "the file ends after {index} of its {count} {what}"),
        }
    }

    /// Refuses text after the last item, which means that a count is too low.
    pub(super) fn ensure_no_more_lines(&mut self) -> Result<()> {
        match self.line()? {
            Some(line) => bail!(Format, "the header's counts are used up, but {} follows", Quoted(&line)),
            None => Ok(()),
        }
    }

    /// The next `count` bytes, which should be few.
    #[inline]
    pub(super) fn bytes(&mut self, count: usize) -> Result<&[u8]> {
        self.line_number = None;
        while self.window.len() - self.unread < count {
            ensure!(self.refill()?, Format, "the file ends in the middle of its data");
        }
        self.unread += count;
        Ok(&self.window[self.unread - count..self.unread])
    }

    /// The bytes that are still to come, or more for text that is not UTF-8.
    pub(super) fn remaining(&self) -> u64 {
        self.size.saturating_sub(self.position())
    }

    /// Refuses a count of items, each of at least `least_bytes`, for which the rest of the file is too short.
    pub(super) fn ensure_room(&self, count: usize, least_bytes: usize, what: &str) -> Result<()> {
        let (needed, remaining) = (count as u128 * least_bytes as u128, self.remaining());
        // The last line of text may lack its ending.
        ensure!(
            needed <= u128::from(remaining) + u128::from(self.line_number.is_some()),
            Format,
            "{count} {what} need at least {needed} bytes, but only {remaining} follow: the file is cut short or its \
             count is false"
        );
        Ok(())
    }

    /// The bytes that have been read.
    pub(super) fn position(&self) -> u64 {
        self.passed + self.unread as u64
    }

    /// The place in the window of the next line, which may end in LF, CRLF, CR or nothing.
    fn next_line(&mut self) -> Result<Option<Range<usize>>> {
        let mut length = 0;
        // Reading one byte past the ending shows whether a CR has its LF.
        loop {
            let rest = &self.window[self.unread + length..];
            length += rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(rest.len());
            if length > MAX_LINE_BYTES || self.unread + length + 1 < self.window.len() || !self.refill()? {
                break;
            }
        }
        if self.unread == self.window.len() {
            return Ok(None);
        }
        self.line_number = self.line_number.map(|line| line + 1);
        ensure!(length <= MAX_LINE_BYTES, Limit, "the line passes the limit of {MAX_LINE_BYTES} bytes");
        let line = self.unread..self.unread + length;
        let ending = match self.window[line.end..] {
            [] => 0,
            [b'\r', b'\n', ..] if !self.has_lone_returns => 2,
            [first, ..] => {
                self.has_lone_returns = first == b'\r';
                1
            }
        };
        (self.unread, self.is_line_whole) = (line.end + ending, ending > 0);
        Ok(Some(line))
    }

    /// Drops what has been read and adds a block. Returns whether there was more.
    #[cold]
    fn refill(&mut self) -> Result<bool> {
        self.window.drain(..self.unread);
        (self.passed, self.unread) = (self.position(), 0);
        Ok(self.reader.by_ref().take(BLOCK as u64).read_to_end(&mut self.window)? > 0)
    }
}

/// The next word of a line as a number, rounded to `f32` if the file declares that.
#[inline]
pub(super) fn number(word: Option<&str>, encoding: Encoding) -> Result<f64> {
    let Some(word) = word else { bail!(Format, "the line has too few values") };
    let value = if encoding == Encoding::F32 { word.parse::<f32>().map(f64::from) } else { word.parse() };
    value.or_else(|_| bail!(Format, "{} is not a number", Quoted(word)))
}

/// A word as a count of `what`.
pub(super) fn count(word: &str, what: &str) -> Result<usize> {
    word.parse().or_else(|_| bail!(Format, "{} is not a possible number of {what}", Quoted(word)))
}
