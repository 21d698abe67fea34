//! Ops that rearrange axes. The gradient of each is the opposite rearrangement.

use std::iter;

use tensor_core::{Axes, Axis, Context, Reduction, Result, Shape, Tensor, located};

use super::regroup::regrouping;
use crate::{AnyOrderOp, Backward, Forward, Keeps, One, Rearrangement, Region, Tiling, Var, apply};

#[located]
impl Var<'_> {
    /// The same elements under another shape, in which one length may be [`INFER`](tensor_core::INFER).
    pub fn reshape(self, shape: impl Into<Shape>) -> Result<Self> {
        apply(Reshape(shape.into()), self)
    }

    /// Joins the axes from `first` to `last`, both included, into one.
    pub fn flatten(self, first: impl Axis, last: impl Axis) -> Result<Self> {
        // A scalar flattens like a vector of one element.
        let rank = self.rank().max(1);
        apply(Flatten(first.resolve(rank).context("flatten")?, last.resolve(rank).context("flatten")?), self)
    }

    /// Removes axes of length 1.
    pub fn squeeze(self, axes: impl Axes) -> Result<Self> {
        let shape = self.value().squeeze(axes)?.shape().clone();
        self.reshape(shape)
    }

    /// Inserts an axis of length 1, which becomes `axis` of the result.
    pub fn unsqueeze(self, axis: impl Axis) -> Result<Self> {
        let shape = self.value().unsqueeze(axis)?.shape().clone();
        self.reshape(shape)
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn permute(self, order: impl IntoIterator<Item: Axis>) -> Result<Self> {
        let order = order.into_iter().map(|axis| axis.resolve(self.rank())).take(self.rank() + 1);
        apply(Permute(order.collect::<Result<_>>().context("permute")?), self)
    }

    /// Swaps two axes.
    pub fn transpose(self, first: impl Axis, second: impl Axis) -> Result<Self> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.swap(first.resolve(self.rank()).context("transpose")?, second.resolve(self.rank()).context("transpose")?);
        apply(Permute(order), self)
    }

    /// Moves one axis to another place and keeps the order of the rest.
    pub fn move_axis(self, from: impl Axis, to: impl Axis) -> Result<Self> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        let moved = order.remove(from.resolve(self.rank()).context("move_axis")?);
        order.insert(to.resolve(self.rank()).context("move_axis")?, moved);
        apply(Permute(order), self)
    }

    /// Broadcasts to `shape`.
    pub fn expand(self, shape: impl Into<Shape>) -> Result<Self> {
        apply(Expand(shape.into()), self)
    }

    /// Lays `counts[axis]` copies side by side along each axis. Further leading counts add axes.
    pub fn repeat(self, counts: impl Into<Shape>) -> Result<Self> {
        apply(Repeat(counts.into()), self)
    }

    /// Reverses the order along the axes.
    pub fn flip(self, axes: impl Axes) -> Result<Self> {
        apply(Flip(axes.reduction(self.shape()).context("flip")?), self)
    }
}

fn as_view(tiling: Tiling) -> Tiling {
    tiling.keeping(Keeps::Nothing).recomputable()
}

/// A contiguous placeholder in the shape of `x`, which no reshape has to copy.
fn outline(x: &Tensor) -> Result<Tensor> {
    Tensor::placeholder(x.shape(), x.dtype(), x.device())
}

fn reshaping(input: &Shape, output: &Shape) -> Tiling {
    let reach = regrouping(input.clone(), output.clone());
    as_view(Tiling::by_op(output, move |region| vec![reach(region)], |region| Ok(Reshape(region.shape()))))
}

struct Reshape(Shape);

impl AnyOrderOp for Reshape {
    const NAME: &str = "reshape";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((x.reshape(self.0)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.reshape(cx.input_shape(0)?)
    }

    fn rearrangement((): &()) -> Option<Rearrangement> {
        Some(Rearrangement::Reshape)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(reshaping(inputs[0].shape(), outline(&inputs[0])?.reshape(&self.0)?.shape())))
    }
}

struct Flatten(usize, usize);

impl AnyOrderOp for Flatten {
    const NAME: &str = "flatten";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((x.flatten(self.0, self.1)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.reshape(cx.input_shape(0)?)
    }

    fn rearrangement((): &()) -> Option<Rearrangement> {
        Some(Rearrangement::Reshape)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        Ok(Some(reshaping(inputs[0].shape(), outline(&inputs[0])?.flatten(self.0, self.1)?.shape())))
    }
}

struct Permute(Vec<usize>);

impl AnyOrderOp for Permute {
    const NAME: &str = "permute";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Vec<usize>;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Vec<usize>)> {
        Ok((x.permute(self.0.iter().copied())?, self.0))
    }

    fn backward<'t>(order: Vec<usize>, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        let mut inverse: Vec<usize> = (0..order.len()).collect();
        inverse.sort_by_key(|&axis| order[axis]);
        apply(Permute(inverse), dy)
    }

    fn rearrangement(order: &Vec<usize>) -> Option<Rearrangement> {
        Some(Rearrangement::Permute(order.clone()))
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (shape, order, again) =
            (inputs[0].permute(self.0.iter().copied())?.shape().clone(), self.0.clone(), self.0.clone());
        let reach = move |region: &mut Region| {
            let mut source = region.clone();
            order.iter().zip(region.iter()).for_each(|(&axis, range)| source[axis] = range.clone());
            vec![source]
        };
        Ok(Some(as_view(Tiling::by_op(shape, reach, move |_| Ok(Self(again.clone()))))))
    }
}

struct Expand(Shape);

impl AnyOrderOp for Expand {
    const NAME: &str = "expand";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((x.expand(self.0)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.sum_to(cx.input_shape(0)?)
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (input, shape) = (inputs[0].shape().clone(), inputs[0].expand(&self.0)?.shape().clone());
        let reach = move |region: &mut Region| vec![region.before_broadcast(&input)];
        Ok(Some(as_view(Tiling::by_op(shape, reach, |region| Ok(Self(region.shape()))))))
    }
}

struct Repeat(Shape);

impl AnyOrderOp for Repeat {
    const NAME: &str = "repeat";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Shape;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Shape)> {
        Ok((x.repeat(&self.0)?, self.0))
    }

    /// Sums the copies, one axis at a time.
    fn backward<'t>(counts: Shape, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let shape = cx.input_shape(0)?;
        let lengths = iter::repeat_n(1, counts.len() - shape.len()).chain(shape.iter().copied());
        let mut repeated = counts.iter().zip(lengths).enumerate().filter(|&(_, (&count, _))| count != 1);
        let summed = repeated.try_fold(dy, |dy, (axis, (&count, length))| {
            let copies = dy.shape().replace_axis(axis, &[count, length]);
            dy.reshape(copies)?.sum_over(axis)
        });
        summed?.reshape(&shape)
    }
}

struct Flip(Reduction);

impl AnyOrderOp for Flip {
    const NAME: &str = "flip";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Reduction;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Reduction)> {
        Ok((x.flip(&self.0)?, self.0))
    }

    fn backward<'t>(axes: Reduction, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        apply(Flip(axes), dy)
    }

    fn rearrangement(axes: &Reduction) -> Option<Rearrangement> {
        Some(Rearrangement::Flip(axes.clone()))
    }
}
