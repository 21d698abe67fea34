//! Writing a chart.

use std::io::Write;
use std::path::{Path, PathBuf};

use plotters::coord::Shift;
use plotters::prelude::*;
use tensor_core::files::write_atomically;
use tensor_core::{Context, Error, ErrorKind, Result};

use crate::workspace_root;

pub(crate) const BLUE: RGBColor = RGBColor(0, 114, 178);
pub(crate) const ORANGE: RGBColor = RGBColor(230, 159, 0);
pub(crate) const FONT: (&str, u32) = ("sans-serif", 16);

pub(crate) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(crate) type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// `target/<name>`, in a folder that exists even if cargo builds elsewhere.
pub(crate) fn default_path(name: &str) -> Result<PathBuf> {
    let folder = workspace_root().join("target");
    std::fs::create_dir_all(&folder).context(folder.display())?;
    Ok(folder.join(name))
}

/// Draws on a white page and writes it. It gives the notice that says so.
pub(crate) fn write(path: &Path, size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)
        .and_then(|()| draw(&page))
        .and_then(|()| page.present())
        .map_err(|error| Error::new(ErrorKind::Io, error))?;
    drop(page);
    write_atomically(path, |file| Ok(file.write_all(svg.as_bytes())?))?;
    Ok(format!("The chart is {}", path.display()))
}
