//! Adding up all terms between two blocks of points in a time that grows with the sum of their sizes.
//!
//! Let u and v be a query's and a target's offsets from the middles of their blocks. Their Gaussian is a factor of the query's,
//! times a factor of the target's, times exp(u·v/ε). If the blocks are small beside the blur, a polynomial gives that last factor
//! to rounding. Its monomials split into powers of u and of v, so the targets add up their moments once, and each query
//! evaluates a polynomial. The error is relative to each term, however unequal the terms are.

use std::array;
use std::f64::consts::LN_2;

use tensor_core::cpu::simd::prelude::*;
use tensor_core::with_simd;

use super::polynomial::{exp2, exponential};
use super::terms::{MAXIMA, SLOPES, SUMS, Terms};
use crate::search::Coordinate;
use crate::search::packet::Vector;
use crate::search::row::{LEAF, Row, greater, lesser};
use crate::search::tree::{Node, View};

/// No series pays for a block with fewer leaves.
pub(super) const FEWEST_LEAVES: usize = 4;
const AXES: usize = 3;
/// The greatest u·v/ε. Larger blocks would need a higher degree, for about the same time in all, and lose digits.
const REACH: f64 = 1.25;
/// The vectors of points that go through the monomials together.
const GROUP: usize = 4;
const MOST_DEGREE: usize = degree::<f64>();
const MOST_MONOMIALS: usize = monomials(MOST_DEGREE);

const fn degree<T>() -> usize {
    if size_of::<T>() == 4 { 8 } else { 15 }
}

const fn monomials(degree: usize) -> usize {
    (degree + 1) * (degree + 2) * (degree + 3) / 6
}

/// A node of a tree, with its box. Axes that the points lack have no width.
#[derive(Clone, Copy)]
pub(super) struct Block<T> {
    node: Node,
    middle: [T; AXES],
    half_widths: [T; AXES],
}

impl<T: Coordinate> Block<T> {
    /// It is `None` if no series can serve.
    #[inline(always)]
    pub(super) fn new(view: View<T>, node: Node, terms: &Terms<T>) -> Option<Self> {
        if terms.is_rooted || view.dimension > AXES || node.leaves().len() < FEWEST_LEAVES {
            return None;
        }
        let ((low, high, _), mut block) =
            (view.bounds(node), Self { node, middle: [T::zero(); AXES], half_widths: [T::zero(); AXES] });
        for axis in 0..view.dimension {
            let middle = low[axis] + (high[axis] - low[axis]) * T::from_f64(0.5);
            (block.middle[axis], block.half_widths[axis]) = (middle, greater(high[axis] - middle, middle - low[axis]));
        }
        Some(block)
    }

    /// The greatest u·v/ε along each axis.
    #[inline(always)]
    fn reaches(&self, other: &Self, terms: &Terms<T>) -> [T; AXES] {
        array::from_fn(|axis| self.half_widths[axis] * other.half_widths[axis] * terms.rate * T::from_f64(2.0 * LN_2))
    }

    /// Whether the polynomial is accurate between the two.
    #[inline(always)]
    pub(super) fn meets(&self, other: &Self, terms: &Terms<T>) -> bool {
        let [x, y, z] = self.reaches(other, terms);
        x + y + z <= T::from_f64(REACH)
    }

    /// Whether a series with so many leaves of targets takes fewer operations than their terms.
    #[inline(always)]
    fn pays(&self, leaves: usize) -> bool {
        let (own, per_pair) = (self.node.leaves().len(), degree::<T>() + 10);
        own * leaves * LEAF * per_pair > (own + leaves + 8) * monomials(degree::<T>()) * 3 / 2
    }

    /// The block of these targets, if a series is to add them up for this block of queries.
    #[inline(always)]
    pub(super) fn partner(&self, node: Node, terms: &Terms<T>) -> Option<Self> {
        Self::new(terms.targets, node, terms).filter(|other| self.pays(node.leaves().len()) && self.meets(other, terms))
    }

    /// The greatest exponent of any of a node's targets for any of these queries.
    #[inline(always)]
    fn bound(&self, node: Node, terms: &Terms<T>) -> T {
        let (low, high, _) = terms.targets.bounds(node);
        let gap = |axis: usize| {
            greater(low[axis] - self.middle[axis], self.middle[axis] - high[axis]) - self.half_widths[axis]
        };
        let square = (0..low.len()).fold(T::zero(), |sum, axis| sum + greater(gap(axis), T::zero()).powi(2));
        terms.peaks[node.id()] - terms.rate * square
    }

