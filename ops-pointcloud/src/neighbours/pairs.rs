//! The distances between queries and the targets that a search has chosen for them.

use std::ops::Range;

use autograd::{Backward, Fixed, Forward, One, Op, Saved, Var, apply};
use tensor_core::cpu::{parallel, prefetch};
use tensor_core::memory::Buffer;
use tensor_core::{Float, Result, Shape, Tensor, with_float};

use super::Neighbours;
use crate::Distance;
use crate::batch::{Clouds, Points};
use crate::search::Output;

/// Below this many pairs, a backward pass is quicker than waking a thread.
const FEW_PAIRS: usize = 1 << 13;
/// The queries whose gradients make a job.
const PART: usize = 1 << 14;
/// How many slots the prefetching runs ahead.
const AHEAD: usize = 24;

/// What a search fills in: the same number of slots for each query of a batch, all empty at first.
pub(super) struct Slots<T: Float> {
    distances: Buffer<T>,
    indices: Buffer<i64>,
    shape: Shape,
    size: usize,
    per_query: usize,
}

impl<T: Float> Slots<T> {
    /// With `k` the results have a last axis of that length.
    pub(super) fn new(queries: &Clouds, k: Option<usize>) -> Result<Self> {
        let shape = k.map_or_else(|| queries.shape_of(&[queries.size]), |k| queries.shape_of(&[queries.size, k]));
        let (count, per_query) = (shape.element_count()?, k.unwrap_or(1));
        Ok(Self {
            distances: Buffer::zeroed(count)?,
            indices: Buffer::filled(count, -1)?,
            shape,
            size: queries.size,
            per_query,
        })
    }

    /// The slots of each cloud. There are none if the clouds have no rows.
    pub(super) fn outputs(&mut self) -> impl ExactSizeIterator<Item = Output<'_, T>> + Send {
        let per_cloud = (self.size * self.per_query).max(1);
        let clouds = self.distances.chunks_mut(per_cloud).zip(self.indices.chunks_mut(per_cloud));
        clouds.map(|(distances, indices)| Output { distances, indices })
    }

    /// Puts the distances on the tape. The queries come first in `inputs` and `clouds`.
    pub(super) fn record<'t>(
        mut self,
        inputs: [Var<'t>; 2],
        clouds: [Clouds; 2],
        spoiled: &[bool],
        distance: Distance,
    ) -> Result<Neighbours<'t>> {
        let (queries, per_query) = (&clouds[0], self.per_query);
        for pair in (0..spoiled.len()).filter(|&pair| spoiled[pair]) {
            self.distances[pair * queries.size * per_query..][..queries.lengths[pair] * per_query].fill(T::nan());
        }
        let indices = Tensor::from_buffer(self.indices, &self.shape)?;
        let pairs = Pairs { clouds, indices: indices.clone(), per_query, spoiled: spoiled.to_vec(), distance };
        let op = PairDistances { distances: Tensor::from_buffer(self.distances, self.shape)?, pairs };
        Ok(Neighbours { distances: apply(op, inputs)?, indices })
    }
}

/// d(xᵢ, yⱼ) for chosen pairs, whose values the search has computed already.
pub(super) struct PairDistances {
    distances: Tensor,
    pairs: Pairs,
}

#[derive(Clone, Saved)]
pub(super) struct Pairs {
    clouds: [Clouds; 2],
    indices: Tensor,
    per_query: usize,
    spoiled: Vec<bool>,
    #[saved(skip)]
    distance: Distance,
}

impl Op for PairDistances {
    const NAME: &str = "neighbour distances";
    const SECOND_DERIVATIVE_ADVICE: &str = "`gather` the neighbours, and compute the distances with basic ops";
    type In = Fixed<2>;
    type Out = One;
    type Saved = Pairs;

    fn forward(self, _: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Pairs)> {
        Ok((self.distances, self.pairs))
    }

