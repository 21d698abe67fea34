//! Looking up the features of chosen points.

use autograd::{AnyOrderOp, Backward, Fixed, Forward, One, Saved, Var, apply};
use tensor_core::cpu::parallel;
use tensor_core::cuda::{self, Grid};
use tensor_core::memory::Buffer;
use tensor_core::{Context, DType, Device, Float, Order, Result, Shape, Tensor, bail, ensure, located, with_float};

const INDICES: &[DType] = &[DType::I64];

/// With this many rows for each index, sorting the indices is quicker than keeping a sum for every row.
const SPARSE: usize = 16;

cuda::program! {
    static GATHER: cuda::FLOATS = [include_str!("gather.cu")];
}

cuda::formula! {
    static IS_OUTSIDE: INDICES = |index; size| -> bool "index < -1 || index >= size";
}

/// The rows of `features`, `[B, M, C]`, at the `i64` `indices`, `[B, …]`, in the shape `[B, …, C]`. Features of the
/// shape `[M, C]` take indices without a batch axis.
///
/// The index −1 gives zeros. The gradients of a repeated row add up. On a device, checking the indices waits.
#[located]
pub fn gather<'t>(features: Var<'t>, indices: &Tensor) -> Result<Var<'t>> {
    let rows = Rows::new(features.value(), indices).and_then(Rows::check_range).context("gather")?;
    apply(Take(rows), [features])
}

/// [`gather`] for indices that a search has found in a cloud of this size. They need no check, and so no wait.
pub(crate) fn gather_found<'t>(features: Var<'t>, indices: &Tensor) -> Result<Var<'t>> {
    apply(Take(Rows::new(features.value(), indices).context("gather")?), [features])
}

/// For each of the `indices` that a search has found in clouds of the shape `[B, M]`, how many of its cloud's are the
/// same, in f64. The index −1 gives 0.
pub(crate) fn count_equals(indices: &Tensor, clouds: &Shape) -> Result<Tensor> {
    let rows = Rows { indices: indices.contiguous()?, features: clouds.iter().copied().chain([1]).collect() };
    let filled = |shape: &Shape, value: f64| Tensor::full_on(shape, value, DType::F64, indices.device());
    rows.take(&rows.add(filled(&rows.features, 0.0)?, &filled(indices.shape(), 1.0)?)?)?.squeeze(-1)
}

/// Chosen rows of some features.
#[derive(Clone, Saved)]
struct Rows {
    indices: Tensor,
    features: Shape,
}

impl Rows {
    fn new(features: &Tensor, indices: &Tensor) -> Result<Self> {
        let shape = features.shape();
        let Some((batch @ ([] | [_]), _)) = shape.split_last_chunk::<2>() else {
            bail!(Shape, "the features must have the shape [B, M, C] or [M, C], got {shape}")
        };
        ensure!(
            indices.shape().starts_with(batch),
            Shape,
            "the indices must have the batch size of the features, got the shapes {} and {shape}",
            indices.shape()
        );
        ensure!(indices.dtype() == DType::I64, DType, "the indices must be i64, got {}", indices.dtype());
        features.ensure_same_device(indices)?;
        Ok(Self { indices: indices.contiguous()?, features: shape.clone() })
    }

    fn check_range(self) -> Result<Self> {
        let [_, _, size, _] = self.lengths();
        let is_outside = || IS_OUTSIDE.apply([self.indices.clone()], [size as f64])?.any()?.item::<bool>();
        if self.indices.is_cuda() && !is_outside()? {
            return Ok(self);
        }
        // Indices leave their device only for this message.
        let indices = self.indices.to_device(Device::CPU)?;
        if let Some(index) = indices.as_slice::<i64>()?.iter().find(|index| !(-1..size as i64).contains(index)) {
            bail!(Index, "an index must be −1 or lie in 0..{size}, got {index}");
        }
        Ok(self)
    }

    /// The clouds, and for each its indices, its rows and their channels.
    fn lengths(&self) -> [usize; 4] {
        let rank = self.features.len();
        let count = if rank == 3 { self.features[0] } else { 1 };
        [count, self.indices.len() / count.max(1), self.features[rank - 2], self.features[rank - 1]]
    }

    fn is_sparse(&self) -> bool {
        let [_, slots, size, _] = self.lengths();
        slots < size / SPARSE
    }

    fn take(&self, features: &Tensor) -> Result<Tensor> {
        let [_, slots, size, width] = self.lengths();
        let shape: Shape = self.indices.shape().iter().copied().chain([width]).collect();
        if self.is_sparse() && !features.is_contiguous() {
            // This reads the rows where they lie, with no copy of the others.
            let axis = features.rank() - 2;
            let indices =
                self.indices.reshape(self.features.replace_axis(axis, &[slots]).replace_axis(axis + 1, &[1]))?;
            let rows = indices.clone().maximum(0)?.expand(self.features.replace_axis(axis, &[slots]))?;
            return features.gather(axis, &rows)?.keep_where(&indices.greater_equal(0)?, 0.0)?.reshape(shape);
        }
        let features = features.contiguous()?;
        if features.is_cuda() {
            let (mut taken, count) =
                (cuda::dirty(shape, features.dtype(), features.device())?, self.indices.len() * width);
            let arguments = (&mut taken, &features, &self.indices, width, slots, size, count);
            GATHER.kernel("take_rows", &features)?.launch(Grid::cover(count), arguments)?;
            return Ok(taken);
        }
        with_float!(features.dtype(), T => self.take_on_cpu(features.as_slice::<T>()?, shape))
    }

