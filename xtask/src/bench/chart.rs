//! The chart of ratios: one bar for each workload, on a logarithmic scale from the line of equal speed.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tensor_core::Result;

use super::Row;
use crate::svg::{self, FONT};

const ROW_HEIGHT: i32 = 24;
const NAMES_END: i32 = 170;
const BARS_WIDTH: f64 = 360.0;

pub(super) fn write(rows: &[Row]) -> Result<String> {
    let bars: Vec<_> = rows.iter().filter_map(|row| Some((&row.own.workload, row.ratio()?))).collect();
    let (low, high) =
        bars.iter().fold((1.0f64, 2.0f64), |(low, high), &(_, (ratio, _))| (low.min(ratio), high.max(ratio)));
    let place = |ratio: f64| NAMES_END + 10 + (BARS_WIDTH * (ratio / low).ln() / (high / low).ln()) as i32;
    let bottom = (bars.len() as i32 + 2) * ROW_HEIGHT;
    svg::write(&svg::default_path("bench.svg")?, (760, bottom as u32), |page| {
        let font = |side| FONT.into_font().color(&BLACK).pos(Pos::new(side, VPos::Center));
        page.draw_text("The fastest peer's time over ours, on a logarithmic scale", &font(HPos::Left), (12, 16))?;
        for (&(name, (ratio, peer)), middle) in bars.iter().zip((2 * ROW_HEIGHT..).step_by(ROW_HEIGHT as usize)) {
            let (left, right) = (place(ratio.min(1.0)), place(ratio.max(1.0)));
            let colour = if ratio >= 1.0 { svg::BLUE } else { svg::ORANGE };
            page.draw(&Rectangle::new([(left, middle - 8), (right, middle + 8)], colour.filled()))?;
            page.draw_text(name, &font(HPos::Right), (NAMES_END, middle))?;
            page.draw_text(&format!("{ratio:.2} × {}", peer.peer), &font(HPos::Left), (right + 8, middle))?;
        }
        page.draw(&PathElement::new([(place(1.0), ROW_HEIGHT + 10), (place(1.0), bottom - 10)], BLACK))
    })
}
