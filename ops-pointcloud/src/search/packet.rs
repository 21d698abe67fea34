//! Neighbouring queries that walk a tree together, one in each lane of a vector.

use std::ops::Range;

use tensor_core::cpu::simd::fearless_simd::SimdFloatElement;
use tensor_core::cpu::simd::prelude::*;

use super::Coordinate;
use super::row::{LEAF, Row};
use super::tree::{Node, View};
use crate::Distance;

pub(crate) type Vector<S, T> = <T as SimdFloatElement>::Native<S>;

/// Some lanes of a leaf of the queries' tree, and the tree that they search.
pub(crate) struct Packet<'a, S, T> {
    pub(crate) simd: S,
    pub(crate) queries: &'a [Row<T>],
    pub(crate) first_lane: usize,
    pub(crate) targets: View<'a, T>,
    pub(crate) distance: Distance,
}

impl<S: Simd, T: Coordinate> Packet<'_, S, T> {
    #[inline(always)]
    pub(crate) fn lanes(&self) -> Range<usize> {
        self.first_lane..self.first_lane + Vector::<S, T>::LEN
    }

    #[inline(always)]
    pub(crate) fn splat(&self, value: T) -> Vector<S, T> {
        Vector::<S, T>::splat(self.simd, value)
    }

    /// The queries' coordinates along an axis.
    #[inline(always)]
    pub(crate) fn along(&self, axis: usize) -> Vector<S, T> {
        Vector::<S, T>::from_slice(self.simd, &self.queries[axis][self.lanes()])
    }

    /// [`View::sum_to_box`] for each query.
    #[inline(always)]
    pub(crate) fn sums_to_box(&self, node: Node) -> Vector<S, T> {
        let (low, high, _) = self.targets.bounds(node);
        let mut sums = self.splat(T::zero());
        for axis in 0..self.targets.dimension {
            let values = self.along(axis);
            let term = self.term(values - values.max(self.splat(low[axis])).min(self.splat(high[axis])));
            sums = if axis == 0 { term } else { sums + term };
        }
        sums
    }

    /// For each point of a leaf, the sums from the queries to it.
    #[inline(always)]
    pub(crate) fn sums_to_leaf(&self, leaf: usize) -> Row<Vector<S, T>> {
        let (rows, first) = (self.targets.axes(leaf), self.along(0));
        let mut sums = [first; LEAF];
        for (sum, &target) in sums.iter_mut().zip(&rows[0]) {
            *sum = self.term(first - target);
        }
        for (axis, row) in rows.iter().enumerate().skip(1) {
            let values = self.along(axis);
            for (sum, &target) in sums.iter_mut().zip(row) {
                *sum += self.term(values - target);
            }
        }
        sums
    }

    #[inline(always)]
    fn term(&self, difference: Vector<S, T>) -> Vector<S, T> {
        if self.distance == Distance::Manhattan { difference.abs() } else { difference * difference }
    }
}

/// How many more lanes are lower in `first` than are lower in `second`.
#[inline(always)]
pub(crate) fn lead<S: Simd, V: SimdBase<S>>(first: V, second: V) -> i32 {
    let (wins, losses) = (first.simd_lt(second).to_bitmask(), second.simd_lt(first).to_bitmask());
    wins.count_ones().cast_signed() - losses.count_ones().cast_signed()
}