    fn backward(pairs: Pairs, cotangent: Tensor, cx: &mut Backward) -> Result<[Option<Tensor>; 2]> {
        let cotangent = cotangent.contiguous()?;
        let threads = if cotangent.len() < FEW_PAIRS { 1 } else { parallel::threads() };
        let needs = [cx.needs(0), cx.needs(1)];
        let gradient = |side: usize| {
            let compute = || with_float!(cotangent.dtype(), T => pairs.gradient::<T>(side, &cotangent));
            needs[side].then(compute).transpose()
        };
        let (queries, targets) = parallel::with_threads(threads, || parallel::join(|| gradient(0), || gradient(1)));
        Ok([queries?, targets?])
    }
}

impl Pairs {
    /// The gradient of the queries (side 0) or the targets (side 1). It is summed in f64, in the order of the queries.
    fn gradient<T: Float>(&self, side: usize, cotangent: &Tensor) -> Result<Tensor> {
        let (own, slots) = (&self.clouds[side], self.clouds[0].size * self.per_query);
        let (indices, weights) = (self.indices.as_slice::<i64>()?, cotangent.as_slice::<T>()?);
        let mut gradient = Buffer::<T>::zeroed(own.values.len())?;
        let clouds = gradient.chunks_mut((own.size * own.dimension).max(1)).enumerate();
        parallel::try_for_each(clouds, |(pair, gradient)| {
            let gradient = &mut gradient[..own.lengths[pair] * own.dimension];
            if self.spoiled[pair] {
                gradient.fill(T::nan());
                return Ok(());
            }
            if slots == 0 {
                return Ok(());
            }
            let points = [own.cloud::<T>(pair)?, self.clouds[1 - side].cloud(pair)?];
            let (indices, weights) = (&indices[pair * slots..][..slots], &weights[pair * slots..][..slots]);
            // Any query may have chosen a target, so the targets are one part.
            let part = if side == 0 { PART } else { own.lengths[pair].max(1) };
            parallel::try_for_each(gradient.chunks_mut(part * own.dimension).enumerate(), |(job, gradient)| {
                let mut totals = Buffer::zeroed(gradient.len())?;
                let part =
                    Part { side, owners: job * part..job * part + gradient.len() / own.dimension, indices, weights };
                if own.dimension == 3 && self.distance == Distance::Squared {
                    let points = points.map(|points| Points { dimension: 3, ..points });
                    part.add_slopes(points, self.per_query, Distance::Squared, &mut totals);
                } else {
                    part.add_slopes(points, self.per_query, self.distance, &mut totals);
                }
                gradient.iter_mut().zip(totals.iter()).for_each(|(value, &total)| *value = T::from_f64(total));
                Ok(())
            })
        })?;
        Tensor::from_buffer(gradient, own.values.shape())
    }
}

/// Some points of one side of a pair of clouds, and the slots of all its queries.
struct Part<'a, T> {
    side: usize,
    owners: Range<usize>,
    indices: &'a [i64],
    weights: &'a [T],
}

impl<T: Float> Part<'_, T> {
    #[inline(always)]
    fn add_slopes(&self, [own, other]: [Points<T>; 2], per_query: usize, distance: Distance, totals: &mut [f64]) {
        let Self { side, ref owners, indices, weights } = *self;
        let slots = if side == 0 { owners.start * per_query..owners.end * per_query } else { 0..indices.len() };
        let (mut query, mut rank) = (slots.start / per_query, 0);
        for (slot, (&target, weight)) in slots.clone().zip(indices[slots.clone()].iter().zip(&weights[slots])) {
            // Targets lie all over memory.
            if let Some(next) =
                indices.get(slot + AHEAD).filter(|_| indices.len() > PART).and_then(|&next| usize::try_from(next).ok())
            {
                prefetch(&[other, own][side].point(next)[..1]);
                totals
                    .get(next * own.dimension..=next * own.dimension)
                    .filter(|_| side == 1)
                    .into_iter()
                    .for_each(prefetch);
            }
            if let Ok(target) = usize::try_from(target) {
                let (from, to) = if side == 0 { (query, target) } else { (target, query) };
                let total = &mut totals[(from - owners.start) * own.dimension..][..own.dimension];
                distance.add_slope(own.point(from), other.point(to), weight.as_f64(), total);
            }
            (query, rank) = if rank + 1 == per_query { (query + 1, 0) } else { (query, rank + 1) };
        }
    }
}
