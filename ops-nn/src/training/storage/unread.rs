//! Tensors that are still in their file: placeholders with a tag that says where.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::path::{Component, Path};
use std::sync::Arc;

use serde::Deserialize;
use tensor_core::files::safetensors::{Contents, MAX_HEADER_BYTES, Reader};
use tensor_core::files::{self, Abridged, Quoted};
use tensor_core::{Context, Result, Tensor, bail, ensure};

use super::{checksum, format};

/// The elements that are read at once.
const PART: usize = 1 << 18;

struct Place {
    reader: Arc<Reader>,
    name: String,
}

/// The header of a safetensors file.
pub(super) fn contents(path: &Path) -> Result<Contents> {
    let reader = Arc::new(Reader::open(path)?);
    let entry = |name: &str| {
        let tensor = reader.placeholder(name)?;
        tensor.set_tag(Arc::new(Place { reader: Arc::clone(&reader), name: name.to_owned() }));
        Ok((name.to_owned(), tensor))
    };
    Ok(Contents { tensors: reader.names().map(entry).collect::<Result<_>>()?, metadata: reader.metadata().clone() })
}

/// The weights in a file, a checkpoint or the shards of an index, once any checksums are confirmed.
pub(super) fn weights(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return of_shards(path).context(path.display());
    }
    of_file(path)
}

fn of_file(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let contents = contents(path)?;
    if format::is_checkpoint(&contents) {
        format::decode(contents).map(|(model, _)| model)
    } else {
        checksum::verify(&contents, |_| false).map(|()| contents.tensors)
    }
    .context(path.display())
}

fn of_shards(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let (file, size) = files::open(path)?;
    ensure!(size <= MAX_HEADER_BYTES as u64, Limit, "an index has at most {MAX_HEADER_BYTES} bytes, got {size}");
    let Index { weight_map } = serde_json::from_reader(BufReader::new(file))
        .or_else(|error| bail!(Format, "this is not an index of safetensors shards: {}", Abridged(error)))?;
    let mut tensors = BTreeMap::new();
    for shard in weight_map.values().collect::<BTreeSet<_>>() {
        let is_beside =
            Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_beside, Format, "a shard must lie in the folder of its index, got {}", Quoted(shard));
        for (name, tensor) in of_file(&path.parent().unwrap_or(path).join(shard))? {
            // Of two shards with one name, the index says which counts.
            if weight_map.get(&name).is_none_or(|listed| listed == shard) {
                ensure!(!tensors.contains_key(&name), Format, "two shards hold {}, which is not listed", Quoted(&name));
                tensors.insert(name, tensor);
            }
        }
    }
    match weight_map.iter().find(|(name, _)| !tensors.contains_key(*name)) {
        Some((name, shard)) => bail!(Format, "the shard {} lacks its tensor {}", Quoted(shard), Quoted(name)),
        None => Ok(tensors),
    }
}

pub(super) fn is_unread(tensor: &Tensor) -> bool {
    tensor.tag::<Place>().is_some()
}

/// The tensor with its elements, which are read if they are still in their file. It may be any view of those.
pub(super) fn read(tensor: &Tensor) -> Result<Tensor> {
    let Some(Place { reader, name }) = tensor.tag() else { return Ok(tensor.clone()) };
    tensor.refill(&reader.placeholder(name)?, reader.read(name)?)
}

/// Shows the elements in row-major order, as vectors with the index of their first. Those in a file come a part at a time.
pub(super) fn for_each_part(tensor: &Tensor, mut visit: impl FnMut(usize, Tensor) -> Result<()>) -> Result<()> {
    match tensor.tag().filter(|_| tensor.is_contiguous() && tensor.is_view_of_all()) {
        Some(Place { reader, name }) => (0..tensor.len())
            .step_by(PART)
            .try_for_each(|first| visit(first, reader.read_part(name, first..tensor.len().min(first + PART))?)),
        None => visit(0, read(tensor)?.reshape([tensor.len()])?),
    }
}
