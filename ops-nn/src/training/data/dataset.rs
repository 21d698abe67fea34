//! Numbered samples.

use std::sync::Arc;

use tensor_core::{Context, RandomStream, Result, Tensor, ensure, located};

/// Samples of `N` tensors each, such as an image and its label.
///
/// To give one dataset to several [`Batches`](super::Batches), put it in an [`Arc`].
pub trait Dataset<const N: usize>: Send + Sync {
    /// The number of samples.
    fn count(&self) -> usize;

    /// One sample. Anything random about it must come from `random`, which differs by sample and epoch.
    fn sample(&self, index: usize, random: &mut RandomStream) -> Result<[Tensor; N]>;

    /// The samples at `indices`, stacked along a new first axis. `random` is the epoch's stream.
    #[located]
    fn batch(&self, indices: &[usize], random: &RandomStream) -> Result<[Tensor; N]> {
        let sample = |&index: &usize| {
            self.sample(index, &mut random.derive(index as u64)).context(format_args!("sample {index}"))
        };
        let samples = indices.iter().map(sample).collect::<Result<Vec<_>>>()?;
        for (sample, index) in samples.iter().zip(indices) {
            let [first, own] = [&samples[0], sample].map(|sample| sample.each_ref().map(Tensor::shape));
            ensure!(
                first == own,
                Shape,
                "sample {} has the shapes {first:?} and sample {index} has {own:?}; crop or pad them to one size",
                indices[0]
            );
        }
        try_array(|part| Tensor::stack(&samples.iter().map(|sample| &sample[part]).collect::<Vec<_>>(), 0))
    }

    /// Passes each sample through a function, such as an [augmentation](super::augment).
    fn map<const M: usize>(
        self,
        function: impl Fn([Tensor; N], &mut RandomStream) -> Result<[Tensor; M]> + Send + Sync,
    ) -> impl Dataset<M>
    where
        Self: Sized,
    {
        Mapped::<_, _, N> { inner: self, function }
    }

    /// Only the samples at `indices`, in that order. Two subsets of an [`Arc`] split a dataset without copying it.
    #[located]
    fn subset(self, indices: impl IntoIterator<Item = usize>) -> Result<Subset<Self>>
    where
        Self: Sized,
    {
        let count = self.count();
        let indices = indices.into_iter().map(|index| in_range(index, count)).collect::<Result<_>>()?;
        Ok(Subset { inner: self, indices })
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        #[located]
        impl<D: Dataset<N> + ?Sized, const N: usize> Dataset<N> for $pointer {
            fn count(&self) -> usize {
                D::count(self)
            }

            fn sample(&self, index: usize, random: &mut RandomStream) -> Result<[Tensor; N]> {
                D::sample(self, index, random)
            }

            fn batch(&self, indices: &[usize], random: &RandomStream) -> Result<[Tensor; N]> {
                D::batch(self, indices, random)
            }
        }
    )+};
}

pointers!(&D, Box<D>, Arc<D>);

/// Samples that are all in memory, along the first axis of each tensor.
#[derive(Clone, Debug)]
pub struct TensorDataset<const N: usize> {
    tensors: [Tensor; N],
    count: usize,
}

#[located]
impl<const N: usize> TensorDataset<N> {
    /// The tensors must have first axes of one length.
    pub fn new(tensors: [Tensor; N]) -> Result<Self> {
        let count = tensors.first().map_or(Ok(0), |first| first.length(0)).context("dataset")?;
        ensure!(
            tensors.iter().all(|tensor| tensor.shape().first() == Some(&count)),
            Shape,
            "dataset: the tensors must hold equally many samples, got the shapes {:?}",
            tensors.each_ref().map(Tensor::shape)
        );
        Ok(Self { tensors, count })
    }
}

#[located]
impl<const N: usize> Dataset<N> for TensorDataset<N> {
    fn count(&self) -> usize {
        self.count
    }

    fn sample(&self, index: usize, _: &mut RandomStream) -> Result<[Tensor; N]> {
        try_array(|part| self.tensors[part].select(0, index))
    }

    fn batch(&self, indices: &[usize], _: &RandomStream) -> Result<[Tensor; N]> {
        let indices = Tensor::from_fn([indices.len()], |place| indices[place] as i64)?;
        try_array(|part| self.tensors[part].index_select(0, &indices))
    }
}

struct Mapped<D, F, const N: usize> {
    inner: D,
    function: F,
}

#[located]
impl<D: Dataset<N>, F, const N: usize, const M: usize> Dataset<M> for Mapped<D, F, N>
where
    F: Fn([Tensor; N], &mut RandomStream) -> Result<[Tensor; M]> + Send + Sync,
{
    fn count(&self) -> usize {
        self.inner.count()
    }

    fn sample(&self, index: usize, random: &mut RandomStream) -> Result<[Tensor; M]> {
        (self.function)(self.inner.sample(index, random)?, random)
    }
}

/// Some samples of another dataset, from [`Dataset::subset`].
#[derive(Clone, Debug)]
pub struct Subset<D> {
    inner: D,
    indices: Vec<usize>,
}

impl<D> Subset<D> {
    fn inner_index(&self, index: usize) -> Result<usize> {
        Ok(self.indices[in_range(index, self.indices.len())?])
    }
}

#[located]
impl<D: Dataset<N>, const N: usize> Dataset<N> for Subset<D> {
    fn count(&self) -> usize {
        self.indices.len()
    }

    fn sample(&self, index: usize, random: &mut RandomStream) -> Result<[Tensor; N]> {
        self.inner.sample(self.inner_index(index)?, random)
    }

    fn batch(&self, indices: &[usize], random: &RandomStream) -> Result<[Tensor; N]> {
        let indices = indices.iter().map(|&index| self.inner_index(index)).collect::<Result<Vec<_>>>()?;
        self.inner.batch(&indices, random)
    }
}

fn in_range(index: usize, count: usize) -> Result<usize> {
    ensure!(index < count, Index, "subset: an index must be below the count of {count} samples, got {index}");
    Ok(index)
}

/// An array of what `make` gives for each index, or its first error.
pub(super) fn try_array<const N: usize>(make: impl FnMut(usize) -> Result<Tensor>) -> Result<[Tensor; N]> {
    let tensors = (0..N).map(make).collect::<Result<Vec<_>>>()?;
    Ok(tensors.try_into().expect("there is one tensor for each index"))
}
