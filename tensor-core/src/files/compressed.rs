//! How far to believe a compressed file about its size.

use std::hint::black_box;
use std::io::{self, Read};

use super::input::Input;
use crate::{Result, ensure};

/// The most bytes that a gzip file or an `.npz` archive may expand to: 64 GiB.
pub const MAX_DECOMPRESSED_BYTES: u64 = 64 << 30;

/// Deflate spends at least 2 bits on a run of 258 bytes.
const MAX_RATIO: u64 = 1032;

/// Up to this ratio, allocating for a false claim costs memory in proportion to the file.
const ORDINARY_RATIO: u64 = 8;

/// Refuses a claim that `stored` deflated bytes cannot meet, or that passes the limit.
pub(super) fn ensure_possible(claimed: u64, stored: u64) -> Result<()> {
    ensure!(
        claimed <= MAX_DECOMPRESSED_BYTES,
        Limit,
        "the header claims {claimed} bytes, past the limit of {MAX_DECOMPRESSED_BYTES} for compressed data"
    );
    ensure!(
        claimed <= stored.saturating_mul(MAX_RATIO),
        Format,
        "the header claims {claimed} bytes, more than {stored} compressed bytes can hold"
    );
    Ok(())
}

/// Whether a claim may be allocated for without a first pass that only counts.
pub(super) fn is_ordinary(claimed: u64, stored: u64) -> bool {
    claimed <= stored.saturating_mul(ORDINARY_RATIO)
}

/// The first pass over compressed data, which shows that it is as long as it claims.
pub(super) struct Count {
    /// The claim for the whole file.
    claimed: u64,
    /// The bytes that may still be expanded before the system is asked whether there is memory for them all.
    patience: u64,
}

impl Count {
    pub(super) fn new(claimed: u64) -> Self {
        Self { claimed, patience: 64 << 20 }
    }

    /// Like [`skip_to`], but it does not spend minutes on a file that could not be held anyway.
    pub(super) fn skip_to(&mut self, input: &mut Input, end: u64) -> Result<()> {
        let (gap, claimed) = (end.saturating_sub(input.position), self.claimed);
        if gap > self.patience {
            skip_to(input, input.position + self.patience)?;
            // Pages that are never touched cost nothing.
            let can_hold = |bytes| black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok();
            ensure!(
                usize::try_from(claimed).is_ok_and(can_hold),
                OutOfMemory,
                "the file claims to expand to {claimed} bytes, more than can be allocated"
            );
            self.patience = u64::MAX;
        }
        self.patience -= gap;
        skip_to(input, end)
    }
}

/// Reads on to byte `end`, and keeps nothing.
pub(super) fn skip_to(input: &mut Input, end: u64) -> Result<()> {
    let gap = end.saturating_sub(input.position);
    match io::copy(&mut input.take(gap), &mut io::sink()) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
        _ => ensure!(input.position >= end, Format, "the file ends here, but its header claims {end} bytes"),
    }
    Ok(())
}

/// Reads to the end, where a decompressor checks its checksum. At most `spare` bytes may be left.
pub(super) fn finish(input: &mut Input, spare: u64) -> Result<()> {
    let left = io::copy(&mut input.take(spare + 1), &mut io::sink())?;
    ensure!(left <= spare, Format, "more than {spare} bytes follow the data that the header describes");
    Ok(())
}
