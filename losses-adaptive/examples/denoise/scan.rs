//! A clean volume, and the two spoiled copies that the network learns from.

use std::path::Path;

use tensor_core::{DType, RandomStream, Result, Tensor, ensure};

use crate::common;

/// The standard deviation of the noise.
pub(crate) const NOISE: f64 = 0.08;
const LONGEST_SIDE: usize = 96;
/// The target has one bright flare for so many voxels.
const VOXELS_PER_FLARE: usize = 20_000;
const FLARE_RADIUS: f64 = 5.0;

pub(crate) struct Scan {
    pub clean: Tensor,
    /// With noise.
    pub noisy: Tensor,
    /// With noise of its own, and outliers: bright flares, and a band of the stripes that a spike in k-space leaves.
    pub target: Tensor,
}

impl Scan {
    pub(crate) fn corrupt(clean: Tensor, random: &mut RandomStream) -> Result<Self> {
        let sides: [usize; 3] = clean.shape().to_array()?;
        let flares: Vec<[f64; 3]> = (0..clean.len().div_ceil(VOXELS_PER_FLARE))
            .map(|_| sides.map(|side| side as f64 * random.next_f64()))
            .collect();
        let artefacts = from_places(sides, |place @ [x, y, z]| {
            let glow = |flare: &[f64; 3]| {
                let squared_distance: f64 = (0..3).map(|axis| (place[axis] - flare[axis]).powi(2)).sum();
                (1.0 - squared_distance / (2.0 * FLARE_RADIUS).powi(2)).max(0.0).powi(3)
            };
            let is_in_band = (0.6..0.75).contains(&(y / sides[1] as f64));
            flares.iter().map(glow).sum::<f64>()
                + if is_in_band { 0.5 * (1.1 * x + 0.5 * y + 0.2 * z).sin() } else { 0.0 }
        })?;
        let mut with_noise = || &clean + random.normal(sides, DType::F32)? * NOISE;
        Ok(Self { noisy: with_noise()?, target: (with_noise()? + artefacts)?, clean })
    }

    /// Batches of the same random patches of the noisy volume and of the target, with one channel first.
    pub(crate) fn patches(&self, count: usize, sides: [usize; 3], random: &mut RandomStream) -> Result<[Tensor; 2]> {
        let (mut noisy, mut target) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let corner = [0, 1, 2]
                .map(|axis| (random.next_f64() * (self.clean.shape()[axis] - sides[axis] + 1) as f64) as usize);
            noisy.push(crop(&self.noisy, corner, sides)?.unsqueeze(0)?);
            target.push(crop(&self.target, corner, sides)?.unsqueeze(0)?);
        }
        Ok([Tensor::stack(&noisy, 0)?, Tensor::stack(&target, 0)?])
    }
}

/// The middle of a file's first channel, scaled to span 0 to 1.
pub(crate) fn read(path: &Path) -> Result<Tensor> {
    let whole = common::with_channels_last(common::read_volume(path, DType::F32)?)?.select(3, 0)?;
    let sides: [usize; 3] = whole.shape().to_array()?;
    let corner = sides.map(|side| side.saturating_sub(LONGEST_SIDE) / 2);
    let middle = crop(&whole, corner, sides.map(|side| side.min(LONGEST_SIDE)))?;
    let (least, most): (f64, f64) = (middle.min()?.item()?, middle.max()?.item()?);
    ensure!(
        least < most && (most - least).is_finite(),
        Argument,
        "{}: the voxels must be finite and not all equal, got values from {least} to {most}",
        path.display()
    );
    middle.map(|voxel| (voxel - least) / (most - least))
}

/// A head of nested ellipsoids.
pub(crate) fn phantom() -> Result<Tensor> {
    // The centre, the radii and the brightness of each. Later ones cover earlier ones.
    const ELLIPSOIDS: [([f64; 3], [f64; 3], f64); 6] = [
        ([32.0, 32.0, 32.0], [25.0, 30.0, 28.0], 1.0),
        ([32.0, 32.0, 32.0], [23.0, 28.0, 26.0], 0.45),
        ([32.0, 31.0, 32.0], [17.0, 22.0, 20.0], 0.7),
        ([26.0, 32.0, 32.0], [3.5, 11.0, 8.0], 0.15),
        ([38.0, 32.0, 32.0], [3.0, 9.0, 7.0], 0.15),
        ([33.0, 16.0, 31.0], [3.0, 3.0, 3.0], 0.95),
    ];
    from_places([64; 3], |place| {
        let covering = ELLIPSOIDS.iter().rfind(|(centre, radii, _)| {
            (0..3).map(|axis| ((place[axis] - centre[axis]) / radii[axis]).powi(2)).sum::<f64>() < 1.0
        });
        covering.map_or(0.0, |&(.., brightness)| brightness)
    })
}

fn from_places(sides @ [_, width, height]: [usize; 3], value: impl Fn([f64; 3]) -> f64) -> Result<Tensor> {
    let place = |index: usize| [index / (width * height), index / height % width, index % height];
    Tensor::from_fn(sides, |index| value(place(index).map(|coordinate| coordinate as f64)) as f32)
}

fn crop(volume: &Tensor, corner: [usize; 3], sides: [usize; 3]) -> Result<Tensor> {
    (0..3).try_fold(volume.clone(), |volume, axis| volume.narrow(axis, corner[axis]..corner[axis] + sides[axis]))
}