    fn take_on_cpu<T: Float>(&self, features: &[T], shape: Shape) -> Result<Tensor> {
        let ([_, slots, size, width], indices) = (self.lengths(), self.indices.as_slice::<i64>()?);
        let mut taken = Buffer::<T>::zeroed(shape.element_count()?)?;
        parallel::for_each(taken.chunks_mut((slots * width).max(1)).enumerate(), |(cloud, taken)| {
            for (taken, &index) in taken.chunks_mut(width).zip(&indices[cloud * slots..]) {
                if let Ok(row) = usize::try_from(index) {
                    taken.copy_from_slice(&features[(cloud * size + row) * width..][..width]);
                }
            }
        });
        Tensor::from_buffer(taken, shape)
    }

    /// The transpose of [`Rows::take`], added to `total` in place. What a row receives is summed in f64 first.
    ///
    /// A row's sum lies at the row's own place or, if the indices are sparse, at its first place among the sorted
    /// indices. So time and memory follow the number of indices and not that of the rows.
    fn add(&self, mut total: Tensor, values: &Tensor) -> Result<Tensor> {
        if total.is_empty() || values.is_empty() {
            return Ok(total);
        }
        let ([count, slots, size, width], values) = (self.lengths(), values.contiguous()?);
        let sort = || self.indices.reshape([count, slots])?.sort(1, Order::Ascending)?.0.contiguous();
        let sorted = self.is_sparse().then(sort).transpose()?;
        total.make_unique()?;
        if total.is_cuda() {
            let places = if sorted.is_some() { slots } else { size };
            let mut sums = Tensor::zeros_on([count, places, width], DType::F64, total.device())?;
            let arguments = (&mut sums, &values, &self.indices, sorted.as_ref(), width, slots, places, values.len());
            GATHER.kernel("sum_rows", &values)?.launch(Grid::cover(values.len()), arguments)?;
            let arguments = (&mut total, &sums, sorted.as_ref(), width, places, size, sums.len());
            GATHER.kernel("add_sums", &values)?.launch(Grid::cover(sums.len()), arguments)?;
        } else {
            let sorted = sorted.as_ref().map(Tensor::as_slice).transpose()?;
            with_float!(values.dtype(), T => self.add_on_cpu(total.as_slice_mut::<T>()?, values.as_slice()?, sorted))?;
        }
        Ok(total)
    }

    fn add_on_cpu<T: Float>(&self, total: &mut [T], values: &[T], sorted: Option<&[i64]>) -> Result<()> {
        let ([_, slots, size, width], indices) = (self.lengths(), self.indices.as_slice::<i64>()?);
        let clouds = total.chunks_mut(size * width).zip(values.chunks(slots * width)).enumerate();
        parallel::try_for_each(clouds, |(cloud, (total, values))| {
            let sorted = sorted.map(|sorted| &sorted[cloud * slots..][..slots]);
            let mut sums = Buffer::<f64>::zeroed(sorted.map_or(size, <[i64]>::len) * width)?;
            for (values, &index) in values.chunks(width).zip(&indices[cloud * slots..]) {
                let Ok(row) = usize::try_from(index) else { continue };
                let place = sorted.map_or(row, |sorted| sorted.partition_point(|&other| other < index));
                sums[place * width..].iter_mut().zip(values).for_each(|(sum, value)| *sum += value.as_f64());
            }
            for (place, sums) in sums.chunks(width).enumerate() {
                let Ok(row) = sorted.map_or(Ok(place), |sorted| usize::try_from(sorted[place])) else { continue };
                let row = total[row * width..].iter_mut().zip(sums);
                row.for_each(|(total, sum)| *total = T::from_f64(total.as_f64() + sum));
            }
            Ok(())
        })
    }
}

struct Take(Rows);

impl AnyOrderOp for Take {
    const NAME: &str = "gather";
    type In = Fixed<1>;
    type Out = One;
    type Saved = Rows;

    fn forward(self, [features]: [Tensor; 1], _: &mut Forward) -> Result<(Tensor, Rows)> {
        Ok((self.0.take(&features)?, self.0))
    }

    fn backward<'t>(rows: Rows, cotangent: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 1]> {
        cx.accumulate(0, |total| apply(AddBack(rows), [total, cotangent]))?;
        Ok([None])
    }
}

struct AddBack(Rows);

impl AnyOrderOp for AddBack {
    const NAME: &str = "gather's gradient";
    type In = Fixed<2>;
    type Out = One;
    type Saved = Rows;

    fn forward(self, [total, values]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Rows)> {
        Ok((self.0.add(total, &values)?, self.0))
    }

    fn backward<'t>(rows: Rows, cotangent: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let values = cx.needs(1).then(|| apply(Take(rows), [cotangent.clone()])).transpose()?;
        Ok([Some(cotangent), values])
    }
}
