//! Grey panels with captions, in one SVG.

use std::io::{self, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use tensor_core::files::write_atomically;
use tensor_core::{DType, Result, Tensor};

const COLUMNS: usize = 3;
const SIDE: usize = 288;
const MARGIN: usize = 16;
const HEADING: usize = 44;

pub(crate) struct Panel {
    pub title: &'static str,
    pub caption: String,
    /// From 0 for black to 1 for white. The first axis runs to the right, and the second upward.
    pub values: Tensor,
}

impl Panel {
    /// The middle slice across the last axis, which for most scans is the axial one.
    pub(crate) fn slice(title: &'static str, caption: String, volume: &Tensor) -> Result<Self> {
        Ok(Self { title, caption, values: volume.select(2, volume.length(2)? / 2)? })
    }

    fn to_png(&self) -> Result<Vec<u8>> {
        let [width, height] = self.values.shape().to_array()?;
        let greys = (self.values.transpose(0, 1)?.flip(0)?.clamp(0.0, 1.0)? * 255.0)?.round()?.to_dtype(DType::U8)?;
        let (greys, mut bytes) = (greys.to_vec::<u8>()?, Vec::new());
        let writer = png::Encoder::new(&mut bytes, width as u32, height as u32).write_header();
        writer.and_then(|mut writer| writer.write_image_data(&greys).and(writer.finish())).map_err(io::Error::from)?;
        Ok(bytes)
    }
}

pub(crate) fn write(path: &Path, panels: &[Panel]) -> Result<()> {
    let (pitch, line) = (SIDE + MARGIN, HEADING + SIDE + MARGIN);
    let (width, height) = (MARGIN + COLUMNS * pitch, MARGIN + panels.len().div_ceil(COLUMNS) * line);
    write_atomically(path, |file| {
        writeln!(
            file,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif">
<rect width="100%" height="100%" fill="white"/>"#
        )?;
        for (index, panel @ Panel { title, caption, .. }) in panels.iter().enumerate() {
            let (left, top) = (MARGIN + index % COLUMNS * pitch, MARGIN + index / COLUMNS * line);
            writeln!(
                file,
                r#"<g transform="translate({left} {top})">
<text y="16" font-size="16" font-weight="bold">{title}</text><text y="35" font-size="13">{caption}</text>
<image y="{HEADING}" width="{SIDE}" height="{SIDE}" image-rendering="optimizeSpeed" href="data:image/png;base64,{}"/>
</g>"#,
                BASE64_STANDARD.encode(panel.to_png()?)
            )?;
        }
        Ok(writeln!(file, "</svg>")?)
    })
}
