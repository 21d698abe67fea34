//! A box within a tensor.

use std::ops::{Deref, DerefMut, Range};

use smallvec::SmallVec;
use tensor_core::{Result, Shape, SliceItem, Tensor, located};

/// A box within a tensor: one range for each axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region(SmallVec<[Range<usize>; 5]>);

#[located]
impl Region {
    /// All of a tensor of this shape.
    pub fn whole(shape: &[usize]) -> Self {
        shape.iter().map(|&length| 0..length).collect()
    }

    /// The lengths of the ranges.
    pub fn shape(&self) -> Shape {
        self.iter().map(Range::len).collect()
    }

    /// The same with another range along one axis.
    #[must_use]
    pub fn with(&self, axis: usize, range: Range<usize>) -> Self {
        self.iter().enumerate().map(|(index, own)| if index == axis { &range } else { own }.clone()).collect()
    }

    /// The part of a tensor of this shape that broadcasts to this region.
    pub fn before_broadcast(&self, shape: &[usize]) -> Self {
        let ranges = &self[self.len().saturating_sub(shape.len())..];
        ranges.iter().zip(shape).map(|(range, &length)| if length == 1 { 0..1 } else { range.clone() }).collect()
    }

    /// This region for [`Tensor::slice`] and its kin.
    pub fn items(&self) -> Vec<SliceItem> {
        self.iter().map(|range| range.clone().into()).collect()
    }

    /// A view of the part of `tensor` that broadcasts to this region.
    pub fn of(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.slice(self.before_broadcast(tensor.shape()).items())
    }

    pub(super) fn element_count(&self) -> usize {
        self.iter().map(Range::len).product()
    }

    /// Grows to the smallest box that also holds `other`.
    pub(super) fn include(&mut self, other: &Self) {
        for (own, other) in self.iter_mut().zip(other.iter()) {
            *own = own.start.min(other.start)..own.end.max(other.end);
        }
    }

    pub(super) fn holds(&self, other: &Self) -> bool {
        let holds = |(own, other): (&Range<usize>, &Range<usize>)| own.start <= other.start && other.end <= own.end;
        self.len() == other.len() && self.iter().zip(other.iter()).all(holds)
    }

    /// The same box, counted from the first corner of `outer`.
    pub(super) fn relative_to(&self, outer: &Self) -> Self {
        self.iter().zip(outer.iter()).map(|(own, outer)| own.start - outer.start..own.end - outer.start).collect()
    }
}

impl Deref for Region {
    type Target = [Range<usize>];

    fn deref(&self) -> &[Range<usize>] {
        &self.0
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [Range<usize>] {
        &mut self.0
    }
}

impl FromIterator<Range<usize>> for Region {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        Self(ranges.into_iter().collect())
    }
}
