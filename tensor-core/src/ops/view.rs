//! Views that rearrange axes. Only `reshape`, `flatten` and `repeat` ever copy.

use crate::shape::{Layout, PerAxis};
use crate::{Axes, Axis, Context, Result, Shape, Tensor, ensure, located};

/// Stands for one length in [`Tensor::reshape`], which is then worked out from the others.
pub const INFER: usize = usize::MAX;

#[located]
impl Tensor {
    /// The same elements in row-major order under another shape, in which one length may be [`INFER`]. It copies
    /// only if strides cannot express the result.
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let mut shape = shape.into();
        if let Some(axis) = shape.iter().position(|&length| length == INFER) {
            let known = shape.replace_axis(axis, &[]);
            ensure!(!known.contains(&INFER), Shape, "reshape: only one length can be inferred");
            let count = known.element_count().context("reshape")?;
            ensure!(
                count > 0 && self.len().is_multiple_of(count),
                Shape,
                "reshape: no one length beside {known} gives the elements of the shape {}",
                self.shape()
            );
            shape[axis] = self.len() / count;
        }
        let (own, len) = (self.len(), shape.element_count().context("reshape")?);
        ensure!(own == len, Shape, "reshape: the shape {} has {own} elements, but {shape} has {len}", self.shape());
        match self.layout().reshape(&shape) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => Ok(self.copy()?.with_layout(Layout::row_major(shape))),
        }
    }

    /// Joins the axes from `first` to `last`, both included, into one.
    pub fn flatten(&self, first: impl Axis, last: impl Axis) -> Result<Tensor> {
        self.reshape(self.shape().flattened(first, last).context("flatten")?)
    }

    /// Removes axes of length 1. With `..` it is an error unless all have that length.
    pub fn squeeze(&self, axes: impl Axes) -> Result<Tensor> {
        let axes = axes.reduction(self.shape()).context("squeeze")?;
        for axis in axes.axes() {
            ensure!(self.shape()[axis] == 1, Shape, "squeeze: axis {axis} of the shape {} is not 1 long", self.shape());
        }
        Ok(self.with_axes(axes.other_axes()))
    }

    /// Inserts an axis of length 1, which becomes `axis` of the result.
    pub fn unsqueeze(&self, axis: impl Axis) -> Result<Tensor> {
        let (before, after) = self.shape().split_at(axis.resolve(self.rank() + 1).context("unsqueeze")?);
        self.reshape(before.iter().chain(&[1]).chain(after).copied().collect::<Shape>())
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: impl IntoIterator<Item: Axis>) -> Result<Tensor> {
        let order = order.into_iter().map(|axis| axis.resolve(self.rank())).take(self.rank() + 1);
        let order: PerAxis<usize> = order.collect::<Result<_>>().context("permute")?;
        ensure!(
            order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis)),
            Shape,
            "permute: the order must name each axis of the shape {} once, got {order:?}",
            self.shape()
        );
        Ok(self.with_axes(order))
    }

    /// The reverse of [`Tensor::permute`]: axis `order[i]` of the result is axis `i` of this tensor.
    pub fn unpermute(&self, order: &[usize]) -> Result<Tensor> {
        self.permute((0..order.len()).filter_map(|axis| order.iter().position(|&moved| moved == axis)))
    }

    /// The axes from the widest stride to the narrowest. Permuted so, a batch that has its channels last is contiguous.
    pub fn memory_order(&self) -> Vec<usize> {
        self.layout().memory_order().to_vec()
    }

    /// Swaps two axes.
    pub fn transpose(&self, first: impl Axis, second: impl Axis) -> Result<Tensor> {
        let mut order: PerAxis<usize> = (0..self.rank()).collect();
        order.swap(first.resolve(self.rank()).context("transpose")?, second.resolve(self.rank()).context("transpose")?);
        Ok(self.with_axes(order))
    }

    /// Moves one axis to another place and keeps the order of the rest. `move_axis(1, -1)` puts channels last.
    pub fn move_axis(&self, from: impl Axis, to: impl Axis) -> Result<Tensor> {
        let mut order: PerAxis<usize> = (0..self.rank()).collect();
        let moved = order.remove(from.resolve(self.rank()).context("move_axis")?);
        order.insert(to.resolve(self.rank()).context("move_axis")?, moved);
        Ok(self.with_axes(order))
    }

    /// Broadcasts to `shape`, along new leading axes and along axes of length 1.
    pub fn expand(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Ok(self.with_layout(self.layout().broadcast_to(&shape.into()).context("expand")?))
    }

    /// Lays `counts[axis]` copies side by side along each axis. Further leading counts add axes.
    pub fn repeat(&self, counts: impl Into<Shape>) -> Result<Tensor> {
        let [spread, expanded, result] = self.shape().repetition(&counts.into()).context("repeat")?;
        self.reshape(spread)?.expand(expanded)?.reshape(result)
    }

    /// Reverses the order along the axes.
    pub fn flip(&self, axes: impl Axes) -> Result<Tensor> {
        let mut layout = self.layout().clone();
        for axis in axes.reduction(self.shape()).context("flip")?.axes() {
            layout.offset += layout.shape[axis].saturating_sub(1) as isize * layout.strides[axis];
            layout.strides[axis] *= -1;
        }
        Ok(self.with_layout(layout))
    }

    /// Windows of `size` elements along `axis`, which start `step` apart. That axis then counts the windows, and a new last
    /// one runs within them. It is a view, even where they overlap.
    pub fn unfold(&self, axis: impl Axis, size: usize, step: usize) -> Result<Tensor> {
        let (axis, shape) = (axis.resolve(self.rank()).context("unfold")?, self.shape());
        ensure!(step > 0, Argument, "unfold: the step must be at least 1");
        ensure!(
            size <= shape[axis],
            Shape,
            "unfold: a window of {size} does not fit in axis {axis} of the shape {shape}"
        );
        let (count, stride) = ((shape[axis] - size) / step + 1, self.strides()[axis]);
        let mut axes: PerAxis<_> = self.layout().axes().chain([(size, stride)]).collect();
        axes[axis] = (count, if count > 1 { stride * step as isize } else { stride });
        let layout = Layout::from_axes(axes, self.layout().offset);
        layout.shape.element_count().context("unfold").map(|_| self.with_layout(layout))
    }

    /// The main diagonals of the matrices in the last two axes.
    pub fn diagonal(&self) -> Result<Tensor> {
        Ok(self.with_layout(diagonal_layout(self.layout()).context("diagonal")?))
    }

    /// Square matrices that have the last axis on their diagonal and zeros elsewhere.
    pub fn diagonal_matrix(&self) -> Result<Tensor> {
        let side = self.length(-1).context("diagonal_matrix")?;
        let shape = self.shape().replace_axis(self.rank() - 1, &[side, side]);
        let mut matrix = Tensor::zeros_on(shape, self.dtype(), self.device())?;
        matrix.assign_at(diagonal_layout, self)?;
        Ok(matrix)
    }

    fn with_axes(&self, axes: impl IntoIterator<Item = usize>) -> Tensor {
        let layout = self.layout();
        self.with_layout(Layout::from_axes(axes.into_iter().map(|axis| layout.axis(axis)), layout.offset))
    }
}

