//! How values are read between and beyond the voxels.

/// Which voxels a place blends: PyTorch's `mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearest one, or the even one of two. The places get a gradient of 0.
    Nearest,
    /// Two along each axis, which PyTorch calls `bilinear`.
    #[default]
    Linear,
    /// Four along each axis, by Keys' kernel with a = −¾. As in PyTorch, it is only for images.
    Cubic,
}

/// What lies outside the image: PyTorch's `padding_mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outside {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest voxel of the border.
    Border,
    /// The mirror image.
    Reflection,
}

/// The options of [`grid_sample`](Sampler::grid_sample), [`warp`](Sampler::warp) and
/// [`integrate_velocity`](Sampler::integrate_velocity).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Sampler {
    pub(super) interpolation: Interpolation,
    pub(super) outside: Outside,
    pub(super) aligns_corners: bool,
}

impl Sampler {
    /// PyTorch's defaults: linear, with zeros outside, and corners that are not aligned.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets which voxels a place blends.
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self { interpolation, ..self }
    }

    /// Sets what lies outside the image.
    pub fn outside(self, outside: Outside) -> Self {
        Self { outside, ..self }
    }

    /// Sets whether an image ends at the centres of its outer voxels and not at their far sides. That is where a grid has ±1, and
    /// where a reflection has its mirror.
    pub fn align_corners(self, aligns_corners: bool) -> Self {
        Self { aligns_corners, ..self }
    }
}

impl Interpolation {
    pub(super) fn taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
        }
    }
}
