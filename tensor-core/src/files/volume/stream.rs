//! The part of a file that holds voxels, which may be compressed.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::read::{MultiGzDecoder, ZlibDecoder};

use crate::files::input::Input;
use crate::files::{compressed, open};
use crate::{Context, Result, ensure};

/// A file from some byte to its end.
pub(in crate::files) struct Stream {
    file: File,
    start: u64,
    /// The stored bytes.
    pub size: u64,
    /// With gzip, or else with zlib.
    pub is_compressed: bool,
    is_gzip: bool,
}

impl Stream {
    /// All of a file that may be gzipped, whatever its name is.
    pub(in crate::files) fn whole(path: &Path) -> Result<Self> {
        Self::part(path, 0, false).map(|stream| Self { is_compressed: stream.is_gzip, ..stream })
    }

    pub(super) fn part(path: &Path, start: u64, is_compressed: bool) -> Result<Self> {
        let ((mut file, size), mut magic) = (open(path)?, [0; 3]);
        ensure!(start <= size, Format, "byte {size}: the file ends here, but its voxels start at byte {start}");
        file.seek(SeekFrom::Start(start))?;
        let is_gzip = file.read_exact(&mut magic).is_ok() && magic == [0x1f, 0x8b, 8];
        Ok(Self { file, start, size: size - start, is_compressed, is_gzip })
    }

    /// The contents from their start.
    pub(in crate::files) fn input(&mut self) -> Result<Input<'_>> {
        self.file.seek(SeekFrom::Start(self.start))?;
        Ok(match (self.is_compressed, self.is_gzip) {
            (false, _) => Input::new(BufReader::new(&self.file)),
            (true, true) => Input::new(MultiGzDecoder::new(&self.file)),
            (true, false) => Input::new(ZlibDecoder::new(&self.file)),
        })
    }

    /// Checks, without allocating for them, that the contents have `claimed` bytes.
    pub(super) fn ensure_holds(&mut self, claimed: u64, padding: u64) -> Result<()> {
        let (size, end, claimed_end) = (self.size, self.start + self.size, self.start.saturating_add(claimed));
        if !self.is_compressed {
            ensure!(
                claimed <= size,
                Format,
                "byte {end}: the file ends here, but its header claims {claimed_end} bytes"
            );
            ensure!(
                size - claimed <= padding,
                Format,
                "byte {claimed_end}: more than {padding} bytes follow the data that the header describes"
            );
            return Ok(());
        }
        compressed::ensure_possible(claimed, size).context(format_args!("compressed byte {end}"))?;
        // A gzip file ends with the size of its last member, modulo 2³².
        let mut trailer = [0; 4];
        self.file.seek(SeekFrom::Start(end.saturating_sub(4)))?;
        let has_room = |trailer| u64::from(u32::from_le_bytes(trailer).wrapping_sub(claimed as u32)) <= padding;
        let is_confirmed = !self.is_gzip || (self.file.read_exact(&mut trailer).is_ok() && has_room(trailer));
        if is_confirmed && compressed::is_ordinary(claimed, size) {
            return Ok(());
        }
        self.input()?.parse(|input| compressed::Count::new(claimed).skip_to(input, claimed))
    }
}