fn diagonal_layout(layout: &Layout) -> Result<Layout> {
    let rank = layout.shape.len();
    ensure!(rank >= 2, Shape, "the tensor must have two axes or more, got the shape {}", layout.shape);
    let ((rows, down), (columns, across)) = (layout.axis(rank - 2), layout.axis(rank - 1));
    Ok(Layout::from_axes(layout.axes().take(rank - 2).chain([(rows.min(columns), down + across)]), layout.offset))
}

impl Shape {
    /// The shape that [`Tensor::flatten`] gives.
    fn flattened(&self, first: impl Axis, last: impl Axis) -> Result<Shape> {
        // A scalar flattens like a vector of one element.
        let lengths: &[usize] = if self.is_empty() { &[1] } else { self };
        let (first, last) = (first.resolve(lengths.len())?, last.resolve(lengths.len())?);
        ensure!(first <= last, Shape, "the first axis must not come after the last, got {first} and {last}");
        let joined = [lengths[first..=last].iter().product()];
        Ok(lengths[..first].iter().chain(&joined).chain(&lengths[last + 1..]).copied().collect())
    }

    /// The three shapes that make up [`Tensor::repeat`]: one to reshape to, one to expand to, and the result's.
    fn repetition(&self, counts: &[usize]) -> Result<[Shape; 3]> {
        ensure!(counts.len() >= self.len(), Shape, "the shape {self} needs a count for each axis, got {counts:?}");
        let lengths = std::iter::repeat_n(1, counts.len() - self.len()).chain(self.iter().copied());
        let pairs = || counts.iter().copied().zip(lengths.clone());
        // A single copy needs no axis of its own, which keeps high ranks within the limit.
        let spread = |copies: fn(usize) -> usize| -> Shape {
            pairs()
                .flat_map(|(count, length)| (count != 1).then(|| copies(count)).into_iter().chain([length]))
                .collect()
        };
        let result: Shape = pairs().map(|(count, length)| count.saturating_mul(length)).collect();
        result.element_count()?;
        Ok([spread(|_| 1), spread(|count| count), result])
    }
}
