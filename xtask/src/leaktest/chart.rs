//! The chart of memory against step, one panel for each scenario.

use std::path::Path;

use harness::protocol::LeakOutcome;
use plotters::prelude::*;
use tensor_core::Result;

use crate::svg::{self, Area, Drawn, FONT};
use crate::terminal::mebibytes;

const PANEL: (u32, u32) = (320, 200);
const HEADER: u32 = 32;
const LEDGER: RGBColor = svg::BLUE;
const HEAP: RGBColor = svg::ORANGE;

pub(super) fn write(path: &Path, outcomes: &[LeakOutcome]) -> Result<String> {
    let columns = outcomes.len().clamp(1, 4);
    let rows = outcomes.len().div_ceil(columns).max(1);
    svg::write(path, (PANEL.0 * columns as u32, HEADER + PANEL.1 * rows as u32), |page| {
        let (header, body) = page.split_vertically(HEADER);
        for (text, colour, left) in [("MiB after each step:", BLACK, 12), ("ledger", LEDGER, 160), ("heap", HEAP, 220)]
        {
            header.draw_text(text, &FONT.into_font().color(&colour), (left, 10))?;
        }
        body.split_evenly((rows, columns)).iter().zip(outcomes).try_for_each(|(area, outcome)| panel(area, outcome))
    })
}

fn panel(area: &Area, LeakOutcome { figures, readings, .. }: &LeakOutcome) -> Drawn {
    let last_step = readings.last().map_or(1, |&[step, ..]| step);
    let top = readings.iter().map(|&[_, ledger, heap]| mebibytes(ledger.max(heap))).fold(0.01, f64::max);
    let (title, colour) =
        if figures.passed { (figures.name.clone(), BLACK) } else { (format!("{}: FAILED", figures.name), RED) };
    let mut chart = ChartBuilder::on(area)
        .caption(title, FONT.into_font().color(&colour))
        .margin(10)
        .x_label_area_size(22)
        .y_label_area_size(42)
        .build_cartesian_2d(0..last_step, 0.0..1.2 * top)?;
    chart.configure_mesh().disable_mesh().x_labels(5).y_labels(5).draw()?;
    for (meter, colour, width) in [(2, HEAP, 4), (1, LEDGER, 2)] {
        let points = readings.iter().map(|reading| (reading[0], mebibytes(reading[meter])));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(width)))?;
    }
    Ok(())
}
