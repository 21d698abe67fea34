//! Clouds drawn side by side into an SVG.

use std::io::Write;
use std::path::Path;

use autograd::{Error, ErrorKind, Result, Tensor};
use plotters::coord::Shift;
use plotters::prelude::*;
use tensor_core::DType;
use tensor_core::files::write_atomically;

/// The side of a panel, in pixels.
const SIDE: u32 = 320;
const MOST_DOTS: usize = 6000;
/// The view turns by this many radians about y, which is up, and then looks down by the second.
const VIEW: [f64; 2] = [0.35, 0.35];

/// Draws titled clouds that lie in the unit ball, in rows of `columns`.
pub(crate) fn write(path: &Path, columns: usize, panels: &[(String, Tensor)]) -> Result<()> {
    let (rows, mut svg) = (panels.len().div_ceil(columns), String::new());
    {
        let page = SVGBackend::with_string(&mut svg, (SIDE * columns as u32, SIDE * rows as u32)).into_drawing_area();
        let failure = |error| Error::new(ErrorKind::Io, error);
        page.fill(&WHITE).map_err(failure)?;
        for (area, (title, points)) in page.split_evenly((rows, columns)).iter().zip(panels) {
            draw(area, title, points.to_dtype(DType::F64)?.to_vec()?.as_chunks().0).map_err(failure)?;
        }
        page.present().map_err(failure)?;
    }
    write_atomically(path, |file| Ok(file.write_all(svg.as_bytes())?))
}

fn draw(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    points: &[[f64; 3]],
) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
    let [(turn_sin, turn_cos), (tilt_sin, tilt_cos)] = VIEW.map(f64::sin_cos);
    let project = |&[x, y, z]: &[f64; 3]| {
        let (x, z) = (turn_cos * x + turn_sin * z, turn_cos * z - turn_sin * x);
        [x, tilt_cos * y - tilt_sin * z, tilt_sin * y + tilt_cos * z].map(|value| value.clamp(-1.1, 1.1))
    };
    let mut dots: Vec<_> = points.iter().step_by(points.len().div_ceil(MOST_DOTS).max(1)).map(project).collect();
    dots.sort_by(|a, b| a[2].total_cmp(&b[2]));
    let pixel = |value: f64| (f64::from(SIDE) * (0.5 + 0.45 * value)) as i32;
    for [x, y, nearness] in dots {
        let colour = HSLColor(0.6 - 0.12 * nearness, 0.75, (0.55 - 0.3 * nearness).clamp(0.2, 0.85));
        area.draw(&Circle::new((pixel(x), pixel(-y)), 1.5, colour.filled()))?;
    }
    area.draw(&Text::new(title, (8, 8), ("sans-serif", 18)))
}
