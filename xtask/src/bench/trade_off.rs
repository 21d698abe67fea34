//! A step's time against its memory, at ever smaller budgets and beside the peers.

use plotters::prelude::*;
use serde::Serialize;
use tensor_core::Result;
use tensor_core::memory::MIB;

use super::peers::Peers;
use super::{Options, Row};
use crate::svg::{self, Area, Drawn, FONT};
use crate::targets::Target;
use crate::terminal::{Terminal, mebibytes};

/// Each budget is this share of the peak before it.
const SHRINKAGE: f64 = 0.85;
const PANEL: (u32, u32) = (760, 300);

/// One way to take a step. Memory is by the meter that the peers share, wherever that can be read.
#[derive(Serialize)]
struct Point<'a> {
    workload: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget_mib: Option<u32>,
    ms: f64,
    mib: f64,
}

pub(super) fn run(
    options: &Options,
    workloads: &[(Target, String)],
    peers: Option<&Peers>,
    terminal: &Terminal,
) -> Result<()> {
    let mut panels = Vec::new();
    for (index, (target, name)) in workloads.iter().enumerate() {
        terminal.progress(index, name, 0, 1);
        // Under a budget no peer is timed, but the step is on their meter all the same.
        let nobody = Peers::default();
        let measure = |budget, peers| Row::measure(target, name, budget, Some(peers), options, terminal);
        let (mut points, mut last) = (Vec::new(), Some((None, measure(None, peers.unwrap_or(&nobody))?)));
        while let Some((budget_mib, row)) = last {
            let mib = row.footprint(None).unwrap_or(mebibytes(row.own.peak_bytes));
            points.push(Point { workload: name, peer: None, budget_mib, ms: row.own.ms, mib });
            points.extend(row.peers.iter().filter(|timing| timing.agrees).filter_map(|timing| {
                let (peer, mib) = (Some(timing.peer.clone()), row.footprint(Some(timing))?);
                Some(Point { workload: name, peer, budget_mib: None, ms: timing.ms, mib })
            }));
            let next = Some((SHRINKAGE * row.own.peak_bytes as f64 / MIB as f64) as u32).filter(|&budget| budget > 0);
            last = next
                .and_then(|_| Some((next, measure(next, &nobody).inspect_err(|error| terminal.notice(error)).ok()?)));
        }
        for point @ Point { peer, budget_mib, ms, mib, .. } in &points {
            let own = || budget_mib.map_or("no budget".to_owned(), |budget| format!("a budget of {budget} MiB"));
            let line = format!("{name} {ms:>12.3} ms {mib:>9.1} MiB  {}", peer.clone().unwrap_or_else(own));
            if options.json { terminal.json(point) } else { terminal.line(line) }?;
        }
        panels.push(points);
    }
    let size = (PANEL.0, PANEL.1 * panels.len() as u32);
    terminal.notice(svg::write(&svg::default_path("trade-off.svg")?, size, |page| {
        page.split_evenly((panels.len(), 1)).iter().zip(&panels).try_for_each(|(area, points)| panel(area, points))
    })?);
    Ok(())
}

fn panel(area: &Area, points: &[Point]) -> Drawn {
    let place = |point: &Point| (point.mib, point.ms / 1e3);
    let (right, top) = points.iter().map(place).fold((0.0, 0.0), |(x, y), (mib, seconds)| (mib.max(x), seconds.max(y)));
    let mut chart = ChartBuilder::on(area)
        .caption(points[0].workload, FONT)
        .margin(10)
        .margin_right(220)
        .x_label_area_size(36)
        .y_label_area_size(46)
        .build_cartesian_2d(0.0..1.05 * right, 0.0..1.1 * top)?;
    let whole = |mib: &f64| format!("{mib:.0}");
    chart
        .configure_mesh()
        .disable_mesh()
        .x_desc("MiB")
        .y_desc("seconds")
        .x_label_formatter(&whole)
        .y_labels(6)
        .draw()?;

    let own = points.iter().filter(|point| point.peer.is_none()).map(place);
    chart.draw_series(LineSeries::new(own, svg::BLUE.filled().stroke_width(2)).point_size(3))?;
    let (font, legend) = (("sans-serif", 14).into_font(), |row: i32| (PANEL.0 as i32 - 215, 45 + 20 * row));
    area.draw_text("Tapeworks, at falling budgets", &font.color(&svg::BLUE), legend(0))?;
    for (row, (point, peer)) in (1..).zip(points.iter().filter_map(|point| Some((point, point.peer.as_ref()?)))) {
        let mark = Circle::new((0, 0), 4, svg::ORANGE.filled());
        chart.draw_series([EmptyElement::at(place(point))
            + mark
            + Text::new(row.to_string(), (6, -14), font.clone())])?;
        area.draw_text(&format!("{row}: {peer}"), &font.color(&BLACK), legend(row))?;
    }
    Ok(())
}
