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
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::input::Input;
use super::raw::read_as_stored;
use super::{Abridged, ByteOrder, Encoding, Quoted, open, read_raw, write_atomically, write_raw};
use crate::{Context, Device, Result, Shape, Tensor, bail, ensure, located};

/// The most bytes that a header may have, which is room for about 100,000 tensors.
// The format allows 100 MB, but parsing so much can take seconds and gigabytes.
pub const MAX_HEADER_BYTES: usize = 16 << 20;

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

/// What a file holds. The format has no place for more.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The tensors, by name.
    pub tensors: BTreeMap<String, Tensor>,
    /// Free text, by key.
    pub metadata: BTreeMap<String, String>,
}

/// Reads a whole file, with halves as `f32`. It needs no memory beyond the tensors and the header.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    read_where(path, |_| true)
}

/// Reads the metadata, and only the tensors whose names are wanted.
#[located]
pub fn read_where(path: impl AsRef<Path>, is_wanted: impl Fn(&str) -> bool) -> Result<Contents> {
    let reader = Reader::open(path)?;
    let names: Vec<&str> = reader.names().filter(|name| is_wanted(name)).collect();
    // A fault in the last entry must not wait for gigabytes of the others.
    let layouts = names.iter().map(|name| reader.placeholder(name)).collect::<Result<Vec<_>>>()?;
    let read = |(name, like): (&str, Tensor)| {
        Ok((name.to_owned(), reader.decode(name, 0..like.len(), read_raw)?.reshape(like.shape())?))
    };
    Ok(Contents {
        tensors: names.into_iter().zip(layouts).map(read).collect::<Result<_>>()?,
        metadata: reader.metadata,
    })
}

/// An open file, from which tensors are read one at a time or in parts. Halves stay halves.
#[derive(Debug)]
pub struct Reader {
    file: Mutex<File>,
    path: PathBuf,
    /// Where the data begins.
    start: u64,
    entries: BTreeMap<String, TensorInfo>,
    metadata: BTreeMap<String, String>,
}

#[located]
impl Reader {
    /// Reads the header, and checks that the data fills the rest of the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let (file, size) = open(&path).context(path.display())?;
        let header = Input::new(&file).parse(|input| read_header(input, size)).context(path.display())?;
        Ok(Self {
            file: file.into(),
            path,
            start: size - header.data_len() as u64,
            entries: header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect(),
            metadata: header.metadata().clone().into_iter().flatten().collect(),
        })
    }

    /// The file's free text, by key.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The names of the tensors, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// A tensor without elements that has the shape and the dtype which [`Reader::read`] would give.
    pub fn placeholder(&self, name: &str) -> Result<Tensor> {
        self.about(name, |info| Tensor::placeholder(&info.shape[..], encoding(info)?.dtype(), Device::CPU))
    }

    /// One tensor.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let like = self.placeholder(name)?;
        self.read_part(name, 0..like.len())?.reshape(like.shape())
    }

    /// Some elements of a tensor, by their row-major indices, as a vector.
    pub fn read_part(&self, name: &str, elements: Range<usize>) -> Result<Tensor> {
        self.decode(name, elements, read_as_stored)
    }

    fn decode(&self, name: &str, elements: Range<usize>, decode: Decode) -> Result<Tensor> {
        let len = self.placeholder(name)?.len();
        self.about(name, |info| {
            ensure!(
                elements.start <= elements.end && elements.end <= len,
                Index,
                "{elements:?} is not within its {len} elements"
            );
            let (encoding, mut file) = (encoding(info)?, self.file.lock().unwrap_or_else(PoisonError::into_inner));
            file.seek(SeekFrom::Start(self.start + (info.data_offsets.0 + elements.start * encoding.size()) as u64))?;
            decode(&mut *file, encoding, ByteOrder::Little, [elements.len()].into())
        })
    }

    /// Adds the file, the end of its header and the tensor to an error.
    fn about<R>(&self, name: &str, work: impl FnOnce(&TensorInfo) -> Result<R>) -> Result<R> {
        let Some(info) = self.entries.get(name) else {
            bail!(Format, "{}: there is no tensor {}", self.path.display(), Quoted(name))
        };
        work(info)
            .context(format_args!("byte {}: the tensor {}", self.start, Quoted(name)))
            .context(self.path.display())
    }
}

type Decode = fn(&mut dyn Read, Encoding, ByteOrder, Shape) -> Result<Tensor>;

/// Writes a file atomically. The same contents always give the same bytes.
#[located]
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
        let length = header.len();
        ensure!(
            length <= MAX_HEADER_BYTES,
            Limit,
            "the header takes {length} bytes, past the limit of {MAX_HEADER_BYTES}"
        );
        writer.write_all(&(length as u64).to_le_bytes())?;
        writer.write_all(&header)?;
        tensors.into_iter().try_for_each(|(_, tensor)| write_raw(writer, tensor))
    })
}

/// Reads the header of a file of `size` bytes, and checks that its data fills the rest.
fn read_header(input: &mut Input, size: u64) -> Result<Metadata> {
    let start: [u8; 8] = input.array("the length of a safetensors header")?;
    let length = u64::from_le_bytes(start);
    // Newer files of `torch.save` are zip archives, and older ones bare pickles.
    let is_pickled = length > size && matches!(start, [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..]);
    ensure!(!is_pickled, Format, "this is {}", super::foreign::PICKLE);
    let Some(present) = size.saturating_sub(input.position).checked_sub(length) else {
        bail!(
            Format,
            "this is not a whole safetensors file: it has {size} bytes, and its first 8 claim a header of {length}"
        )
    };
    ensure!(
        length <= MAX_HEADER_BYTES as u64,
        Limit,
        "the header claims {length} bytes, past the limit of {MAX_HEADER_BYTES}"
    );
    let mut text = vec![0; length as usize];
    input.fill(&mut text, "the header")?;
    let header = parse_header(&text)?;
    let claimed = header.data_len() as u64;
    ensure!(claimed == present, Format, "the header describes {claimed} bytes of data, but {present} follow it");
    Ok(header)
}

/// `Metadata` can parse itself, but it first builds a tree of the whole text, which can be fifty times as large.
fn parse_header(text: &[u8]) -> Result<Metadata> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Metadata;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map of tensors")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Metadata, A::Error> {
            let (mut metadata, mut tensors) = (None, BTreeMap::<String, TensorInfo>::new());
            while let Some(name) = map.next_key::<String>()? {
                if name == METADATA_KEY {
                    metadata = map.next_value()?;
                } else if tensors.insert(name.clone(), map.next_value()?).is_some() {
                    return Err(de::Error::custom(format_args!("two tensors are named {}", Quoted(&name))));
                }
            }
            let mut tensors: Vec<_> = tensors.into_iter().collect();
            tensors.sort_by_key(|(_, info)| info.data_offsets);
            Metadata::new(metadata, tensors).map_err(de::Error::custom)
        }
    }

    let mut json = serde_json::Deserializer::from_slice(text);
    let header = json.deserialize_map(Entries).and_then(|header| json.end().map(|()| header));
    header.or_else(|error| bail!(Format, "the safetensors header: {}", Abridged(error)))
}

fn encoding(info: &TensorInfo) -> Result<Encoding> {
    let Some(&(_, encoding)) = ENCODINGS.iter().find(|(dtype, _)| *dtype == info.dtype) else {
        bail!(Format, "the type {} is not supported", info.dtype)
    };
    Ok(encoding)
}
