//! Joining `Var`s, and padding one.

use tensor_core::{Axis, Context, Padding, Result, SliceItem, Tensor};

use crate::{AnyOrderOp, Backward, Forward, Many, One, Var, apply};

impl Var<'_> {
    /// Joins `Var`s along an axis that they have.
    pub fn cat(parts: impl IntoIterator<Item = Self>, axis: impl Axis) -> Result<Self> {
        let parts: Vec<Self> = parts.into_iter().collect();
        let axis = parts.first().map_or(Ok(0), |first| axis.resolve(first.rank())).context("cat")?;
        apply(Cat(axis), parts)
    }

    /// Joins `Var`s of one shape along a new axis, which becomes `axis` of the result.
    pub fn stack(parts: impl IntoIterator<Item = Self>, axis: impl Axis) -> Result<Self> {
        let parts: Result<Vec<Self>> = parts.into_iter().map(|part| part.unsqueeze(axis)).collect();
        parts.and_then(|parts| Self::cat(parts, axis)).context("stack")
    }

    /// Adds `[before, after]` elements to each of the last `sides.len()` axes, in the order of the axes.
    pub fn pad(self, sides: &[[usize; 2]], padding: Padding) -> Result<Self> {
        let (_, interior) = self.shape().padded(sides).context("pad")?;
        if let Padding::Constant(value) = padding {
            return apply(PadConstant { sides: sides.to_vec(), value, interior }, self);
        }
        let mut axes = (self.rank() - sides.len()..).zip(sides).filter(|(_, sides)| **sides != [0, 0]);
        axes.try_fold(self, |x, (axis, &sides)| {
            let sources = padding.sources(x.shape()[axis], sides).context("pad")?;
            x.index_select(axis, &sources)
        })
    }
}

struct Cat(usize);

impl AnyOrderOp for Cat {
    const NAME: &str = "cat";
    type In = Many;
    type Out = One;
    /// The axis, and each part's length along it.
    type Saved = (usize, Vec<usize>);

    fn forward(self, parts: Vec<Tensor>, _: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        Ok((Tensor::cat(&parts, self.0)?, (self.0, parts.iter().map(|part| part.shape()[self.0]).collect())))
    }

    fn backward<'t>((axis, lengths): Self::Saved, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Vec<Option<Var<'t>>>> {
        Ok(dy.split(axis, &lengths)?.into_iter().map(Some).collect())
    }
}

struct PadConstant {
    sides: Vec<[usize; 2]>,
    value: f64,
    interior: Vec<SliceItem>,
}

impl AnyOrderOp for PadConstant {
    const NAME: &str = "pad";
    type In = One;
    type Out = One;
    type Saved = Vec<SliceItem>;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Vec<SliceItem>)> {
        Ok((x.pad(&self.sides, Padding::Constant(self.value))?, self.interior))
    }

    fn backward<'t>(interior: Vec<SliceItem>, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.slice(interior)
    }
}
