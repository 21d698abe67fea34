//! What is summed over the voxels, for the kernels of both devices.
//!
//! A channel has the probability p and the truth t, which is 0 or 1. With the surprise F(p) = −(1 − p)^γ·ln p, its sums are
//!
//! 0. the overlap Σ t·p,
//! 1. the size Σ p or Σ p²,
//! 2. the hits Σ t·F(p),
//! 3. the others: Σ (1 − t)·F(1 − p) for a sigmoid, and Σ −ln p for a softmax with smoothed labels,
//! 4. and the count Σ t.

use std::sync::Arc;

use tensor_core::{Result, Tensor};

pub(super) const SUMS: usize = 5;

#[derive(Clone, Debug, Default)]
pub(in crate::losses) struct Formula {
    pub is_sigmoid: bool,
    pub is_squared: bool,
    pub is_smoothed: bool,
    pub gamma: f64,
    /// The labels of each channel.
    pub regions: Option<Arc<[Vec<u16>]>>,
}

impl Formula {
    pub(in crate::losses) fn with_regions(self, regions: &[&[u16]]) -> Self {
        Self { is_sigmoid: true, regions: Some(regions.iter().map(|labels| labels.to_vec()).collect()), ..self }
    }

    /// Labels must lie below this. Those that no region has are background.
    pub(super) fn label_count(&self, channels: usize) -> usize {
        if self.regions.is_some() { u32::MAX as usize } else { channels.max(2) }
    }

    /// For each region and label, whether it has that label. The last column stands for all greater ones.
    pub(super) fn members(&self) -> Result<Option<Tensor>> {
        let Some(regions) = &self.regions else { return Ok(None) };
        let width = regions.iter().flatten().max().map_or(1, |&label| usize::from(label) + 2);
        let has = |place: usize| regions[place / width].iter().any(|&label| usize::from(label) == place % width);
        Tensor::from_fn([regions.len(), width], |place| u8::from(has(place))).map(Some)
    }
}
