//! Keeping a diverged model from replacing a good one.
//!
//! A model may hold NaN or infinities on purpose, as a mask does. So the sign of divergence is that a tensor has more
//! of them than in the file that it would replace.

use std::collections::BTreeMap;
use std::path::Path;

use tensor_core::files::safetensors::{self, Contents};
use tensor_core::{Context, ErrorKind, Result, Tensor, ensure};

use crate::training::listing::Listing;

/// Writes the file atomically, unless that would replace finite values with others.
pub(super) fn write_unless_diverged(path: &Path, contents: &Contents) -> Result<()> {
    ensure_not_diverged(path, contents).context(path.display())?;
    safetensors::write(path, contents)
}

fn ensure_not_diverged(path: &Path, contents: &Contents) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let mut suspects = BTreeMap::new();
    for (name, tensor) in &contents.tensors {
        suspects.extend(count_not_finite(tensor)?.map(|counts| (name.as_str(), counts)));
    }
    if suspects.is_empty() {
        return Ok(());
    }
    let old = match safetensors::read_where(path, |name| suspects.contains_key(name)) {
        // A damaged or foreign file holds no model to protect.
        Err(error) if error.kind() == ErrorKind::Format => return Ok(()),
        old => old?.tensors,
    };
    let mut diverged = Vec::new();
    for (name, [nans, infinities]) in suspects {
        let before = old.get(name).map(count_not_finite).transpose()?.flatten().unwrap_or_default();
        if nans > before[0] || infinities > before[1] {
            diverged.push(format!("{name} ({nans} NaN, {infinities} infinite)"));
        }
    }
    ensure!(
        diverged.is_empty(),
        Numerical,
        "the model has diverged, so the file was not replaced. Resume from it, or save under a new name. These tensors \
         have more values that are not finite than in the file:{}",
        Listing(&diverged)
    );
    Ok(())
}

/// The numbers of NaNs and of infinities, if there are any.
fn count_not_finite(tensor: &Tensor) -> Result<Option<[i64; 2]>> {
    // A finite sum settles the usual case without a mask of the tensor's size.
    if !tensor.dtype().is_float() || tensor.sum()?.item::<f64>()?.is_finite() {
        return Ok(None);
    }
    let (nans, finite): (i64, i64) = (tensor.is_nan()?.sum()?.item()?, tensor.is_finite()?.sum()?.item()?);
    Ok(Some([nans, tensor.len() as i64 - finite - nans]).filter(|&counts| counts != [0, 0]))
}
