//! Prints the shape and sum of a volume, and its mean volume loss at the initial latents.

mod common;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use autograd::{Context, Result, Tape};
use clap::Parser;
use losses_adaptive::{AdaptiveLoss, AdaptiveOptions, Channels, SHARED_AXIS};
use serde::Serialize;
use tensor_core::DType;

/// Prints the shape and sum of a volume, and its mean volume loss at the initial latents.
#[derive(Parser)]
struct Arguments {
    /// A NIfTI or Analyze file (.nii, .hdr or .img, perhaps gzipped), or a .npy file.
    volume: PathBuf,
    /// Print one JSON object. A number that is not finite is null.
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct Summary {
    shape: Vec<usize>,
    sum: f64,
    nll: f64,
}

fn main() -> ExitCode {
    let Arguments { volume, json } = Arguments::parse();
    common::exit_code(summarise(&volume).and_then(|summary| {
        let Summary { shape, sum, nll } = &summary;
        let text = if json {
            serde_json::to_string(&summary).map_err(std::io::Error::from)?
        } else {
            format!("shape             {shape:?}\nsum without NaN   {sum}\nmean volume loss  {nll}")
        };
        Ok(writeln!(stdout(), "{text}")?)
    }))
}

fn summarise(path: &Path) -> Result<Summary> {
    let voxels = common::read_volume(path, DType::F64)?;
    let measure = || -> Result<Summary> {
        let shape = voxels.shape().to_vec();
        let batch = common::with_channels_last(voxels)?.unsqueeze(0)?;
        // All latents start equal, so one pair serves for every coefficient.
        let robust = AdaptiveLoss::volume(
            [SHARED_AXIS; 3],
            Channels::Last(SHARED_AXIS),
            AdaptiveOptions::new().dtype(DType::F64),
        )?;
        let sum = batch.sum()?.item()?;
        Ok(Summary { shape, sum, nll: robust.mean(Tape::inference().input(batch))?.item()? })
    };
    measure().context(path.display())
}

#[test]
fn a_plane_with_a_nan_is_padded_to_a_volume() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("plane.NPY");
    tensor_core::files::npy::write(&path, &tensor_core::Tensor::from_vec(vec![2.0, f32::NAN], [1, 2])?)?;
    let Summary { shape, sum, nll } = summarise(&path)?;
    assert_eq!((shape, sum), (vec![1, 2], 2.0));
    // Both coefficients are √2, and ln Z(1) is ln(2e·K₁(1)).
    assert!((nll - (3f64.sqrt() + (2.0 * 0.601_907_230_197_234_6f64).ln())).abs() < 1e-12);
    assert!(summarise(&folder.path().join("absent.nii")).unwrap_err().to_string().contains("absent.nii"));
    Ok(())
}
