//! Whether a short sequence on a huge state can do without its input.
//!
//! Without it, drift cannot be repaired. So the forward pass tries out the rounding to come while it has both ends.

use autograd::Fingerprint;
use tensor_core::memory::MIB;
use tensor_core::{DType, Keep, Result, Tensor};

use super::drift::{Tolerance, samples};
use crate::stage::Stage;
use crate::state::State;

/// An input of this many bytes is worth freeing, if at most [`FEW_STAGES`] additive stages follow it.
const HUGE: usize = 16 * MIB;
const FEW_STAGES: usize = 8;
/// With no more stages than a coupling has, the only rebuilt value that a gradient depends on is a part of the input.
pub(super) const ONE_COUPLING: usize = 2;

pub(super) fn is_worth_freeing(input: &Tensor, stages: &[Stage]) -> bool {
    input.len() * input.dtype().size() >= HUGE
        && stages.len() <= FEW_STAGES
        && stages.iter().all(|stage| stage.is_additive() && !stage.keeps_input)
}

/// Whether so many additive stages can be expected to rebuild `input` from `output`. Both are cut alike.
pub(super) fn can_rebuild(input: &State<Tensor>, output: &State<Tensor>, stages: usize) -> Result<bool> {
    let samples = samples(&input.shape());
    for (input, output) in input.parts.iter().zip(&output.parts) {
        if stages > ONE_COUPLING && (has_zeros(input)? || has_flat_regions(input)?) {
            return Ok(false);
        }
        // A ReLU has its kink at 0, and after a norm at the mean.
        let mean = input.mean_over(Keep(if input.rank() > 2 { 2 } else { input.rank() - 1 }..))?;
        for (kink, restores_zeros) in [(input.scalar_like(0.0)?, stages <= ONE_COUPLING), (mean, false)] {
            let offsets = (input - kink)?;
            let original = Fingerprint::of(&offsets)?;
            // One coupling gives (0 + G) − G, which is exact. After more, even a zero has an error.
            let rebuilt =
                if restores_zeros { (offsets + output)? - output } else { with_errors(offsets, output, stages) };
            if !Tolerance::budgeted(stages).accepts(Some(&original), &rebuilt?, samples)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// `values` with one rounding error of the size of `output` for each stage.
fn with_errors(mut values: Tensor, output: &Tensor, stages: usize) -> Result<Tensor> {
    let epsilon = if values.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    values.add_scaled(output, epsilon / 2.0 * stages as f64)?;
    Ok(values)
}

/// Whether enough elements are exactly 0 to matter. Any error moves half of them across the kink of a ReLU, so a share s
/// of them changes a gradient by about √s.
fn has_zeros(x: &Tensor) -> Result<bool> {
    Ok(x.equal(0.0)?.sum()?.item::<f64>()? > 1e-5 * x.len() as f64)
}

/// Whether many neighbours are equal, as in the background of a scan. They stay equal in later stages, where all of
/// them may come to lie on a kink at once.
fn has_flat_regions(x: &Tensor) -> Result<bool> {
    for (axis, &length) in x.shape().iter().enumerate().filter(|&(_, &length)| length > 1) {
        let is_equal = x.narrow(axis, 1..)?.equal(x.narrow(axis, ..length - 1)?)?;
        if is_equal.sum()?.item::<f64>()? > 1e-3 * x.len() as f64 {
            return Ok(true);
        }
    }
    Ok(false)
}
