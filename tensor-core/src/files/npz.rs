//! Named arrays in NumPy's `.npz` format: a zip archive of [`.npy`](super::npy) files, stored or deflated.
//!
//! ```
//! use std::collections::BTreeMap;
//!
//! use tensor_core::Tensor;
//! use tensor_core::files::npz;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("batch.npz");
//! let arrays = BTreeMap::from([("labels".to_owned(), Tensor::from_vec(vec![3i64, 1], [2])?)]);
//! npz::write(&path, &arrays)?;
//! assert_eq!(npz::read(&path)?["labels"].to_vec::<i64>()?, [3, 1]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::input::Input;
use super::npy::{self, Header};
use super::{ByteOrder, Encoding, MAX_DECOMPRESSED_BYTES, Quoted, compressed, open, write_atomically};
use crate::{Context, Error, ErrorKind, Result, Tensor, ensure, located};

/// The most arrays that an archive may hold.
pub const MAX_ARRAYS: usize = 1 << 20;

/// The most bytes that the name of an array may have: what zip allows, less the extension.
const MAX_NAME_BYTES: usize = u16::MAX as usize - 4;

/// Reads every array of numbers, by its name without `.npy`, and each field of records as `name.field`. Text is left out.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let path = path.as_ref();
    read_archive(path, None).context(path.display())
}

/// Reads one array. The others may be of types that are not supported, such as Python objects.
#[located]
pub fn read_one(path: impl AsRef<Path>, name: &str) -> Result<Tensor> {
    let path = path.as_ref();
    let missing =
        || Error::new(ErrorKind::Argument, format!("no array is named {} and holds plain numbers", Quoted(name)));
    let read = || read_archive(path, Some(name))?.remove(name).ok_or_else(missing);
    read().context(path.display())
}

/// Writes the arrays atomically and without compression, like `numpy.savez`.
#[located]
pub fn write(path: impl AsRef<Path>, arrays: &BTreeMap<String, Tensor>) -> Result<()> {
    write_archive(path.as_ref(), arrays, CompressionMethod::Stored)
}

/// Writes the arrays atomically and deflated, like `numpy.savez_compressed`.
#[located]
pub fn write_compressed(path: impl AsRef<Path>, arrays: &BTreeMap<String, Tensor>) -> Result<()> {
    write_archive(path.as_ref(), arrays, CompressionMethod::Deflated)
}

type Archive = ZipArchive<BufReader<File>>;

fn read_archive(path: &Path, only: Option<&str>) -> Result<BTreeMap<String, Tensor>> {
    let (mut file, size) = open(path)?;
    let directory = format_args!("the zip directory before byte {size}");
    ensure_few_members(&mut file, size).context(directory)?;
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(from_zip).context(directory)?;
    let mut members = list_members(&archive, size).context(directory)?;
    members.retain(|member| only.is_none_or(|name| member.array_name() == name));
    // No array is allocated until every member is known to be as large as it says.
    let mut count = compressed::Count::new(members.iter().map(|member| member.size).sum());
    for member in &members {
        member.parse(&mut archive, |input| {
            compressed::ensure_possible(member.size, member.stored)?;
            let advice = "`npz::read_one` would skip this member";
            let header = Header::read(input, member.size);
            if only.is_none() && members.len() > 1 { header.context(advice) } else { header }?;
            let is_ordinary = compressed::is_ordinary(member.size, member.stored);
            if is_ordinary { Ok(()) } else { count.skip_to(input, member.size) }
        })?;
    }
    let mut arrays = BTreeMap::new();
    for member in &members {
        member.parse(&mut archive, |input| {
            Header::read(input, member.size)?.read_fields(input, member.array_name(), &mut arrays)?;
            compressed::finish(input, 0)
        })?;
    }
    Ok(arrays)
}

