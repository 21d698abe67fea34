//! Scores a file of predicted labels against the true ones.
//!
//! ```text
//! cargo run --release -p tapeworks-ops-volume --example score -- prediction.nii.gz truth.nii.gz --json
//! ```

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use ops_volume::{Labels, Result, Score, scores};
use serde::Serialize;
use tensor_core::Context;

/// Prints the scores of each label but 0, with distances in millimetres. If only one file has a label, its distances are
/// infinite, which is `null` in JSON.
#[derive(Parser)]
struct Arguments {
    /// The predicted labels. They have the truth's voxels, in any order of the axes.
    prediction: PathBuf,
    /// The true labels.
    truth: PathBuf,
    /// Print one JSON object a line.
    #[arg(long)]
    json: bool,
    /// How near two surfaces must be for the surface Dice score.
    #[arg(long, value_name = "MM", default_value_t = 1.0)]
    tolerance: f64,
}

#[derive(Serialize)]
struct Row {
    label: u32,
    dice: f64,
    hd95: f64,
    hausdorff: f64,
    mean_surface_distance: f64,
    surface_dice: f64,
}

impl Row {
    fn new(score: &Score, tolerance: f64) -> Result<Self> {
        Ok(Self {
            label: score.label,
            dice: score.dice(),
            hd95: score.hausdorff_95(),
            hausdorff: score.hausdorff(),
            mean_surface_distance: score.mean_surface_distance(),
            surface_dice: score.surface_dice(tolerance)?,
        })
    }
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(Arguments { prediction, truth, json, tolerance }: Arguments) -> Result<()> {
    let (mut prediction, truth) = (Labels::read(prediction)?, Labels::read(truth)?);
    if let (Some(_), Some(code)) = (prediction.grid().orientation(), truth.grid().orientation()) {
        prediction = prediction.reorient(&code)?;
    }
    let rows =
        scores(&prediction, &truth)?.iter().map(|score| Row::new(score, tolerance)).collect::<Result<Vec<_>>>()?;
    if rows.is_empty() {
        eprintln!("neither file has a label but 0");
    }
    print(&rows, json).context("the output")
}

fn print(rows: &[Row], as_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if as_json {
        return rows.iter().try_for_each(|row| writeln!(out, "{}", serde_json::to_string(row)?));
    }
    writeln!(out, "label    Dice    HD95  Hausdorff  mean distance  surface Dice")?;
    rows.iter().try_for_each(|Row { label, dice, hd95, hausdorff, mean_surface_distance: mean, surface_dice }| {
        writeln!(out, "{label:5}{dice:8.4}{hd95:8.2}{hausdorff:11.2}{mean:15.2}{surface_dice:14.4}")
    })
}
