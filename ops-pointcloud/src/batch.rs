//! Batches of clouds, and the rules that every op holds them to.

use autograd::{Saved, Var};
use tensor_core::{DType, Device, Float, Result, Shape, Tensor, bail, ensure};

const MOST_POINTS: usize = 1 << 30;
const MOST_CLOUDS: usize = 1 << 24;

/// Clouds of the shape `[B, N, D]`, or one cloud of the shape `[N, D]`, whose results then have no batch axis either.
///
/// Every op takes a plain [`Var`] or [`Tensor`] in its place, so only clouds of unequal size need this type.
#[derive(Clone, Debug)]
pub struct Batch<P> {
    points: P,
    lengths: Option<Vec<usize>>,
}

impl<P> Batch<P> {
    /// Padded clouds, each with its number of points. The padding is never read, and its gradient is 0.
    pub fn ragged(points: P, lengths: impl Into<Vec<usize>>) -> Self {
        Self { points, lengths: Some(lengths.into()) }
    }
}

impl<'t> From<Var<'t>> for Batch<Var<'t>> {
    fn from(points: Var<'t>) -> Self {
        Self { points, lengths: None }
    }
}

impl From<Tensor> for Batch<Tensor> {
    fn from(points: Tensor) -> Self {
        Self { points, lengths: None }
    }
}

impl<'t> Batch<Var<'t>> {
    pub(crate) fn device(&self) -> Device {
        self.points.value().device()
    }

    pub(crate) fn points(&self) -> &Var<'t> {
        &self.points
    }

    pub(crate) fn into_dtype(self, dtype: DType) -> Result<Self> {
        Ok(Self { points: self.points.to_dtype(dtype)?, ..self })
    }

    pub(crate) fn check(self) -> Result<(Var<'t>, Clouds)> {
        let points = self.points.widened()?;
        let clouds = Clouds::new(points.value(), self.lengths)?;
        Ok((points, clouds))
    }
}

impl Batch<Tensor> {
    pub(crate) fn check(self) -> Result<Clouds> {
        Clouds::new(&self.points.widened()?, self.lengths)
    }
}

/// Checks two batches, each alone and against the other.
pub(crate) fn check_pair<'t>(x: Batch<Var<'t>>, y: Batch<Var<'t>>) -> Result<([Var<'t>; 2], [Clouds; 2])> {
    let ((x, x_clouds), (y, y_clouds)) = (x.check()?, y.check()?);
    x_clouds.ensure_like(&y_clouds)?;
    Ok(([x, y], [x_clouds, y_clouds]))
}

/// The values of a checked batch, as the kernels read them.
#[derive(Clone, Saved)]
pub(crate) struct Clouds {
    /// Contiguous, in the shape that the caller gave.
    pub(crate) values: Tensor,
    pub(crate) lengths: Vec<usize>,
    /// N, the points of a cloud with its padding.
    pub(crate) size: usize,
    pub(crate) dimension: usize,
}

impl Clouds {
    fn new(points: &Tensor, lengths: Option<Vec<usize>>) -> Result<Self> {
        let (shape, dtype) = (points.shape(), points.dtype());
        let (count, size, dimension) = match shape[..] {
            [size, dimension @ 1..=usize::MAX] => (1, size, dimension),
            [count, size, dimension @ 1..=usize::MAX] => (count, size, dimension),
            _ => bail!(Shape, "clouds must have the shape [B, N, D] or [N, D] with D ≥ 1, got {shape}"),
        };
        ensure!(dtype.is_float(), DType, "clouds must be bf16, f16, f32 or f64, got {dtype}");
        ensure!(
            count <= MOST_CLOUDS && size.max(dimension) <= MOST_POINTS,
            Limit,
            "a batch holds at most {MOST_CLOUDS} clouds of {MOST_POINTS} points or axes, got the shape {shape}"
        );
        let lengths = lengths.unwrap_or_else(|| vec![size; count]);
        let given = lengths.len();
        ensure!(given == count, Shape, "each of the {count} clouds needs a length, got {given} lengths");
        if let Some((cloud, length)) = lengths.iter().enumerate().find(|&(_, &length)| length > size) {
            bail!(Argument, "a length must lie in 0..={size}, got {length} for cloud {cloud}");
        }
        Ok(Self { values: points.contiguous()?, lengths, size, dimension })
    }

    pub(crate) fn ensure_like(&self, other: &Self) -> Result<()> {
        let (shape, other_shape) = (self.values.shape(), other.values.shape());
        ensure!(
            self.shape_of(&[self.dimension]) == other.shape_of(&[other.dimension]),
            Shape,
            "the clouds must agree in batch size and dimension, got the shapes {shape} and {other_shape}"
        );
        self.values.ensure_like(&other.values)
    }

    /// B.
    pub(crate) fn count(&self) -> usize {
        self.lengths.len()
    }

    pub(crate) fn is_padded(&self) -> bool {
        self.lengths.iter().any(|&length| length < self.size)
    }

    /// The shape of a result that has the shape `each` for each cloud.
    pub(crate) fn shape_of(&self, each: &[usize]) -> Shape {
        self.values.shape()[..self.values.rank() - 2].iter().chain(each).copied().collect()
    }

    /// One number for each cloud, in the clouds' dtype and on their device, with `axes` further axes of length 1.
    pub(crate) fn per_cloud(&self, axes: usize, value: impl FnMut(usize) -> f64) -> Result<Tensor> {
        Tensor::from_fn(self.shape_of(&vec![1; axes]), value)?
            .to_dtype(self.values.dtype())?
            .to_device(self.values.device())
    }

    /// One cloud, without its padding.
    pub(crate) fn cloud<T: Float>(&self, index: usize) -> Result<Points<'_, T>> {
        let rest = &self.values.as_slice()?[index * self.size * self.dimension..];
        Ok(Points { coordinates: &rest[..self.lengths[index] * self.dimension], dimension: self.dimension })
    }

    pub(crate) fn ensure_none_empty(&self, name: &str) -> Result<()> {
        match self.lengths.iter().position(|&length| length == 0) {
            Some(cloud) => bail!(Argument, "a cloud must have a point, but cloud {cloud} of {name} is empty"),
            None => Ok(()),
        }
    }
}

/// The points of one cloud, row by row.
#[derive(Clone, Copy)]
pub(crate) struct Points<'a, T> {
    pub(crate) coordinates: &'a [T],
    pub(crate) dimension: usize,
}

impl<'a, T: Float> Points<'a, T> {
    pub(crate) fn len(self) -> usize {
        self.coordinates.len() / self.dimension
    }

    #[inline(always)]
    pub(crate) fn point(self, index: usize) -> &'a [T] {
        &self.coordinates[index * self.dimension..][..self.dimension]
    }

    pub(crate) fn iter(self) -> std::slice::ChunksExact<'a, T> {
        self.coordinates.chunks_exact(self.dimension)
    }

    pub(crate) fn first_non_finite(self) -> Option<usize> {
        // A loop that cannot leave early is vectorised.
        if self.coordinates.iter().fold(true, |all, value| all & (value.abs() < T::infinity())) {
            return None;
        }
        self.iter().position(|point| point.iter().any(|value| !value.is_finite()))
    }
}
