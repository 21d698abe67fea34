//! What follows from the order of the elements: medians, quantiles, distinct values, and places in a sorted line.

use std::ops::Range;

use crate::cpu::parallel::{self, GRAIN};
use crate::cuda::{self, Grid};
use crate::element::is_nan;
use crate::{
    Axes, Axis, Context, DType, Element, Keep, Order, Result, Shape, Tensor, TensorOperand, ensure, located,
    with_element,
};

cuda::program! {
    static SEARCH_SORTED: cuda::ELEMENTS = [include_str!("search_sorted.cu")];
}

/// On which side of its equals [`Tensor::search_sorted`] puts a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Before them.
    Left,
    /// After them.
    Right,
}

/// What [`Tensor::unique`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct values, in ascending order.
    pub values: Tensor,
    /// For each element, the index of its value.
    pub inverse: Tensor,
    /// How often each value occurs.
    pub counts: Tensor,
}

#[located]
impl Tensor {
    /// The middle element, and of two the lower. NaN wins, and having none is an error.
    pub fn median(&self) -> Result<Tensor> {
        self.median_over(..)
    }

    /// [`Tensor::median`] over the given axes.
    pub fn median_over(&self, axes: impl Axes) -> Result<Tensor> {
        let axes = axes.reduction(self.shape()).context("median")?;
        let lines = self
            .permute(axes.other_axes().chain(axes.axes()))?
            .reshape([axes.output_shape().element_count()?, axes.count()])?;
        lines.median_with_indices(1)?.0.reshape(axes.output_shape())
    }

    /// The [medians](Tensor::median) along `axis` and their indices, without that axis.
    pub fn median_with_indices(&self, axis: impl Axis) -> Result<(Tensor, Tensor)> {
        let middle = self.length(axis).context("median")?.saturating_sub(1) / 2;
        let indices = self.indices_of_ranks(axis, middle..middle + 1).context("median")?;
        Ok((self.gather(axis, &indices)?.squeeze([axis])?, indices.squeeze([axis])?))
    }

    /// The value along `axis` that this share of the floats lies below, without that axis. Between two elements it is linear,
    /// as is NumPy's default. NaN wins, and having none is an error.
    pub fn quantile(&self, axis: impl Axis, share: f64) -> Result<Tensor> {
        let (indices, weights) = self.quantile_terms(axis, share)?;
        (self.gather(axis, &indices)?.move_axis(axis, -1)? * weights)?.sum_over(-1)
    }

    /// The one or two indices along `axis` that a [quantile](Tensor::quantile) blends, and a vector of their weights.
    pub fn quantile_terms(&self, axis: impl Axis, share: f64) -> Result<(Tensor, Tensor)> {
        let terms = || {
            ensure!((0.0..=1.0).contains(&share), Argument, "the share must be from 0 to 1, got {share}");
            ensure!(self.dtype().is_float(), DType, "the dtype must be bf16, f16, f32 or f64, got {}", self.dtype());
            let rank = share * self.length(axis)?.saturating_sub(1) as f64;
            let (below, count) = (rank as usize, if rank.fract() > 0.0 { 2 } else { 1 });
            let weights = Tensor::from_slice(&[1.0 - rank.fract(), rank.fract()][..count], [count])?;
            let weights = weights.to_dtype(self.dtype().widened())?.to_device(self.device())?;
            Ok((self.indices_of_ranks(axis, below..below + count)?, weights))
        };
        terms().context("quantile")
    }

    /// The distinct values among all elements. Each NaN counts as one of its own. It waits for a GPU.
    pub fn unique(&self) -> Result<Unique> {
        let (sorted, order) = self.reshape([self.len()])?.sort(0, Order::Ascending)?;
        let (count, first) = (self.len(), self.len().min(1));
        let differs = sorted.narrow(0, first..)?.not_equal(sorted.narrow(0, ..count - first))?;
        let starts = differs.pad(&[[first, 0]], crate::Padding::Constant(1.0))?;
        let (values, numbers) = (sorted.masked_select(&starts)?, (starts.cumsum(0)? - 1)?);
        let zeros = |len| Tensor::zeros_on([len], DType::I64, self.device());
        let counts = zeros(values.len())?.index_add(0, &numbers, &numbers.full_like(1.0)?)?;
        Ok(Unique { values, inverse: zeros(count)?.index_add(0, &order, &numbers)?.reshape(self.shape())?, counts })
    }

    /// For each of `values`, the index at which it would go into this tensor's last axis, which must ascend. NaN counts as the largest.
    ///
    /// A vector serves for values of any shape. Otherwise they have this tensor's shape, but for the last axis.
    pub fn search_sorted(&self, values: impl TensorOperand, side: Side) -> Result<Tensor> {
        let search = || {
            let (values, shape) = (values.into_tensor(self)?, self.shape());
            let (dtype, length) = (Tensor::common_dtype([self, &values])?.widened(), self.length(-1)?);
            let (own_batch, got) = (&shape[..shape.len() - 1], values.shape());
            ensure!(
                own_batch.is_empty() || got.split_last().is_some_and(|(_, batch)| batch == own_batch),
                Shape,
                "the values must have the shape {shape} but for the last axis, got {got}"
            );
            let each = if own_batch.is_empty() { values.len() } else { values.length(-1)? }.max(1);
            let (lines, values) = (self.widened()?.contiguous()?, values.widened()?.contiguous()?);
            if !lines.is_cuda() {
                return with_element!(dtype, T => search_lines::<T>(lines.as_slice()?, length, values.as_slice()?, each, side, got));
            }
            let mut places = cuda::dirty(got, DType::I64, lines.device())?;
            let arguments = (&mut places, &lines, length, &values, each, values.len(), side == Side::Right);
            SEARCH_SORTED.kernel("search_sorted", &lines)?.launch(Grid::cover(values.len()), arguments).map(|()| places)
        };
        search().context("search_sorted")
    }

    /// Along `axis`, the indices of the elements with these ranks. A line with a NaN gives that one's.
    fn indices_of_ranks(&self, axis: impl Axis, ranks: Range<usize>) -> Result<Tensor> {
        let (axis, shape) = (axis.resolve(self.rank())?, self.shape());
        ensure!(shape[axis] > 0, Shape, "axis {axis} of the shape {shape} is empty");
        let indices = self.ranked_indices(axis, ranks, Order::Ascending)?;
        self.argmax(axis)?.unsqueeze(axis)?.keep_where(&self.is_nan()?.any_over(Keep(axis))?, indices)
    }
}

/// `each` of the values belong to one line.
fn search_lines<T: Element>(
    lines: &[T],
    length: usize,
    values: &[T],
    each: usize,
    side: Side,
    shape: &Shape,
) -> Result<Tensor> {
    const JOB: usize = GRAIN / 16;
    let mut places = i64::output_buffer(values.len())?;
    parallel::for_each(places.chunks_mut(JOB).enumerate(), |(job, places)| {
        for (place, index) in places.iter_mut().zip(job * JOB..) {
            let is_below = |a: T, b: T| a < b || (is_nan(b) && !is_nan(a));
            let goes_before = |&own: &T| {
                if side == Side::Left { is_below(own, values[index]) } else { !is_below(values[index], own) }
            };
            *place = lines[index / each * length..][..length].partition_point(goes_before) as i64;
        }
    });
    Tensor::from_buffer(places, shape)
}
