//! A slice as a PNG file: the scan, its given labels and the network's, side by side.

use std::path::Path;

use autograd::{Error, ErrorKind, Result, Tensor};
use ops_volume::{Labels, Subject};
use tensor_core::DType;
use tensor_core::files::write_atomically;

use crate::CLASSES;

const COLOURS: [[u8; 3]; CLASSES] = [[0, 0, 0], [230, 159, 0], [86, 180, 233]];

pub(crate) fn write(path: &Path, subject: &Subject, found: &Labels, slice: usize) -> Result<()> {
    // The first axis runs to the right and the second upwards.
    let view = |volume: &Tensor| volume.select(2, slice)?.transpose(0, 1)?.flip(0);
    let scan = view(&subject.scan().data().select(0, 0)?)?;
    let ([height, width], grey) = (scan.shape().to_array()?, (&scan * 255.0)?.to_dtype(DType::U8)?);
    let palette = Tensor::from_slice(COLOURS.as_flattened(), [CLASSES, 3])?;
    let coloured = |labels: &Labels| {
        let classes = view(labels.data())?.to_dtype(DType::I64)?.reshape([height * width])?;
        palette.index_select(0, &classes)?.reshape([height, width, 3])
    };
    let panels = [grey.unsqueeze(2)?.expand([height, width, 3])?, coloured(subject.labels())?, coloured(found)?];
    let pixels = Tensor::cat(&panels, 1)?.to_vec::<u8>()?;
    write_atomically(path, |file| {
        let mut encoder = png::Encoder::new(file, 3 * width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgb);
        let written = encoder.write_header().and_then(|mut writer| {
            writer.write_image_data(&pixels)?;
            writer.finish()
        });
        written.map_err(|error| Error::new(ErrorKind::Io, error))
    })
}
