//! LZF, the compression of PCD files: runs of literal bytes, and copies of earlier output.

use tensor_core::memory::Buffer;
use tensor_core::{Result, bail, ensure};

/// Compressed data that is known to be whole.
pub(super) struct Packed {
    bytes: Buffer<u8>,
    size: usize,
}

impl Packed {
    /// Checks, without allocating, that `bytes` expand to exactly `size`.
    pub(super) fn new(bytes: Buffer<u8>, size: usize) -> Result<Self> {
        let found = walk(&bytes, |_, _| {})?;
        ensure!(found == size, Format, "the compressed data expands to {found} bytes, but should give {size}");
        Ok(Self { bytes, size })
    }

    pub(super) fn expand(self) -> Result<Buffer<u8>> {
        let mut output = Buffer::dirty(self.size)?;
        walk(&self.bytes, |at, run| match run {
            Run::Literal(bytes) => output[at..][..bytes.len()].copy_from_slice(bytes),
            // A copy may overlap what it writes, and then repeats it.
            Run::Copy { distance, length } => (at..at + length).for_each(|to| output[to] = output[to - distance]),
        })?;
        Ok(output)
    }
}

enum Run<'a> {
    Literal(&'a [u8]),
    Copy { distance: usize, length: usize },
}

/// Visits each run with its place in the output, and returns the output's size.
fn walk(packed: &[u8], mut visit: impl FnMut(usize, Run)) -> Result<usize> {
    let (mut rest, mut at) = (packed, 0usize);
    while !rest.is_empty() {
        let Some((run, after)) =
            next_run(rest).filter(|(run, _)| !matches!(run, Run::Copy { distance, .. } if *distance > at))
        else {
            bail!(Format, "the compressed data is damaged, {} bytes before this", rest.len())
        };
        let length = match run {
            Run::Literal(bytes) => bytes.len(),
            Run::Copy { length, .. } => length,
        };
        visit(at, run);
        (rest, at) = (after, at.saturating_add(length));
    }
    Ok(at)
}

/// The top three bits of a run's first byte are 0 for literals, and otherwise a copy's length less 2. If they are 7, the
/// next byte adds to them. The other five bits count the literals, or are the high bits of a copy's distance.
fn next_run(packed: &[u8]) -> Option<(Run<'_>, &[u8])> {
    let (&control, rest) = packed.split_first()?;
    let low = usize::from(control & 31);
    let (length, rest) = match control >> 5 {
        0 => return rest.split_at_checked(low + 1).map(|(bytes, rest)| (Run::Literal(bytes), rest)),
        7 => rest.split_first().map(|(&more, rest)| (7 + usize::from(more), rest))?,
        length => (length.into(), rest),
    };
    let (&distance, rest) = rest.split_first()?;
    Some((Run::Copy { distance: (low << 8 | usize::from(distance)) + 1, length: length + 2 }, rest))
}
