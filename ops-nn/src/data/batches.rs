//! A dataset cut into batches, epoch after epoch.

use std::ops::Range;
use std::sync::Arc;

use tensor_core::{Context, RandomStream, Result, Tensor, ensure};

use super::Dataset;

/// The labels of the two streams that each epoch derives.
const ORDER: u64 = 0;
const SAMPLES: u64 = 1;

/// The batches of a dataset, numbered by step across all epochs.
#[derive(Clone)]
#[must_use]
pub struct Batches<const N: usize> {
    dataset: Arc<dyn Dataset<N>>,
    size: usize,
    seed: Option<u64>,
    drops_last: bool,
}

impl<const N: usize> Batches<N> {
    /// Batches of `size` samples, in order. The last of an epoch may be smaller.
    pub fn new(dataset: impl Dataset<N> + 'static, size: usize) -> Result<Self> {
        ensure!(size > 0, Argument, "batches: the size must be at least 1, got 0");
        Ok(Self { dataset: Arc::new(dataset), size, seed: None, drops_last: false })
    }

    /// Gives each epoch an order of its own. The seed also decides the augmentations.
    pub fn shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Leaves out the last batch of each epoch if it is smaller than the others.
    pub fn drop_last(self) -> Self {
        Self { drops_last: true, ..self }
    }

    /// The number of steps in an epoch.
    pub fn per_epoch(&self) -> usize {
        let count = self.dataset.count();
        if self.drops_last { count / self.size } else { count.div_ceil(self.size) }
    }

    /// The batches of one epoch, counted from 0.
    pub fn epoch(&self, epoch: usize) -> impl ExactSizeIterator<Item = Result<[Tensor; N]>> + Send + use<N> {
        let first = epoch.saturating_mul(self.per_epoch());
        self.steps(first..first.saturating_add(self.per_epoch()))
    }

    /// The batches of these steps. To resume a run, start at the step that it had reached.
    pub fn steps(&self, steps: Range<usize>) -> impl ExactSizeIterator<Item = Result<[Tensor; N]>> + Send + use<N> {
        let (batches, mut order) = (self.clone(), None);
        steps.map(move |step| batches.at(step, &mut order).context(format_args!("batch {step}")))
    }

    /// `order` keeps the permutation of the last epoch that was asked for.
    fn at(&self, step: usize, order: &mut Option<(usize, Tensor)>) -> Result<[Tensor; N]> {
        let (count, per_epoch) = (self.dataset.count(), self.per_epoch());
        ensure!(per_epoch > 0, Argument, "{count} samples make no batch of {}", self.size);
        let (epoch, first) = (step / per_epoch, step % per_epoch * self.size);
        // The label keeps these streams apart from those of `Tape::seeded` with the same seed.
        let random = RandomStream::new(self.seed.unwrap_or(0)).derive(u64::MAX).derive(epoch as u64);
        let mut indices: Vec<usize> = (first..count).take(self.size).collect();
        if self.seed.is_some() {
            let permutation = match order.take().filter(|(known, order)| *known == epoch && order.len() == count) {
                Some((_, permutation)) => permutation,
                None => random.derive(ORDER).permutation(count)?,
            };
            let places = order.insert((epoch, permutation)).1.as_slice::<i64>()?;
            indices.iter_mut().for_each(|index| *index = places[*index] as usize);
        }
        self.dataset.batch(&indices, &random.derive(SAMPLES))
    }
}

impl<const N: usize> std::fmt::Debug for Batches<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batches({} an epoch, of {} samples)", self.per_epoch(), self.size)
    }
}
