//! What one update adds up, and where it keeps the totals.

use tensor_core::cpu::simd::prelude::*;

use super::polynomial::floor_log2;
use crate::search::Coordinate;
use crate::search::packet::Vector;
use crate::search::row::Row;
use crate::search::tree::View;

/// The rows of totals that each leaf of queries has. The sums, and the gradient's axes from `SLOPES` on, are in units of 2^maxima.
pub(super) const MAXIMA: usize = 0;
pub(super) const SUMS: usize = 1;
pub(super) const SLOPES: usize = 2;

/// The term of a target is 2^(offset − rate·distance).
#[derive(Clone, Copy)]
pub(super) struct Terms<'a, T> {
    pub targets: View<'a, T>,
    pub offsets: &'a [Row<T>],
    /// The greatest offset of each node.
    pub peaks: &'a [T],
    pub rate: T,
    /// All terms whose exponents lie this far below that of the sum do not reach its last place together.
    pub depth: T,
    pub is_rooted: bool,
    /// The rows of totals for each leaf.
    pub height: usize,
}

impl<T: Coordinate> Terms<'_, T> {
    /// The least exponents that matter beside these totals.
    #[inline(always)]
    pub(super) fn floors<S: Simd>(&self, simd: S, maxima: Vector<S, T>, sums: Vector<S, T>) -> Vector<S, T> {
        maxima + (floor_log2::<S, T>(simd, sums) - self.depth)
    }
}
