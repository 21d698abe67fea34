//! Joining `Var`s, and padding one.

use tensor_core::{Axis, Context, Padding, Result, Tensor, located};

use crate::{AnyOrderOp, Backward, Forward, Many, One, Saved, Var, apply};

#[located]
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
        apply(Pad { sides: sides.to_vec(), padding }, self)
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

#[derive(Clone, Saved)]
struct Pad {
    sides: Vec<[usize; 2]>,
    #[saved(skip)]
    padding: Padding,
}

impl AnyOrderOp for Pad {
    const NAME: &str = "pad";
    type In = One;
    type Out = One;
    type Saved = Self;

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, Self)> {
        Ok((x.pad(&self.sides, self.padding)?, self))
    }

    /// Along each axis, an element gets the cotangents of all its copies. Padding the indices shows where those are.
    fn backward<'t>(Self { sides, padding }: Self, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let shape = cx.input_shape(0)?;
        let mut axes = (shape.len() - sides.len()..).zip(sides).filter(|&(_, sides)| sides != [0, 0]);
        axes.try_fold(dy, |dy, (axis, [before, after])| {
            if let Padding::Constant(_) = padding {
                return dy.narrow(axis, before..before + shape[axis]);
            }
            let sources = Tensor::from_fn([shape[axis]], |index| index as i64)?.pad(&[[before, after]], padding)?;
            let zeros = Tensor::zeros_on(dy.shape().replace_axis(axis, &[shape[axis]]), dy.dtype(), dy.device())?;
            dy.tape().input(zeros).index_add(axis, &sources, dy)
        })
    }
}
