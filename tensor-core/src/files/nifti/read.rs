//! Reading a volume.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::Volume;
use super::fields::Fields;
use super::header::Header;
use super::names::Name;
use crate::files::input::Input;
use crate::files::{Encoding, compressed, open, read_raw};
use crate::{Context, DType, Element, Result, Shape, Tensor, ensure, located, with_element};

/// Voxels that are converted at once.
const CHUNK: usize = 1 << 13;

/// Some writers pad a file. More than this after the voxels means that a length in the header is too low.
const MAX_PADDING: u64 = 1 << 20;

/// Reads a volume as contiguous floats, with the header's slope and intercept applied. Either half names a pair.
///
/// Nothing is lost to `f32`: that is the dtype for unscaled `f32` and integers of up to 16 bits, and all else is `f64`.
/// Reordering the voxels takes twice the tensor's size for a moment.
#[located]
pub fn read(path: impl AsRef<Path>) -> Result<Volume> {
    read_volume(path.as_ref(), None).context(path.as_ref().display())
}

/// Like [`read`], straight into `dtype`: `f32` to halve the memory, or integers for labels.
///
/// Floats round. A voxel that an integer dtype cannot hold is an error. In a file of scaled integers, the step that is
/// nearest to a whole number counts as that number.
#[located]
pub fn read_as(path: impl AsRef<Path>, dtype: DType) -> Result<Volume> {
    read_volume(path.as_ref(), Some(dtype)).context(path.as_ref().display())
}

fn read_volume(path: &Path, dtype: Option<DType>) -> Result<Volume> {
    let name = Name::new(path);
    let (header, data) = if name.is_pair() {
        // Of two missing halves, the one that was named is the one to report.
        open(path)?;
        let header_path = name.find_half("hdr")?;
        let header = read_header(&header_path, true).context(header_path.display())?;
        let voxel_path = name.find_half("img")?;
        let data = read_voxels(&voxel_path, &header, dtype).context(voxel_path.display())?;
        (header, data)
    } else {
        let header = read_header(path, false)?;
        let data = read_voxels(path, &header, dtype)?;
        (header, data)
    };
    Ok(Volume { data, geometry: header.geometry, intent: header.intent })
}

fn read_header(path: &Path, is_pair: bool) -> Result<Header> {
    Header::parse(&Container::open(path)?.input()?.parse(Fields::read)?, is_pair)
}

fn read_voxels(path: &Path, header: &Header, dtype: Option<DType>) -> Result<Tensor> {
    let mut container = Container::open(path)?;
    // The first voxels of a plain `.img` can look like gzip's magic.
    container.is_gzip &= Name::new(path).is_gzip || container.size != header.end || !Name::new(path).is_pair();
    container.ensure_holds(header.end)?;
    let reversed = container.input()?.parse(|input| {
        compressed::skip_to(input, header.start)?;
        // The first axis varies fastest in the file.
        let shape = header.shape.iter().rev().copied().collect();
        let reversed = match (dtype.unwrap_or(header.float_dtype()), header.encoding, header.scaling) {
            // Passing through `f64` would round these.
            (DType::I64, Encoding::I64 | Encoding::U64, None) => read_raw(input, header.encoding, header.order, shape),
            (dtype, ..) => with_element!(dtype.widened(), T => decode::<T>(input, header, shape)?.to_dtype(dtype)),
        }?;
        compressed::finish(input, MAX_PADDING).map(|()| reversed)
    })?;
    reversed.permute((0..reversed.rank()).rev())?.contiguous()
}

fn decode<T: Element>(input: &mut Input, header: &Header, shape: Shape) -> Result<Tensor> {
    let size = header.encoding.size();
    let (mut voxels, mut stored) = (T::output_buffer(shape.element_count()?)?, vec![0; CHUNK * size]);
    for voxels in voxels.chunks_mut(CHUNK) {
        let stored = &mut stored[..voxels.len() * size];
        input.fill(stored, "the voxels")?;
        for (voxel, bytes) in voxels.iter_mut().zip(stored.chunks_exact(size)) {
            let value = header.encoding.decode(bytes, header.order);
            let value = header.scaling.map_or(value, |[slope, intercept]| slope * value + intercept);
            let is_whole = !T::DTYPE.is_float()
                && header.scaling.is_some()
                && (value - value.round()).abs() <= header.quantisation_error(value);
            let value = if is_whole { value.round() } else { value };
            *voxel = T::from_f64(value);
            // `i64::MAX` would pass for 2⁶³, to which it rounds.
            ensure!(
                T::DTYPE.is_float() || (voxel.as_f64() == value && value < i64::MAX as f64),
                DType,
                "{} cannot hold the voxel {value:?}",
                T::DTYPE
            );
        }
    }
    Tensor::from_buffer(voxels, shape)
}

/// A file that may be gzipped, whatever its name is.
struct Container {
    file: File,
    size: u64,
    is_gzip: bool,
}

impl Container {
    fn open(path: &Path) -> Result<Self> {
        let (mut file, size) = open(path)?;
        let mut magic = [0; 3];
        let is_gzip = file.read_exact(&mut magic).is_ok() && magic == [0x1f, 0x8b, 8];
        Ok(Self { file, size, is_gzip })
    }

    /// The contents from their start.
    fn input(&mut self) -> Result<Input<'_>> {
        self.file.rewind()?;
        let file = &self.file;
        Ok(if self.is_gzip { Input::new(MultiGzDecoder::new(file)) } else { Input::new(BufReader::new(file)) })
    }

    /// Checks, without allocating for them, that the contents have `claimed` bytes.
    fn ensure_holds(&mut self, claimed: u64) -> Result<()> {
        let size = self.size;
        if !self.is_gzip {
            ensure!(claimed <= size, Format, "byte {size}: the file ends here, but its header claims {claimed} bytes");
            ensure!(
                size - claimed <= MAX_PADDING,
                Format,
                "byte {claimed}: more than {MAX_PADDING} bytes follow the data that the header describes"
            );
            return Ok(());
        }
        compressed::ensure_possible(claimed, size).context(format_args!("compressed byte {size}"))?;
        // A gzip file ends with the size of its last member, modulo 2³².
        let mut trailer = [0; 4];
        self.file.seek(SeekFrom::Start(size.saturating_sub(4)))?;
        let is_confirmed = self.file.read_exact(&mut trailer).is_ok() && u32::from_le_bytes(trailer) == claimed as u32;
        if is_confirmed && compressed::is_ordinary(claimed, size) {
            return Ok(());
        }
        self.input()?.parse(|input| compressed::Count::new(claimed).skip_to(input, claimed))
    }
}