    /// Its vectors of points, each as a leaf and a first lane.
    #[inline(always)]
    fn vector<S: Simd>(&self, index: usize) -> Option<(usize, usize)> {
        let slot = self.node.leaves().start * LEAF + index * Vector::<S, T>::LEN;
        (slot / LEAF < self.node.leaves().end).then_some((slot / LEAF, slot % LEAF))
    }

    #[inline(always)]
    fn vector_count<S: Simd>(&self) -> usize {
        self.node.leaves().len() * LEAF / Vector::<S, T>::LEN
    }

    /// The offsets of a vector of its points from its middle.
    #[inline(always)]
    fn offsets<S: Simd>(&self, simd: S, view: View<T>, (leaf, lane): (usize, usize)) -> [Vector<S, T>; AXES] {
        let mut offsets = [Vector::<S, T>::splat(simd, T::zero()); AXES];
        for (axis, offset) in offsets.iter_mut().enumerate() {
            if let Some(row) = view.axes(leaf).get(axis) {
                *offset = load(simd, row, lane) - self.middle[axis];
            }
        }
        offsets
    }

    /// What scales offsets to at most 1, so that their powers neither overflow nor all underflow.
    #[inline(always)]
    fn scales(&self) -> [T; AXES] {
        self.half_widths.map(|width| if width.is_normal() { width.recip() } else { T::zero() })
    }
}

#[inline(always)]
fn load<S: Simd, T: Coordinate>(simd: S, row: &Row<T>, lane: usize) -> Vector<S, T> {
    Vector::<S, T>::from_slice(simd, &row[lane..][..Vector::<S, T>::LEN])
}

/// Which targets that matter are left.
pub(super) enum Left<T> {
    None,
    /// Those that are not partners of this block.
    Strangers(Block<T>),
    All,
}

/// Adds to a block's totals the terms of all its partners that matter.
pub(super) fn add_up<T: Coordinate>(
    terms: &Terms<T>,
    queries: View<T>,
    block: Block<T>,
    totals: &mut [Row<T>],
) -> Left<T> {
    let (mut waiting, mut floor, mut greatest_left) = (vec![terms.targets.root()], None, T::neg_infinity());
    with_simd!(simd => {
        let mut scratch = None;
        while let Some(node) = waiting.pop() {
            let bound = block.bound(node, terms);
            if bound < floor.unwrap_or(T::min_value()) {
                continue;
            }
            if let Some(partner) = block.partner(node, terms) {
                let pair = Pair { terms, queries, blocks: [block, partner] };
                floor = Some(pair.add_up(simd, totals, scratch.get_or_insert_with(#[inline(always)] || Scratch::new(simd))));
            } else if let Some([left, right]) = node.children().filter(|[_, right]| block.pays(right.leaves().len())) {
                waiting.extend(if block.bound(left, terms) > block.bound(right, terms) { [right, left] } else { [left, right] });
            } else {
                greatest_left = greater(greatest_left, bound);
            }
        }
    });
    floor.map_or(Left::All, |floor| if greatest_left < floor { Left::None } else { Left::Strangers(block) })
}

struct Scratch<S: Simd, T: Coordinate> {
    /// Of a group of targets, by axis and exponent. Along x they carry the targets' weights.
    powers: [[[Vector<S, T>; GROUP]; MOST_DEGREE + 1]; AXES],
    /// They are zero between two uses.
    moments: [Vector<S, T>; MOST_MONOMIALS],
    coefficients: [T; MOST_MONOMIALS],
}

impl<S: Simd, T: Coordinate> Scratch<S, T> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zero = Vector::<S, T>::splat(simd, T::zero());
        Self { powers: [[[zero; _]; _]; _], moments: [zero; _], coefficients: [T::zero(); _] }
    }
}

/// A block of queries and its partner.
struct Pair<'a, T> {
    terms: &'a Terms<'a, T>,
    queries: View<'a, T>,
    blocks: [Block<T>; 2],
}

