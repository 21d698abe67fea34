//! The CPU kernels that find points: one k-d tree, and the searches that walk it.

pub(crate) mod best;
pub(crate) mod farthest;
mod filter;
pub(crate) mod nearest;
pub(crate) mod packet;
pub(crate) mod row;
pub(crate) mod several;
pub(crate) mod tree;

use tensor_core::Float;

/// Where the results for a cloud's points go.
pub(crate) struct Output<'a, T> {
    pub(crate) distances: &'a mut [T],
    pub(crate) indices: &'a mut [i64],
}

/// A float that can also carry a point's index, as a *tag*.
///
/// Tags compare as their indices do and lie below infinity, so one vector type and one mask serve for distances and
/// indices alike.
pub(crate) trait Coordinate: Float {
    fn tag(index: u32) -> Self;
    fn untag(self) -> u32;
}

impl Coordinate for f32 {
    #[inline(always)]
    fn tag(index: u32) -> Self {
        Self::from_bits(Self::MIN_POSITIVE.to_bits() + index)
    }

    #[inline(always)]
    fn untag(self) -> u32 {
        self.to_bits() - Self::MIN_POSITIVE.to_bits()
    }
}

impl Coordinate for f64 {
    #[inline(always)]
    fn tag(index: u32) -> Self {
        index.into()
    }

    #[inline(always)]
    fn untag(self) -> u32 {
        self as u32
    }
}
