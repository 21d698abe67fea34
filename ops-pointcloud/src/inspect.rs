//! Finding a batch's padding and its points that are not finite, on any device.

use tensor_core::{Result, Tensor, bail, with_float};

use crate::batch::{Clouds, Points};
use crate::device;

impl Clouds {
    /// Whether each row is a point and not padding, in the shape `[B, N, 1]`.
    pub(crate) fn mask(&self) -> Result<Tensor> {
        if self.values.is_cuda() {
            return device::mask(self);
        }
        Tensor::from_fn(self.shape_of(&[self.size, 1]), |row| row % self.size < self.lengths[row / self.size])
    }

    /// The first point of a cloud that has a NaN or an infinity.
    fn first_non_finite(&self, index: usize) -> Result<Option<usize>> {
        with_float!(self.values.dtype(), T => self.cloud::<T>(index).map(Points::first_non_finite))
    }

    /// On a device, this waits.
    pub(crate) fn ensure_finite(&self, name: &str) -> Result<()> {
        let in_cloud = |cloud| self.first_non_finite(cloud).map(|point| Some((cloud, point?))).transpose();
        let flaw = if self.values.is_cuda() {
            device::first_flaw(self)
        } else {
            (0..self.count()).find_map(in_cloud).transpose()
        };
        let Some((cloud, point)) = flaw? else { return Ok(()) };
        bail!(Argument, "coordinates must be finite, but point {point} of cloud {cloud} of {name} is not")
    }
}

/// For each pair of clouds, whether either has a coordinate that is not finite. Its results are then NaN.
pub(crate) fn spoiled_pairs([x, y]: &[Clouds; 2]) -> Result<Vec<bool>> {
    (0..x.count()).map(|pair| Ok(x.first_non_finite(pair)?.or(y.first_non_finite(pair)?).is_some())).collect()
}