impl<T: Coordinate> Pair<'_, T> {
    /// Gives the least exponent that then matters to any query.
    #[inline(always)]
    fn add_up<S: Simd>(&self, simd: S, totals: &mut [Row<T>], scratch: &mut Scratch<S, T>) -> T {
        let (partner, mut top) = (&self.blocks[1], Vector::<S, T>::splat(simd, T::min_value()));
        for place in (0..).map_while(|index| partner.vector::<S>(index)) {
            top = top.max(self.exponents(simd, place, partner.offsets(simd, self.terms.targets, place)));
        }
        let (top, mut floor) = (top.reduce_max(), T::infinity());
        for row in SUMS..self.terms.height {
            self.find_coefficients(simd, top, row, scratch);
            floor = lesser(floor, self.evaluate(simd, top, row, &scratch.coefficients, totals));
        }
        floor
    }

    /// The exponents of some targets' terms at the middle of the queries.
    #[inline(always)]
    fn exponents<S: Simd>(&self, simd: S, (leaf, lane): (usize, usize), offsets: [Vector<S, T>; AXES]) -> Vector<S, T> {
        let mut squares = Vector::<S, T>::splat(simd, T::zero());
        for (axis, offset) in offsets.into_iter().enumerate() {
            let gap = offset - self.shift(axis);
            squares = gap.mul_add(gap, squares);
        }
        squares.mul_add(-self.terms.rate, load(simd, &self.terms.offsets[leaf], lane))
    }

    /// From the middle of the targets to that of the queries.
    #[inline(always)]
    fn shift(&self, axis: usize) -> T {
        self.blocks[0].middle[axis] - self.blocks[1].middle[axis]
    }

    /// The polynomial in u for one row of the totals, in units of 2^`top`. Monomials xᵃyᵇzᶜ come by falling a, b and c.
    #[inline(always)]
    fn find_coefficients<S: Simd>(&self, simd: S, top: T, row: usize, scratch: &mut Scratch<S, T>) {
        let (partner, zero) = (&self.blocks[1], Vector::<S, T>::splat(simd, T::zero()));
        let (Scratch { powers, moments, coefficients }, scales) = (scratch, partner.scales());
        for first in (0..partner.vector_count::<S>()).step_by(GROUP) {
            for member in 0..GROUP {
                let (mut weights, mut offsets) = (zero, [zero; AXES]);
                if let Some(place) = partner.vector::<S>(first + member) {
                    offsets = partner.offsets(simd, self.terms.targets, place);
                    let exponents = self.exponents(simd, place, offsets) - top;
                    weights = exponents.simd_ge(-self.terms.depth).select(exp2::<S, T>(simd, exponents), zero);
                }
                if let Some(axis) = row.checked_sub(SLOPES) {
                    weights *= zero + self.shift(axis) - offsets[axis];
                }
                for axis in 0..AXES {
                    let (mut power, factor) =
                        (if axis == 0 { weights } else { zero + T::one() }, offsets[axis] * scales[axis]);
                    for powers in &mut powers[axis][..=degree::<T>()] {
                        (powers[member], power) = (power, power * factor);
                    }
                }
            }
            let mut rest = &mut moments[..];
            for a in (0..degree::<T>() + 1).rev() {
                for b in (0..degree::<T>() + 1 - a).rev() {
                    let mut factors = powers[0][a];
                    for member in 0..GROUP {
                        factors[member] *= powers[1][b][member];
                    }
                    let run = rest.split_off_mut(..degree::<T>() + 1 - a - b).expect("each monomial has a moment");
                    for (moment, powers) in run.iter_mut().rev().zip(&powers[2]) {
                        let mut sum = *moment;
                        for member in 0..GROUP {
                            sum = factors[member].mul_add(powers[member], sum);
                        }
                        *moment = sum;
                    }
                }
            }
        }

        // (p + q + r)ⁿ is the sum of n!·(pᵃ/a!)·(qᵇ/b!)·(rᶜ/c!).
        let (mut by_degree, mut by_axis) = ([T::one(); MOST_DEGREE + 1], [[T::one(); MOST_DEGREE + 1]; AXES]);
        let (reaches, mut factorial) = (self.blocks[0].reaches(partner, self.terms), 1.0);
        for n in 1..degree::<T>() + 1 {
            factorial *= n as f64;
            by_degree[n] = T::from_f64(factorial * const { exponential(degree::<T>(), REACH) }[n]);
            for (by_axis, reach) in by_axis.iter_mut().zip(reaches) {
                let next = by_axis[n - 1] * reach * T::from_f64((n as f64).recip());
                by_axis[n] = if next > T::epsilon() * T::epsilon().sqrt() { next } else { T::zero() };
            }
        }
        let mut places = coefficients.iter_mut().zip(moments);
        for a in (0..degree::<T>() + 1).rev() {
            for b in (0..degree::<T>() + 1 - a).rev() {
                for (c, (coefficient, moment)) in (0..degree::<T>() + 1 - a - b).rev().zip(&mut places) {
                    *coefficient = std::mem::replace(moment, zero).reduce_sum()
                        * (by_axis[0][a] * by_axis[1][b] * by_axis[2][c] * by_degree[a + b + c]);
                }
            }
        }
    }

    /// Adds the polynomial to one row of the totals. The sums come first, and set the maxima. It gives the floor that follows
    /// from those.
    #[inline(always)]
    fn evaluate<S: Simd>(&self, simd: S, top: T, row: usize, coefficients: &[T], totals: &mut [Row<T>]) -> T {
        let (block, zero) = (&self.blocks[0], Vector::<S, T>::splat(simd, T::zero()));
        let (scales, mut floors) = (block.scales(), zero + T::infinity());
        for first in (0..block.vector_count::<S>()).step_by(GROUP) {
            let (mut offsets, mut scaled) = ([[zero; AXES]; GROUP], [[zero; GROUP]; AXES]);
            for member in 0..GROUP {
                if let Some(place) = block.vector::<S>(first + member) {
                    offsets[member] = block.offsets(simd, self.queries, place);
                }
                for axis in 0..AXES {
                    scaled[axis][member] = offsets[member][axis] * scales[axis];
                }
            }
            let values = horner::<S, T>(simd, coefficients, scaled);
            for member in 0..GROUP {
                let Some((leaf, lane)) = block.vector::<S>(first + member) else { break };
                let rows = &mut totals[(leaf - block.node.leaves().start) * self.terms.height..][..self.terms.height];
                let (mut exponents, old) = (zero + top, load(simd, &rows[MAXIMA], lane));
                for (axis, offset) in offsets[member].into_iter().enumerate() {
                    exponents =
                        (offset * -self.terms.rate).mul_add(offset + (self.shift(axis) + self.shift(axis)), exponents);
                }
                let (maxima, lanes) = (old.max(exponents), lane..lane + Vector::<S, T>::LEN);
                let added = values[member] * exp2::<S, T>(simd, exponents - maxima);
                if row > SUMS {
                    (load(simd, &rows[row], lane) + added).store_slice(&mut rows[row][lanes]);
                    continue;
                }
                // A query lies its own offset further from each target than the middle does.
                let decay = exp2::<S, T>(simd, old - maxima);
                for (slopes, offset) in rows[SLOPES..].iter_mut().zip(offsets[member]) {
                    load(simd, slopes, lane).mul_add(decay, added * offset).store_slice(&mut slopes[lanes.clone()]);
                }
                let sums = load(simd, &rows[SUMS], lane).mul_add(decay, added);
                sums.store_slice(&mut rows[SUMS][lanes.clone()]);
                maxima.store_slice(&mut rows[MAXIMA][lanes]);
                floors = floors.min(self.terms.floors(simd, maxima, sums));
            }
        }
        floors.reduce_min()
    }
}

/// Horner's rule in z within Horner's rule in y within that in x.
#[inline(always)]
fn horner<S: Simd, T: Coordinate>(
    simd: S,
    mut coefficients: &[T],
    [x, y, z]: [[Vector<S, T>; GROUP]; AXES],
) -> [Vector<S, T>; GROUP] {
    let zeros = [Vector::<S, T>::splat(simd, T::zero()); GROUP];
    let mut in_x = zeros;
    for left in 0..degree::<T>() + 1 {
        let mut in_y = zeros;
        for count in 1..left + 2 {
            let run = coefficients.split_off(..count).expect("each monomial has a coefficient");
            let mut in_z = [Vector::<S, T>::splat(simd, run[0]); GROUP];
            for &coefficient in &run[1..] {
                for member in 0..GROUP {
                    in_z[member] = in_z[member].mul_add(z[member], coefficient);
                }
            }
            for member in 0..GROUP {
                in_y[member] = in_y[member].mul_add(y[member], in_z[member]);
            }
        }
        for member in 0..GROUP {
            in_x[member] = in_x[member].mul_add(x[member], in_y[member]);
        }
    }
    in_x
}
