//! Farthest-point sampling.

use autograd::Var;
use tensor_core::cpu::parallel;
use tensor_core::cuda;
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Result, Tensor, ensure, located, with_float};

use crate::Batch;
use crate::batch::Clouds;
use crate::device::{DevicePairs, POINTS, SPACES};
use crate::search::farthest::choose;

cuda::program! {
    static FARTHEST: cuda::FLOATS = [POINTS, include_str!("farthest.cu")], variants = SPACES;
}

/// The first point of a [`FarthestPoints`] sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The point with this index, in every cloud.
    Index(usize),
    /// One that the tape's random numbers choose for each cloud.
    Random,
}

/// Spreads a sample over a cloud: each new point is the one farthest from its nearest chosen point. Ties go to the
/// lowest index, and no index repeats.
///
/// ```
/// use autograd::{Tape, Tensor};
/// use ops_pointcloud::FarthestPoints;
///
/// let tape = Tape::new();
/// let x = tape.input(Tensor::from_vec(vec![0.0f32, 1.0, 4.0, 9.0], [4, 1])?);
/// assert_eq!(FarthestPoints::new(3).sample(x)?.to_vec::<i64>()?, [0, 3, 2]);
/// # Ok::<(), autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FarthestPoints {
    /// The largest count.
    k: usize,
    counts: Option<Vec<usize>>,
    start: Start,
}

#[located]
impl FarthestPoints {
    /// `k` points from every cloud, starting at index 0.
    pub fn new(k: usize) -> Self {
        Self { k, counts: None, start: Start::Index(0) }
    }

    /// A number of points for each cloud, starting at index 0.
    pub fn ragged(counts: impl Into<Vec<usize>>) -> Self {
        let counts = counts.into();
        Self { counts: Some(counts.clone()), ..Self::new(counts.into_iter().max().unwrap_or(0)) }
    }

    /// Sets the first point.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// The `i64` indices of the sample, `[B, k]`, for [`gather`](crate::gather). Slots past a cloud's count or its length
    /// hold −1. A coordinate that is not finite is an error.
    pub fn sample<'t>(&self, x: impl Into<Batch<Var<'t>>>) -> Result<Tensor> {
        self.run(x.into()).context("farthest points")
    }

    fn run(&self, x: Batch<Var>) -> Result<Tensor> {
        let (x, clouds) = x.check()?;
        let count = clouds.count();
        let counts = self.counts.clone().unwrap_or_else(|| vec![self.k; count]);
        ensure!(counts.len() == count, Shape, "each of the {count} clouds needs a count, got {}", counts.len());
        ensure!(!counts.contains(&0), Argument, "k must be at least 1, got 0");
        clouds.ensure_finite("x")?;
        let starts: Vec<usize> = match self.start {
            Start::Index(index) => vec![index; count],
            Start::Random => {
                let mut random = x.tape().random();
                clouds.lengths.iter().map(|&length| (random.next_f64() * length as f64) as usize).collect()
            }
        };
        let mut plans = Vec::with_capacity(count);
        for (cloud, (&start, &length)) in starts.iter().zip(&clouds.lengths).enumerate() {
            let is_valid = start < length || length == 0;
            ensure!(is_valid, Index, "the start must lie in 0..{length} for cloud {cloud}, got {start}");
            plans.push([start.min(length), counts[cloud].min(length)]);
        }
        if clouds.values.is_cuda() { self.run_on_cuda(&clouds, &plans) } else { self.run_on_cpu(&clouds, &plans) }
    }

    /// Each plan is a cloud's first point and the size of its sample.
    fn run_on_cpu(&self, clouds: &Clouds, plans: &[[usize; 2]]) -> Result<Tensor> {
        let shape = clouds.shape_of(&[self.k]);
        let mut indices = Buffer::filled(shape.element_count()?, -1)?;
        parallel::try_for_each(indices.chunks_mut(self.k.max(1)).enumerate(), |(cloud, indices)| {
            let [start, count @ 1..=usize::MAX] = plans[cloud] else { return Ok(()) };
            with_float!(clouds.values.dtype(), T => choose(clouds.cloud::<T>(cloud)?, start, &mut indices[..count]))
        })?;
        Tensor::from_buffer(indices, shape)
    }

    fn run_on_cuda(&self, clouds: &Clouds, plans: &[[usize; 2]]) -> Result<Tensor> {
        let (pairs, points) = (DevicePairs::alone(clouds)?, &clouds.values);
        let mut indices = pairs.dirty(clouds.shape_of(&[self.k]), DType::I64)?;
        let mut gaps = pairs.dirty([pairs.count, clouds.size], points.dtype())?;
        let plans = Tensor::from_fn([2 * plans.len()], |place| plans.as_flattened()[place] as i64)?;
        // Each step reads and writes memory for every point, which is as slow as arithmetic in f64.
        let (plans, [multiprocessors, allowed]) = (plans.to_device(points.device())?, pairs.allowance(DType::F64)?);
        let steps = (allowed / (pairs.count.div_ceil(multiprocessors) * clouds.size).max(1)).max(1);
        for first in (0..self.k.min(clouds.size).max(1)).step_by(steps) {
            let arguments = (&mut indices, &mut gaps, &plans, self.k, first, first + steps);
            pairs.launch(pairs.kernel(&FARTHEST, "farthest")?, pairs.block_for_each(1), arguments)?;
        }
        Ok(indices)
    }
}
