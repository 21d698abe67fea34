//! Moving one cloud onto another: by Umeyama's method (1991) if their points correspond, and otherwise by iterating it.

use autograd::{Tape, Var};
use tensor_core::{Context, DType, Keep, Result, Tensor, ensure, located};

use crate::batch::{Clouds, check_pair};
use crate::{Batch, Distance, gather, knn};

/// The map x ↦ `scale`·x·`rotation` + `translation` of points as rows, as in PyTorch3D. There is one for each cloud.
#[derive(Clone, Debug)]
pub struct Similarity<P> {
    /// `[B, D, D]`.
    pub rotation: P,
    /// `[B, D]`.
    pub translation: P,
    /// `[B]`.
    pub scale: P,
}

#[located]
impl<'t> Similarity<Var<'t>> {
    /// Maps clouds of the shape `[B, N, D]`.
    pub fn apply(&self, points: Var<'t>) -> Result<Var<'t>> {
        let matrix = (&self.rotation * self.scale.clone().unsqueeze(-1)?.unsqueeze(-1))?;
        let dtype = matrix.dtype();
        points.matmul_to(matrix, dtype)? + self.translation.clone().unsqueeze(-2)
    }
}

/// What [`Alignment::icp`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Icp {
    /// The map that it found.
    pub transform: Similarity<Tensor>,
    /// The points of x after that map, with 0 for padding.
    pub points: Tensor,
    /// The root of their mean squared distance to their partners, `[B]`.
    pub error: Tensor,
    /// The iterations that it took.
    pub iterations: usize,
    /// Whether the error had settled by then, for every cloud.
    pub has_converged: bool,
}

/// Finds the rotation and translation that bring clouds nearest to others, by least squares. It needs the feature `linalg`, and runs
/// only on the CPU.
///
/// ```
/// use autograd::Tensor;
/// use ops_pointcloud::Alignment;
///
/// let x = Tensor::from_vec(vec![0.0f32, 0.0, 4.0, 0.0, 0.0, 2.0], [3, 2])?;
/// let found = Alignment::new().icp(x.clone(), (x + 0.5)?)?;
/// assert!(found.has_converged && found.error.item::<f32>()? < 1e-6);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Alignment {
    scales: bool,
    reflects: bool,
    most_iterations: usize,
    tolerance: f64,
}

impl Default for Alignment {
    fn default() -> Self {
        Self { scales: false, reflects: false, most_iterations: 100, tolerance: 1e-6 }
    }
}

#[located]
impl Alignment {
    /// A rigid motion, without scaling or reflection.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether a scale is found too.
    pub fn scales(self, scales: bool) -> Self {
        Self { scales, ..self }
    }

    /// Sets whether the rotation may be a reflection.
    pub fn reflects(self, reflects: bool) -> Self {
        Self { reflects, ..self }
    }

    /// Makes [`Alignment::icp`] stop after this many iterations, or when one lowers each error by this share of it or less. They are
    /// 100 and 10⁻⁶ at first.
    pub fn stop(self, most_iterations: usize, tolerance: f64) -> Self {
        Self { most_iterations, tolerance, ..self }
    }

