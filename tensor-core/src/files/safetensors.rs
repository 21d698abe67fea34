//! Named tensors with text metadata, in the format that PyTorch users exchange.
//!
//! ```
//! use tensor_core::Tensor;
//! use tensor_core::files::safetensors::{self, Contents};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.safetensors");
//! let mut contents = Contents::default();
//! contents.tensors.insert("bias".to_owned(), Tensor::from_vec(vec![1.0f32, 2.0], [2])?);
//! safetensors::write(&path, &contents)?;
//! assert_eq!(safetensors::read(&path)?.tensors["bias"].to_vec::<f32>()?, [1.0, 2.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::input::Input;
use super::{ByteOrder, Encoding, Quoted, open, read_raw, write_atomically, write_raw};
use crate::{Context, Error, ErrorKind, Result, Tensor, bail, ensure};

/// The most bytes that a header may have, which is room for about 100,000 tensors.
// The format allows 100 MB, but parsing so much can take gigabytes.
pub const MAX_HEADER_BYTES: u64 = 16 << 20;

const METADATA_KEY: &str = "__metadata__";

const ENCODINGS: [(Dtype, Encoding); 13] = [
    (Dtype::BOOL, Encoding::Bool),
    (Dtype::U8, Encoding::U8),
    (Dtype::I8, Encoding::I8),
    (Dtype::U16, Encoding::U16),
    (Dtype::I16, Encoding::I16),
    (Dtype::U32, Encoding::U32),
    (Dtype::I32, Encoding::I32),
    (Dtype::U64, Encoding::U64),
    (Dtype::I64, Encoding::I64),
    (Dtype::F16, Encoding::F16),
    (Dtype::BF16, Encoding::BF16),
    (Dtype::F32, Encoding::F32),
    (Dtype::F64, Encoding::F64),
];

/// What a file holds.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The tensors, by name.
    pub tensors: BTreeMap<String, Tensor>,
    /// Free text, by key.
    pub metadata: BTreeMap<String, String>,
}

/// Reads a whole file. It needs no memory beyond the tensors and the header.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    let path = path.as_ref();
    let read = |(file, size)| Input::new(BufReader::new(file)).parse(|input| read_contents(input, size));
    open(path).and_then(read).context(path.display())
}

/// Writes a file atomically. The same contents always give the same bytes.
pub fn write(path: impl AsRef<Path>, contents: &Contents) -> Result<()> {
    write_atomically(path, |writer| {
        // The widest types go first, so that each tensor is aligned for readers that map the file.
        let mut tensors: Vec<_> = contents.tensors.iter().collect();
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let (mut entries, mut end) = (BTreeMap::new(), 0);
        for &(name, tensor) in &tensors {
            ensure!(name != METADATA_KEY, Argument, "the format reserves the name `{name}`");
            let Some(&(dtype, _)) = ENCODINGS.iter().find(|(_, encoding)| *encoding == tensor.dtype().into()) else {
                bail!(DType, "the format cannot hold `{name}`, which is {}", tensor.dtype())
            };
            let start = end;
            end += tensor.len() * tensor.dtype().size();
            let info = TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets: (start, end) };
            entries.insert(name.as_str(), serde_json::json!(info));
        }
        if !contents.metadata.is_empty() {
            entries.insert(METADATA_KEY, serde_json::json!(contents.metadata));
        }
        let mut header = serde_json::json!(entries).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        let length = header.len() as u64;
        ensure!(
            length <= MAX_HEADER_BYTES,
            Limit,
            "the header takes {length} bytes, past the limit of {MAX_HEADER_BYTES}"
        );
        writer.write_all(&length.to_le_bytes())?;
        writer.write_all(&header)?;
        tensors.into_iter().try_for_each(|(_, tensor)| write_raw(writer, tensor))
    })
}

fn read_contents(input: &mut Input, size: u64) -> Result<Contents> {
    let length = u64::from_le_bytes(input.array("the length of a safetensors header")?);
    ensure!(
        length <= MAX_HEADER_BYTES.min(size.saturating_sub(8)),
        Format,
        "this is not a whole safetensors file: it has {size} bytes, and its first 8 claim a header of {length}, where \
         the limit is {MAX_HEADER_BYTES}"
    );
    let header: Metadata = serde_json::from_reader(input.take(length))
        .map_err(|error| Error::new(ErrorKind::Format, error.to_string().replace(char::is_control, " ")))
        .context("the safetensors header")?;
    let (claimed, present) = (header.data_len() as u64, size - 8 - length);
    ensure!(claimed == present, Format, "the header describes {claimed} bytes of data, but {present} follow it");

    // The header's parser has checked that the tensors follow each other without gaps.
    let mut entries: Vec<_> = header.tensors().into_iter().collect();
    entries.sort_by_key(|(_, info)| info.data_offsets);
    let mut contents =
        Contents { metadata: header.metadata().clone().into_iter().flatten().collect(), ..Contents::default() };
    for (name, info) in entries {
        let Some(&(_, encoding)) = ENCODINGS.iter().find(|(dtype, _)| *dtype == info.dtype) else {
            bail!(Format, "the tensor {} has the type {}, which is not supported", Quoted(&name), info.dtype)
        };
        let tensor = read_raw(input, encoding, ByteOrder::Little, info.shape[..].into());
        let tensor = tensor.context(format_args!("the tensor {}", Quoted(&name)))?;
        contents.tensors.insert(name, tensor);
    }
    Ok(contents)
}
