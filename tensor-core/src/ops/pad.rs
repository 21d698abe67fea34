//! Padding.

use crate::{Context, Result, Shape, SliceItem, Tensor, bail, ensure, located};

/// What fills the border that [`Tensor::pad`] adds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// One value.
    Constant(f64),
    /// The mirror image without the edge: `c b | a b c | b a`. Each side must be shorter than its axis.
    Reflect,
    /// The edge: `a a | a b c | c c`.
    Replicate,
    /// The other end: `b c | a b c | a b`.
    Circular,
}

impl Padding {
    /// For each element of a padded axis, the index that it copies. A constant border has none, which is an error.
    fn sources(self, length: usize, [before, after]: [usize; 2]) -> Result<Tensor> {
        let (padded, last) = (before.saturating_add(length).saturating_add(after), length as i64 - 1);
        let offset = |index: usize| index as i64 - before as i64;
        match self {
            Self::Constant(_) => bail!(Argument, "a constant border copies no element"),
            Self::Reflect => {
                ensure!(before.max(after) < length, Shape, "cannot reflect {before} and {after} elements of {length}");
                Tensor::from_fn([padded], |index| last - (last - offset(index).abs()).abs())
            }
            Self::Replicate => {
                ensure!(length > 0, Shape, "cannot replicate the edge of an empty axis");
                Tensor::from_fn([padded], |index| offset(index).clamp(0, last))
            }
            Self::Circular => {
                ensure!(length > 0, Shape, "cannot wrap around an empty axis");
                Tensor::from_fn([padded], |index| offset(index).rem_euclid(last + 1))
            }
        }
    }
}

#[located]
impl Tensor {
    /// Adds `[before, after]` elements to each of the last `sides.len()` axes, in the order of the axes. (PyTorch
    /// lists the last axis first.)
    pub fn pad(&self, sides: &[[usize; 2]], padding: Padding) -> Result<Tensor> {
        let pad = || {
            let (shape, interior) = self.shape().padded(sides)?;
            if let Padding::Constant(value) = padding {
                let mut padded = Tensor::full_on(shape, value, self.dtype(), self.device())?;
                padded.slice_assign(interior, self)?;
                return Ok(padded);
            }
            let mut axes = (self.rank() - sides.len()..).zip(sides).filter(|(_, sides)| **sides != [0, 0]);
            axes.try_fold(self.clone(), |x, (axis, &sides)| {
                x.index_select(axis, &padding.sources(x.shape()[axis], sides)?)
            })
        };
        pad().context("pad")
    }
}

impl Shape {
    /// The shape that [`Tensor::pad`] gives, and the slice of it that holds the input.
    fn padded(&self, sides: &[[usize; 2]]) -> Result<(Shape, Vec<SliceItem>)> {
        ensure!(sides.len() <= self.len(), Shape, "{} axes were padded, but the shape is {self}", sides.len());
        let all_sides =
            || std::iter::repeat_n([0, 0], self.len() - sides.len()).chain(sides.iter().copied()).zip(self.iter());
        let shape: Shape =
            all_sides().map(|([before, after], &length)| length.saturating_add(before).saturating_add(after)).collect();
        shape.element_count()?;
        Ok((shape, all_sides().map(|([before, _], &length)| (before..before + length).into()).collect()))
    }
}