    /// The map that brings each point of `x` nearest to the point of `y` with its index. Gradients reach both.
    pub fn between<'t>(
        &self,
        x: impl Into<Batch<Var<'t>>>,
        y: impl Into<Batch<Var<'t>>>,
    ) -> Result<Similarity<Var<'t>>> {
        let ([x, y], [own, other]) = check_pair(x.into(), y.into()).context("alignment")?;
        ensure!(
            own.size == other.size && own.lengths == other.lengths,
            Shape,
            "alignment: the clouds must have the same numbers of points, got {:?} of {} and {:?} of {}",
            own.lengths,
            own.size,
            other.lengths,
            other.size
        );
        x.tape().with_mixed_precision(false, || self.solve(x, y, &own)).context("alignment")
    }

    /// Iterative closest points: it pairs each point of `x` with its nearest in `y`, aligns those, and repeats. That finds a local
    /// minimum, so the clouds must be roughly aligned. Coordinates must be finite. It computes in `f64`.
    pub fn icp(&self, x: impl Into<Batch<Tensor>>, y: impl Into<Batch<Tensor>>) -> Result<Icp> {
        let clouds = x.into().check().and_then(|x| Ok([x, y.into().check()?]));
        clouds.and_then(|clouds| self.iterate(clouds)).context("icp")
    }

    fn iterate(&self, [mut own, other]: [Clouds; 2]) -> Result<Icp> {
        let Self { most_iterations, tolerance, .. } = *self;
        ensure!(
            most_iterations > 0 && tolerance >= 0.0,
            Argument,
            "it needs an iteration and a tolerance that is not negative, got {most_iterations} and {tolerance}"
        );
        own.ensure_like(&other)?;
        own.ensure_finite("x")?;
        other.ensure_finite("y")?;
        other.ensure_none_empty("y")?;
        let (tape, dtype, mask) = (Tape::inference(), own.values.dtype(), own.mask()?);
        own.values = own.values.to_dtype(DType::F64)?;
        let (x, y) = (tape.input(own.values.clone()), tape.input(other.values.to_dtype(DType::F64)?));
        let (mut moved, mut before, mut iterations) = (x.clone(), own.per_cloud(0, |_| f64::INFINITY)?, 0);
        loop {
            let [from, to] =
                [(moved, &own), (y.clone(), &other)].map(|(points, clouds)| Batch::ragged(points, &clouds.lengths[..]));
            let partners = gather(y.clone(), &knn(from, to, 1, Distance::Squared)?.indices.squeeze(-1)?)?;
            let found = self.solve(x.clone(), partners.clone(), &own)?;
            moved = found.apply(x.clone())?.keep_where(&mask, 0.0)?;
            let squares = (moved.value() - partners.value())?.square()?.sum_over([-2, -1])?;
            let error = (squares / own.per_cloud(0, |cloud| own.lengths[cloud] as f64))?.sqrt()?;
            let has_converged = error.greater_equal(before * (1.0 - tolerance))?.all()?.item()?;
            iterations += 1;
            if has_converged || iterations == most_iterations {
                let narrow = |part: Var| part.value().to_dtype(dtype);
                let transform = Similarity {
                    rotation: narrow(found.rotation)?,
                    translation: narrow(found.translation)?,
                    scale: narrow(found.scale)?,
                };
                return Ok(Icp {
                    transform,
                    points: narrow(moved)?,
                    error: error.to_dtype(dtype)?,
                    iterations,
                    has_converged,
                });
            }
            before = error;
        }
    }

    /// With the covariance U·S·Vᵀ of the centred clouds, the rotation is U·Vᵀ. If that reflects, U's last column is turned round.
    fn solve<'t>(&self, x: Var<'t>, y: Var<'t>, clouds: &Clouds) -> Result<Similarity<Var<'t>>> {
        clouds.ensure_none_empty("x")?;
        let (tape, mask, counts) =
            (x.tape(), clouds.mask()?, clouds.per_cloud(2, |cloud| clouds.lengths[cloud] as f64)?);
        let centre = |points: Var<'t>| {
            let mean = (points.clone().keep_where(&mask, 0.0)?.sum_over(Keep(-2))? / &counts)?;
            Result::<_>::Ok(((points - &mean)?.keep_where(&mask, 0.0)?, mean))
        };
        let ((x, x_mean), (y, y_mean)) = (centre(x)?, centre(y)?);
        let covariance = x.clone().transpose(-1, -2)?.matmul(y)?;
        let (mut left, _, right) = covariance.clone().svd()?;
        if !self.reflects {
            let (sign, _) = left.value().matmul(right.value())?.slogdet()?;
            let is_last = Tensor::from_fn([clouds.dimension], |axis| axis + 1 == clouds.dimension)?;
            left = (left * sign.unsqueeze(-1)?.unsqueeze(-1)?.keep_where(&is_last, 1.0))?;
        }
        let rotation = left.matmul(right)?;
        let mut scale = tape.input(clouds.per_cloud(0, |_| 1.0)?);
        if self.scales {
            // The trace is the sum of S, but its gradient exists where values repeat. A collapsed cloud keeps its size.
            let (trace, spread) = ((covariance * &rotation)?.sum_over([-2, -1])?, x.square()?.sum_over([-2, -1])?);
            let is_collapsed = spread.value().equal(0)?;
            scale = (trace.masked_fill(&is_collapsed, 1.0)? / spread.masked_fill(&is_collapsed, 1.0))?;
        }
        let turned = (x_mean.matmul(&rotation)?.squeeze(-2)? * scale.clone().unsqueeze(-1))?;
        Ok(Similarity { translation: (y_mean.squeeze(-2)? - turned)?, rotation, scale })
    }
}
