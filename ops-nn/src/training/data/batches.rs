//! A dataset cut into batches, epoch after epoch.

use std::ops::Range;
use std::sync::Arc;

use tensor_core::call::{self, Call};
use tensor_core::memory::Buffer;
use tensor_core::{Context, RandomStream, Result, Tensor, ensure, located};

use super::Dataset;
use super::dataset::try_array;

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
    /// Which of how many shares of each batch to give.
    shard: (usize, usize),
}

#[located]
impl<const N: usize> Batches<N> {
    /// Batches of `size` samples, in order. The last of an epoch may be smaller.
    pub fn new(dataset: impl Dataset<N> + 'static, size: usize) -> Result<Self> {
        ensure!(size > 0, Argument, "batches: the size must be at least 1, got 0");
        Ok(Self { dataset: Arc::new(dataset), size, seed: None, drops_last: false, shard: (0, 1) })
    }

    /// Gives each epoch an order of its own. The seed also decides the augmentations.
    pub fn shuffled(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Sets whether to leave out the last batch of each epoch if it is smaller than the others.
    pub fn drop_last(self, drops_last: bool) -> Self {
        Self { drops_last, ..self }
    }

    /// Gives only share `index` of `count` of each batch, for one [rank](crate::parallel) of a job.
    ///
    /// The size stays that of the whole batch, so the steps do not depend on the number of ranks. A short batch may
    /// leave the later shares without samples. Their tensors are then empty, and have the usual shapes otherwise.
    pub fn shard(self, index: usize, count: usize) -> Result<Self> {
        ensure!(index < count, Argument, "batches: the shard must be below the count of {count}, got {index}");
        Ok(Self { shard: (index, count), ..self })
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
        let (batches, line, mut order) = (self.clone(), call::line(), None);
        steps.map(move |step| {
            let _call = Call::resume(line);
            batches.at(step, &mut order).context(format_args!("batch {step}"))
        })
    }

    /// `order` keeps the permutation of the last epoch that was asked for.
    fn at(&self, step: usize, order: &mut Option<(usize, Tensor)>) -> Result<[Tensor; N]> {
        let (count, per_epoch) = (self.dataset.count(), self.per_epoch());
        ensure!(per_epoch > 0, Argument, "{count} samples make no batch of {}", self.size);
        let (epoch, first) = (step / per_epoch, step % per_epoch * self.size);
        // The label keeps these streams apart from those of `Tape::seeded` with the same seed.
        let random = RandomStream::new(self.seed.unwrap_or(0)).derive(u64::MAX).derive(epoch as u64);
        let share = self.share(self.size.min(count - first));
        // An empty share takes its shapes from one sample.
        let places = if share.is_empty() { 0..1 } else { share.clone() };
        let mut indices = Buffer::<usize>::zeroed(places.len())?;
        indices.iter_mut().zip(places).for_each(|(index, place)| *index = first + place);
        if self.seed.is_some() {
            let permutation = match order.take().filter(|(known, order)| *known == epoch && order.len() == count) {
                Some((_, permutation)) => permutation,
                None => random.derive(ORDER).permutation(count)?,
            };
            let places = order.insert((epoch, permutation)).1.as_slice::<i64>()?;
            indices.iter_mut().for_each(|index| *index = places[*index] as usize);
        }
        let batch = self.dataset.batch(&indices, &random.derive(SAMPLES))?;
        if share.is_empty() { try_array(|part| batch[part].narrow(0, ..0)?.copy()) } else { Ok(batch) }
    }

    /// This shard's places in a batch of `len` samples.
    fn share(&self, len: usize) -> Range<usize> {
        let (index, count) = self.shard;
        // Batch norm cannot take a lone sample. So a short batch goes in pairs to fewer shards, as long as that makes no
        // share larger than those of a full batch.
        let used = (len / 2).min(count).max(len.div_ceil(self.size.div_ceil(count)));
        let edge = |index: usize| index.min(used) * (len / used) + index.min(len % used);
        edge(index)..edge(index + 1)
    }
}

impl<const N: usize> std::fmt::Debug for Batches<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batches({} an epoch, of {} samples)", self.per_epoch(), self.size)
    }
}
