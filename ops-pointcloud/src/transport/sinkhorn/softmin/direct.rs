//! Adding up terms one by one.
//!
//! Packets of queries stream over the targets' leaves. They take the largest terms first, and pass over nodes whose terms would
//! all be lost to rounding.

use tensor_core::cpu::simd::prelude::*;
use tensor_core::with_simd;

use super::polynomial::{exp2, exp2_factors};
use super::series::Block;
use super::terms::{MAXIMA, SLOPES, SUMS, Terms};
use crate::Distance;
use crate::search::Coordinate;
use crate::search::packet::{Packet, Vector, lead};
use crate::search::row::{LEAF, Row};
use crate::search::tree::{Node, Search, View};

/// Adds to the totals of a node of queries what the series of its `block` has left.
pub(super) fn add_up<T: Coordinate>(
    terms: &Terms<T>,
    queries: View<T>,
    node: Node,
    block: Option<Block<T>>,
    totals: &mut [Row<T>],
) {
    for (leaf, rows) in node.leaves().zip(totals.chunks_mut(terms.height)) {
        with_simd!(simd => match terms.targets.in_space().filter(|_| !terms.is_rooted) {
            Some(targets) => add_to_leaf(simd, Terms { targets, is_rooted: false, ..*terms }, queries.axes(leaf), block, rows),
            None => add_to_leaf(simd, *terms, queries.axes(leaf), block, rows),
        });
    }
}

#[inline(always)]
fn add_to_leaf<S: Simd, T: Coordinate>(
    simd: S,
    terms: Terms<T>,
    queries: &[Row<T>],
    block: Option<Block<T>>,
    rows: &mut [Row<T>],
) {
    let (totals, slopes) = rows.split_at_mut(SLOPES);
    for first_lane in (0..LEAF).step_by(Vector::<S, T>::LEN) {
        let packet = Packet { simd, queries, first_lane, targets: terms.targets, distance: Distance::Squared };
        let lanes = packet.lanes();
        let maxima = Vector::<S, T>::from_slice(simd, &totals[MAXIMA][lanes.clone()]);
        let sums = Vector::<S, T>::from_slice(simd, &totals[SUMS][lanes.clone()]);
        let mut search = Sum { terms, block, packet, maxima, sums, floors: terms.floors(simd, maxima, sums), slopes };
        terms.targets.search(&mut search);
        search.maxima.store_slice(&mut totals[MAXIMA][lanes.clone()]);
        search.sums.store_slice(&mut totals[SUMS][lanes]);
    }
}

struct Sum<'a, S: Simd, T: Coordinate> {
    terms: Terms<'a, T>,
    block: Option<Block<T>>,
    packet: Packet<'a, S, T>,
    maxima: Vector<S, T>,
    sums: Vector<S, T>,
    floors: Vector<S, T>,
    slopes: &'a mut [Row<T>],
}

impl<S: Simd, T: Coordinate> Sum<'_, S, T> {
    #[inline(always)]
    fn exponents(&self, squares: Vector<S, T>, offset: T) -> Vector<S, T> {
        (if self.terms.is_rooted { squares.sqrt() } else { squares }).mul_add(-self.terms.rate, offset)
    }

    /// [`Packet::sums_to_leaf`] in fewer operations, since no tie depends on their rounding.
    #[inline(always)]
    fn squares(&self, leaf: usize) -> Row<Vector<S, T>> {
        let mut squares = [self.packet.splat(T::zero()); LEAF];
        for (axis, row) in self.packet.targets.axes(leaf).iter().enumerate() {
            let queries = self.packet.along(axis);
            for (square, &target) in squares.iter_mut().zip(row) {
                *square = (queries - target).mul_add(queries - target, *square);
            }
        }
        squares
    }

    /// Adds each term times the slope of its cost.
    #[inline(always)]
    fn add_slopes(&mut self, leaf: usize, decay: Vector<S, T>, mut terms: Row<Vector<S, T>>) {
        let (packet, zero) = (&self.packet, self.packet.splat(T::zero()));
        if self.terms.is_rooted {
            for (term, square) in terms.iter_mut().zip(self.squares(leaf)) {
                *term = square.simd_gt(zero).select(*term / square.sqrt(), zero);
            }
        }
        for (axis, (slopes, row)) in self.slopes.iter_mut().zip(packet.targets.axes(leaf)).enumerate() {
            let (slopes, queries) = (&mut slopes[packet.lanes()], packet.along(axis));
            let mut total = zero;
            for (term, &target) in terms.iter().zip(row) {
                total = term.mul_add(queries - target, total);
            }
            Vector::<S, T>::from_slice(packet.simd, slopes).mul_add(decay, total).store_slice(slopes);
        }
    }
}

impl<S: Simd, T: Coordinate> Search for Sum<'_, S, T> {
    /// The greatest exponents.
    type Bound = Vector<S, T>;

    #[inline(always)]
    fn bound(&self, node: Node) -> Self::Bound {
        if self.block.is_some_and(|block| block.partner(node, &self.terms).is_some()) {
            return self.packet.splat(T::neg_infinity());
        }
        self.exponents(self.packet.sums_to_box(node), self.terms.peaks[node.id()])
    }

    #[inline(always)]
    fn matters(&self, exponents: Self::Bound) -> bool {
        exponents.simd_ge(self.floors).any_true()
    }

    #[inline(always)]
    fn is_more_promising(first: Self::Bound, second: Self::Bound) -> bool {
        lead(second, first) > 0
    }

    #[inline(always)]
    fn scan(&mut self, leaf: usize) {
        let (simd, mut terms, mut largest) = (self.packet.simd, self.squares(leaf), [self.maxima; 4]);
        for (lane, (term, &offset)) in terms.iter_mut().zip(&self.terms.offsets[leaf]).enumerate() {
            *term = self.exponents(*term, offset);
            largest[lane % 4] = if lane < 4 { *term } else { largest[lane % 4].max(*term) };
        }
        let largest = largest[0].max(largest[1]).max(largest[2].max(largest[3]));
        // The box's corner and the peak seldom belong to one point, so many leaves only now turn out not to matter.
        if !self.matters(largest) {
            return;
        }
        let (maxima, mut totals) = (self.maxima.max(largest), [self.packet.splat(T::zero()); 4]);
        let decay = exp2::<S, T>(simd, self.maxima - maxima);
        if self.slopes.is_empty() {
            for group in terms.as_chunks::<4>().0 {
                for (total, &term) in totals.iter_mut().zip(group) {
                    let (fraction, power) = exp2_factors::<S, T>(simd, term - maxima);
                    *total = fraction.mul_add(power, *total);
                }
            }
        } else {
            for term in &mut terms {
                *term = exp2::<S, T>(simd, *term - maxima);
                totals[0] += *term;
            }
            self.add_slopes(leaf, decay, terms);
        }
        (self.maxima, self.sums) =
            (maxima, self.sums.mul_add(decay, (totals[0] + totals[1]) + (totals[2] + totals[3])));
        self.floors = self.terms.floors(simd, self.maxima, self.sums);
    }
}
