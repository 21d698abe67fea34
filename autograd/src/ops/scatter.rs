//! Combining values that share an index.

use tensor_core::{Axis, Context, DType, Order, Result, Tensor, located};

use crate::{AnyOrderOp, Backward, Fixed, Forward, One, Operand, Saved, Var, apply};

/// How [`Var::scatter_reduce`] combines the values at one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// The largest. NaN wins, and ties share the gradient.
    Max,
    /// The smallest. NaN wins, and ties share the gradient.
    Min,
}

#[located]
impl<'t> Var<'t> {
    /// Combines the `values` that [`Var::scatter_add`] would add at each place, with the element there if `includes_self`. A
    /// place that gets no value keeps its element.
    pub fn scatter_reduce(
        self,
        axis: impl Axis,
        indices: &Tensor,
        values: impl Operand<'t>,
        combine: Combine,
        includes_self: bool,
    ) -> Result<Self> {
        let values = values.into_var(&self)?;
        let reduce = || {
            let (axis, dtype) = (axis.resolve(self.rank())?, self.dtype());
            let (order, identity) = match combine {
                Combine::Sum | Combine::Mean => (None, 0.0),
                Combine::Max => (Some(Order::Ascending), f64::NEG_INFINITY),
                Combine::Min => (Some(Order::Descending), f64::INFINITY),
            };
            let counts =
                (combine == Combine::Mean || !includes_self).then(|| count(self.value(), axis, indices)).transpose()?;
            let base = match &counts {
                Some(counts) if !includes_self => self.masked_fill(&counts.greater(0)?, identity)?,
                _ => self,
            };
            if let Some(order) = order {
                return apply(
                    ScatterExtreme { axis, indices: indices.clone(), is_largest: order == Order::Ascending },
                    [base, values],
                );
            }
            let Some(counts) = counts.filter(|_| combine == Combine::Mean) else {
                return base.scatter_add(axis, indices, values);
            };
            let counts = (counts + i32::from(includes_self))?.maximum(1)?.to_dtype(dtype.widened())?;
            (base.widened()?.scatter_add(axis, indices, values)? / counts)?.to_dtype(dtype)
        };
        reduce().context("scatter_reduce")
    }
}

/// How many indices name each place of `x`. It has length 1 along the axes over which they only repeat.
fn count(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let (mut shape, mut indices) = (x.shape().clone(), indices.clone());
    for other in (0..shape.len().min(indices.rank())).filter(|&other| other != axis) {
        if indices.strides()[other] == 0 && indices.shape()[other] == shape[other] && shape[other] > 1 {
            (shape[other], indices) = (1, indices.narrow(other, ..1)?);
        }
    }
    let zeros = Tensor::zeros_on(shape, DType::I64, x.device())?;
    let ones = zeros.scalar_like(1.0)?.expand(indices.shape())?;
    zeros.scatter_add(axis, &indices, &ones)
}

#[derive(Clone, Saved)]
struct ScatterExtreme {
    axis: usize,
    indices: Tensor,
    is_largest: bool,
}

impl AnyOrderOp for ScatterExtreme {
    const NAME: &str = "scatter_extreme";
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    /// The masks of the winners among the elements and among the values.
    type Saved = (Self, Option<[Tensor; 2]>);

    fn forward(self, [x, values]: [Tensor; 2], cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let &Self { axis, ref indices, is_largest } = &self;
        let y = x.clone().scatter_extreme(
            axis,
            indices,
            &values,
            if is_largest { Order::Ascending } else { Order::Descending },
        )?;
        let wins = |own: &Tensor, best: Tensor| own.to_dtype(best.dtype())?.equal(best)? | own.is_nan();
        let winners = cx
            .needs_any()
            .then(|| Ok::<_, crate::Error>([wins(&x, y.clone())?, wins(&values, y.gather(axis, indices)?)?]));
        let winners = winners.transpose()?;
        Ok((y, (self, winners)))
    }

    fn backward<'t>((op, winners): Self::Saved, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let (Self { axis, indices, .. }, [own, others], dtype) = (op, cx.saved(winners)?, dy.dtype().widened());
        let share = (dy / own.to_dtype(dtype)?.scatter_add(axis, &indices, &others.to_dtype(dtype)?)?)?;
        let by_values =
            cx.needs(1).then(|| share.clone().gather(axis, &indices)?.keep_where(&others, 0.0)).transpose()?;
        Ok([cx.needs(0).then(|| share.keep_where(&own, 0.0)).transpose()?, by_values])
    }
}
