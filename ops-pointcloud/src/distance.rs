//! The distances between two points, and their slopes.

use tensor_core::Float;

/// How far two points are from each other. Where a slope is undefined, at a difference of 0, it is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distance {
    /// Σ(xₖ − yₖ)², which PyTorch3D calls norm 2.
    #[default]
    Squared,
    /// √Σ(xₖ − yₖ)².
    Euclidean,
    /// Σ|xₖ − yₖ|, which PyTorch3D calls norm 1.
    Manhattan,
}

// A distance is the `finish` of a sum of one `term` for each axis. Searches compare the sums, which every kernel adds
// up in the order of the axes and without fusing, so that all agree on ties.
impl Distance {
    #[inline(always)]
    pub(crate) fn term<T: Float>(self, difference: T) -> T {
        if self == Self::Manhattan { difference.abs() } else { difference * difference }
    }

    #[inline(always)]
    pub(crate) fn finish<T: Float>(self, sum: T) -> T {
        if self == Self::Euclidean { sum.sqrt() } else { sum }
    }

    #[inline(always)]
    pub(crate) fn sum<T: Float>(self, x: &[T], y: &[T]) -> T {
        x.iter().zip(y).fold(T::zero(), |sum, (&x, &y)| sum + self.term(x - y))
    }

    #[inline(always)]
    pub(crate) fn between<T: Float>(self, x: &[T], y: &[T]) -> T {
        self.finish(self.sum(x, y))
    }

    /// Adds `weight` times the gradient with respect to `x` to `total`.
    #[inline(always)]
    pub(crate) fn add_slope<T: Float>(self, x: &[T], y: &[T], weight: f64, total: &mut [f64]) {
        let differences = || x.iter().zip(y).map(|(x, y)| x.as_f64() - y.as_f64());
        let factor = match self {
            Self::Squared => 2.0 * weight,
            Self::Euclidean => match differences().map(|difference| difference * difference).sum() {
                0.0 => 0.0,
                square => weight / f64::sqrt(square),
            },
            Self::Manhattan => weight,
        };
        for (total, difference) in total.iter_mut().zip(differences()) {
            let takes_sign = self == Self::Manhattan && difference != 0.0;
            *total += factor * if takes_sign { difference.signum() } else { difference };
        }
    }
}
