//! A stream of bytes that knows where it is.

use std::io::{self, Read};

use crate::{Context, Result, bail};

pub(super) struct Input<'a> {
    reader: Box<dyn Read + 'a>,
    /// The bytes that have been read.
    pub position: u64,
}

impl<'a> Input<'a> {
    pub(super) fn new(reader: impl Read + 'a) -> Self {
        Self { reader: Box::new(reader), position: 0 }
    }

    /// Runs `parse`, and adds to its error the byte that it had reached.
    pub(super) fn parse<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = parse(self);
        result.context(format_args!("byte {}", self.position))
    }

    /// The next `N` bytes, which hold `what`.
    pub(super) fn array<const N: usize>(&mut self, what: &str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes, what)?;
        Ok(bytes)
    }

    /// Fills `bytes` with `what`.
    pub(super) fn fill(&mut self, bytes: &mut [u8], what: &str) -> Result<()> {
        match self.read_exact(bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                bail!(Format, "the file ends within {what}")
            }
            other => Ok(other?),
        }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(bytes).map_err(|error| match error.kind() {
            // This is how a decompressor reports damage, or a method that it lacks.
            io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => {
                io::Error::new(io::ErrorKind::InvalidData, error)
            }
            _ => error,
        })?;
        self.position += count as u64;
        Ok(count)
    }
}
