//! `cargo xtask leaktest`.

mod chart;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use harness::protocol::{LeakFigures, LeakOutcome, Message, Request};
use tensor_core::Result;

use crate::svg;
use crate::targets::{Scope, Target};
use crate::terminal::{Terminal, mebibytes};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The scenarios to run. The default is all that `--list` shows.
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Only print the names.
    #[arg(long)]
    list: bool,
    /// Print one JSON object a line, and nothing else.
    #[arg(long)]
    json: bool,
    /// Measure this many steps after the warm-up.
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroUsize>,
    /// Draw the chart into this SVG file, and not into target/leaktest.svg.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    scope: Scope,
}

pub(crate) fn run(options: &Options) -> Result<bool> {
    let scenarios = options.scope.choose("leaks", &options.names)?;
    let terminal = Terminal::new(scenarios.len());
    if options.list {
        for (_, name) in &scenarios {
            if options.json { terminal.json(&serde_json::json!({ "name": name })) } else { terminal.line(name) }?;
        }
        return Ok(true);
    }

    let width = scenarios.iter().map(|(_, name)| name.len()).fold("scenario".len(), usize::max);
    let row = |name: &str, cells: [String; 8]| {
        cells.iter().fold(format!("{name:width$}"), |row, cell| format!("{row} {cell:>9}"))
    };
    if !options.json {
        terminal
            .line(row("", ["", "ledger", "ledger", "heap", "RSS", "peak", "bound", ""].map(String::from)).trim_end())?;
        terminal.line(row(
            "scenario",
            ["steps", "growth B", "end B", "growth B", "growth B", "MiB", "MiB", "result"].map(String::from),
        ))?;
    }
    let mut outcomes = Vec::new();
    for (index, (target, name)) in scenarios.iter().enumerate() {
        let outcome =
            measure(target, name, options, &terminal, |done, planned| terminal.progress(index, name, done, planned));
        if options.json { terminal.json(&outcome.figures) } else { terminal.line(row(name, cells(&outcome))) }?;
        for failure in outcome.failures.iter().map(|failure| format!("  {name} failed: {failure}")) {
            if options.json { terminal.notice(failure) } else { terminal.line(failure)? }
        }
        outcomes.push(outcome);
    }

    if !options.scope.device.is_cpu() {
        terminal.notice("On a device, the driver's count of its pool takes the place of the RSS meter.");
    } else if outcomes.iter().any(|outcome| outcome.figures.passed && outcome.figures.rss_growth_bytes.is_none()) {
        terminal.notice("The RSS meter was skipped: this system does not report anonymous resident memory.");
    }
    let path = options.chart.clone().map_or_else(|| svg::default_path("leaktest.svg"), Ok)?;
    terminal.notice(chart::write(&path, &outcomes)?);
    let failed = outcomes.iter().filter(|outcome| !outcome.figures.passed).count();
    if !options.json {
        terminal.line(options.scope.summary(format_args!("{} passed, {failed} failed", outcomes.len() - failed)))?;
    }
    Ok(failed == 0)
}

/// Runs one scenario. A crash is a failure.
fn measure(
    target: &Target,
    name: &str,
    options: &Options,
    terminal: &Terminal,
    progress: impl Fn(usize, usize),
) -> LeakOutcome {
    let (steps, device) = (options.steps.map(NonZeroUsize::get), options.scope.device.clone());
    let figures = LeakFigures { name: name.to_owned(), ..LeakFigures::default() };
    let mut outcome = LeakOutcome { figures, failures: vec!["it gave no result".to_owned()], ..LeakOutcome::default() };
    progress(0, 1);
    let ending =
        target.ask(&Request::Run { name: name.to_owned(), steps, budget: None, exchange: None, device }, |message| {
            match message {
                Message::Progress(done, planned) => progress(done, planned),
                Message::Shrunk(shrinkage) => {
                    terminal.notice(format_args!("{name} is shrunk for the stand-in: {shrinkage}."))
                }
                Message::Leak(result) => outcome = result,
                _ => {}
            }
        });
    if let Err(error) = ending {
        outcome.figures.passed = false;
        outcome.failures.push(error.to_string());
    }
    outcome
}

fn cells(LeakOutcome { figures, peak_bound, .. }: &LeakOutcome) -> [String; 8] {
    let if_read = |bytes: Option<i64>| bytes.map_or("-".to_owned(), |bytes| bytes.to_string());
    [
        figures.steps.to_string(),
        figures.growth_bytes.to_string(),
        figures.end_bytes.to_string(),
        if_read(figures.heap_growth_bytes),
        if_read(figures.rss_growth_bytes),
        format!("{:.2}", mebibytes(figures.peak_bytes)),
        ((100.0 * mebibytes(*peak_bound)).round() / 100.0).to_string(),
        if figures.passed { "ok" } else { "FAILED" }.to_owned(),
    ]
}
