//! How callers name axes.

use std::ops::{Range, RangeFrom, RangeFull};

use super::Shape;
use crate::{Result, ensure};

/// It is not exported, which seals [`Axis`], whose results index shapes unchecked.
pub trait Sealed {}

/// One axis: an `i32`, `isize` or `usize`. A negative number counts from the end, so −1 is the last.
pub trait Axis: Copy + Sealed {
    /// The axis as an index below `rank`.
    fn resolve(self, rank: usize) -> Result<usize>;
}

/// The axes of a reduction: one [`Axis`], an array, slice or range of them, `..` for all, or any of these in
/// [`Keep`]. An empty list reduces nothing.
pub trait Axes {
    /// Resolves the axes for a tensor of this shape.
    fn reduction(self, shape: &Shape) -> Result<Reduction>;
}

/// Keeps the reduced axes with length 1, so that the result broadcasts against the input.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

/// [`Axes`] that have been checked against a shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reduction {
    input: Shape,
    /// Bit `i` is set if axis `i` is reduced.
    reduced: u64,
    keep: bool,
}

impl Reduction {
    fn new(shape: &Shape, axes: impl IntoIterator<Item: Axis>) -> Result<Self> {
        shape.element_count()?;
        let mut reduced = 0;
        for axis in axes {
            let axis = axis.resolve(shape.len())?;
            ensure!(reduced >> axis & 1 == 0, Shape, "axis {axis} of the shape {shape} is named twice");
            reduced |= 1 << axis;
        }
        Ok(Self { input: shape.clone(), reduced, keep: false })
    }

    /// Whether `axis` is reduced.
    pub fn contains(&self, axis: usize) -> bool {
        axis < self.input.len() && self.reduced >> axis & 1 == 1
    }

    /// The reduced axes, ascending.
    pub fn axes(&self) -> impl Iterator<Item = usize> {
        (0..self.input.len()).filter(|&axis| self.contains(axis))
    }

    /// The axes that are not reduced, ascending.
    pub fn other_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.input.len()).filter(|&axis| !self.contains(axis))
    }

    /// How many inputs go into each output.
    pub fn count(&self) -> usize {
        self.axes().map(|axis| self.input[axis]).product()
    }

    /// The shape before the reduction.
    pub fn input_shape(&self) -> &Shape {
        &self.input
    }

    /// The shape of the result with the reduced axes at length 1.
    pub fn kept_shape(&self) -> Shape {
        (0..self.input.len()).map(|axis| if self.contains(axis) { 1 } else { self.input[axis] }).collect()
    }

    /// The shape of the result, as the caller asked for it.
    pub fn output_shape(&self) -> Shape {
        if self.keep { self.kept_shape() } else { self.other_axes().map(|axis| self.input[axis]).collect() }
    }
}

macro_rules! axis_types {
    ($($type:ty),+) => {$(
        impl Sealed for $type {}

        impl Axis for $type {
            fn resolve(self, rank: usize) -> Result<usize> {
                let (axis, rank) = (self as i128, rank as i128);
                ensure!((-rank..rank).contains(&axis), Shape, "axis {axis} is out of range for {rank} axes");
                Ok(axis.rem_euclid(rank) as usize)
            }
        }

        impl Axes for $type {
            fn reduction(self, shape: &Shape) -> Result<Reduction> {
                Reduction::new(shape, [self])
            }
        }
    )+};
}

axis_types!(i32, isize, usize);

impl<A: Axis, const N: usize> Axes for [A; N] {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Reduction::new(shape, self)
    }
}

impl<A: Axis> Axes for &[A] {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Reduction::new(shape, self.iter().copied())
    }
}

impl<A: Axis> Axes for Vec<A> {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Reduction::new(shape, self)
    }
}

impl Axes for Range<usize> {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Reduction::new(shape, self)
    }
}

impl Axes for RangeFrom<usize> {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        ensure!(self.start <= shape.len(), Shape, "axes {self:?} are out of range for the shape {shape}");
        Reduction::new(shape, self.start..shape.len())
    }
}

impl Axes for RangeFull {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Reduction::new(shape, 0..shape.len())
    }
}

impl Axes for &Reduction {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Ok(Reduction { keep: self.keep, ..Reduction::new(shape, self.axes())? })
    }
}

impl<A: Axes> Axes for Keep<A> {
    fn reduction(self, shape: &Shape) -> Result<Reduction> {
        Ok(Reduction { keep: true, ..self.0.reduction(shape)? })
    }
}
