//! Brings a NIfTI file to another spacing and orientation.
//!
//! ```text
//! cargo run --release -p tapeworks-ops-volume --example resample -- scan.nii.gz out.nii.gz --spacing 1 --orientation RAS
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use ops_volume::{Kind, Labels, Result, Scan, Volume};
use tensor_core::bail;

/// Resamples a scan linearly, or labels by the nearest voxel. Every voxel keeps its place in the world.
#[derive(Parser)]
struct Arguments {
    /// A NIfTI or Analyze file.
    input: PathBuf,
    /// The NIfTI file to write.
    output: PathBuf,
    /// The size of a voxel in millimetres, or its three sizes along the new axes, as in 1,1,3.
    #[arg(long, value_name = "MM", value_delimiter = ',', allow_negative_numbers = true)]
    spacing: Vec<f64>,
    /// Where the axes run, such as RAS or LPS.
    #[arg(long, value_name = "CODE")]
    orientation: Option<String>,
    /// The file holds labels, which must not be blended.
    #[arg(long)]
    labels: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.labels {
        true => Labels::read(&arguments.input).and_then(|labels| run(labels, &arguments)),
        false => Scan::read(&arguments.input).and_then(|scan| run(scan, &arguments)),
    };
    if outcome.inspect_err(|error| eprintln!("error: {error}")).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run<K: Kind>(mut volume: Volume<K>, arguments: &Arguments) -> Result<()> {
    if let Some(code) = &arguments.orientation {
        volume = volume.reorient(code)?;
    }
    volume = match arguments.spacing[..] {
        [] => volume,
        [size] => volume.to_spacing([size; 3])?,
        [x, y, z] => volume.to_spacing([x, y, z])?,
        _ => bail!(Argument, "the spacing must be one size or three, got {:?}", arguments.spacing),
    };
    volume.write(&arguments.output)?;
    println!("{}: {}", arguments.output.display(), volume.grid());
    Ok(())
}
