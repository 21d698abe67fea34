//! Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017), from the IDX files in which it comes.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use flate2::bufread::GzDecoder;
use tensor_core::{Context, Result, Shape, Tensor, bail, ensure};

const MOST_BYTES: usize = 1 << 30;

/// Where Debian's package dataset-fashion-mnist puts the files.
pub(crate) const FOLDER: &str = "/usr/share/datasets/fashion-mnist";

/// The images and the labels of the split `train` or `t10k`.
pub(crate) fn read(folder: &Path, split: &str) -> Result<[Tensor; 2]> {
    ensure!(
        folder.is_dir(),
        Io,
        "{} is not a folder; install Debian's dataset-fashion-mnist, or give the folder of its files",
        folder.display()
    );
    let read = |kind| read_idx(&folder.join(format!("{split}-{kind}-ubyte.gz")));
    Ok([read("images-idx3")?, read("labels-idx1")?])
}

/// Reads a gzipped file of unsigned bytes: two zeros, the type 8, the rank, each length as a big-endian `u32`, the data.
pub(crate) fn read_idx(path: &Path) -> Result<Tensor> {
    let decode = || {
        let mut reader = GzDecoder::new(BufReader::new(File::open(path)?));
        let mut word = || {
            let mut bytes = [0; 4];
            reader.read_exact(&mut bytes).map(|()| bytes)
        };
        let [0, 0, 8, rank] = word()? else { bail!(Format, "this is not an IDX file of unsigned bytes") };
        let lengths = (0..rank).map(|_| Ok(u32::from_be_bytes(word()?) as usize));
        let shape = lengths.collect::<Result<Shape>>()?;
        let (count, mut values) = (shape.element_count()?, Vec::new());
        ensure!(count <= MOST_BYTES, Limit, "the shape {shape} passes the limit of {MOST_BYTES} bytes");
        // Asking for one byte more reaches the checksum, and shows a file that is too long.
        reader.take(count as u64 + 1).read_to_end(&mut values)?;
        values.shrink_to_fit();
        Tensor::from_vec(values, shape)
    };
    decode().context(path.display())
}