/// `ZipArchive` allocates for as many members as an archive claims, and aborts if that fails.
///
/// Only a zip64 record can claim more than 65,535. It has 56 bytes, with the count at byte 32. After it come its own
/// place in 20 bytes, the plain end record in 22, and a comment of up to 64 KiB.
fn ensure_few_members(file: &mut File, size: u64) -> Result<()> {
    let (start, mut tail) = (file.seek(SeekFrom::Start(size.saturating_sub(65 << 10)))?, Vec::new());
    file.read_to_end(&mut tail)?;
    for (place, bytes) in (start..).zip(tail.windows(80)) {
        if bytes[56..].starts_with(b"PK\x06\x07") && bytes[76..] == *b"PK\x05\x06" {
            let number = |at: usize| Encoding::U64.decode(&bytes[at..], ByteOrder::Little);
            ensure!(number(64) == place as f64, Format, "the zip64 record is not where it should be, at byte {place}");
            let count = number(32);
            ensure!(count <= MAX_ARRAYS as f64, Limit, "it claims {count} arrays, past the limit of {MAX_ARRAYS}");
        }
    }
    Ok(())
}

/// A file in the archive, as the directory describes it.
struct Member {
    index: usize,
    name: String,
    size: u64,
    stored: u64,
}

fn list_members(archive: &Archive, size: u64) -> Result<Vec<Member>> {
    ensure!(!archive.has_duplicate_names(), Format, "two members have the same name");
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(from_zip)?;
        if !entry.is_dir() {
            let name = entry.name().map_err(from_zip)?.into_owned();
            members.push(Member { index, name, size: entry.size(), stored: entry.compressed_size() });
        }
    }
    let total = |bytes: fn(&Member) -> u64| members.iter().map(bytes).fold(0, u64::saturating_add);
    let (stored, expanded) = (total(|member| member.stored), total(|member| member.size));
    ensure!(stored <= size, Format, "the members claim to take {stored} bytes, more than the archive has");
    ensure!(
        expanded <= MAX_DECOMPRESSED_BYTES,
        Limit,
        "the members claim {expanded} bytes, past the limit of {MAX_DECOMPRESSED_BYTES}"
    );
    Ok(members)
}

impl Member {
    fn array_name(&self) -> &str {
        self.name.strip_suffix(".npy").unwrap_or(&self.name)
    }

    fn parse<T>(&self, archive: &mut Archive, parse: impl FnOnce(&mut Input) -> Result<T>) -> Result<T> {
        let file = archive.by_index(self.index).map_err(from_zip).context("byte 0");
        let result = file.and_then(|file| Input::new(file).parse(parse));
        result.context(format_args!("the member {}", Quoted(&self.name)))
    }
}

fn write_archive(path: &Path, arrays: &BTreeMap<String, Tensor>, method: CompressionMethod) -> Result<()> {
    write_atomically(path, |writer| {
        ensure!(
            arrays.len() <= MAX_ARRAYS,
            Limit,
            "an archive holds at most {MAX_ARRAYS} arrays, got {}",
            arrays.len()
        );
        let mut archive = ZipWriter::new(writer);
        // NumPy too gives every member 64-bit sizes.
        let options = SimpleFileOptions::default().compression_method(method).large_file(true);
        for (name, tensor) in arrays {
            ensure!(
                name.len() <= MAX_NAME_BYTES && !name.contains('\0'),
                Argument,
                "a name has at most {MAX_NAME_BYTES} bytes and no NUL, got {}",
                Quoted(name)
            );
            archive.start_file(format!("{name}.npy"), options).map_err(from_zip)?;
            npy::write_to(&mut archive, tensor)?;
        }
        archive.finish().map(drop).map_err(from_zip)
    })
}

fn from_zip(error: ZipError) -> Error {
    match error {
        // The rest comes from the archive's contents, like a seek to before its start.
        ZipError::Io(error) if error.raw_os_error().is_some() && error.kind() != io::ErrorKind::InvalidInput => {
            error.into()
        }
        ZipError::Io(error) => Error::new(ErrorKind::Format, error),
        other => Error::new(ErrorKind::Format, other),
    }
}
