//! Sinkhorn's update, fᵢ = −ε·ln Σⱼ bⱼ·exp((gⱼ − Cᵢⱼ)/ε), without the matrix C.
//!
//! Packets of queries stream over the targets' leaves with a running maximum and sum. They take the largest terms
//! first, and pass over nodes whose terms would all be lost to rounding. Exponents are to the base 2.

use std::f64::consts::{LN_2, LOG2_E};

use tensor_core::cpu::parallel;
use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use crate::Distance;
use crate::batch::Points;
use crate::search::Coordinate;
use crate::search::packet::{Packet, Vector, lead};
use crate::search::row::{LEAF, Row, fold, greater};
use crate::search::tree::{Node, Search, Tree, View};

/// The pairs of points that are worth a job.
const JOB: usize = 1 << 18;

/// A weighted cloud. Its weights, and every potential on it, are in the order of its tree's slots.
pub(super) struct Measure<T: Coordinate> {
    tree: Tree<T>,
    /// 0 past the last point.
    pub(super) weights: Buffer<f64>,
    log_weights: Buffer<f64>,
}

impl<T: Coordinate> Measure<T> {
    pub(super) fn new(points: Points<T>, given: &[f64]) -> Result<Self> {
        let tree = Tree::new(points, true)?;
        let slots = tree.view().leaf_count() * LEAF;
        let (mut weights, mut log_weights) = (Buffer::zeroed(slots)?, Buffer::filled(slots, f64::NEG_INFINITY)?);
        for slot in 0..points.len() {
            weights[slot] = given[tree.view().index(slot)];
            log_weights[slot] = weights[slot].log2();
        }
        Ok(Self { tree, weights, log_weights })
    }
}

/// The cost C, which is half of [`Distance::Squared`] or all of [`Distance::Euclidean`], and the temperature ε.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub(super) distance: Distance,
    pub(super) epsilon: f64,
}

impl Kernel {
    /// What a distance is multiplied by in an exponent.
    pub(super) fn rate(self) -> f64 {
        (if self.distance == Distance::Squared { 0.5 } else { 1.0 }) * LOG2_E / self.epsilon
    }

    /// The potential on `queries` that answers `potential` on `targets`.
    ///
    /// With `slopes`, it also adds the given multiple of the gradient of Σ aᵢ·fᵢ for the queries, in their given order.
    pub(super) fn softmin<T: Coordinate>(
        self,
        queries: &Measure<T>,
        (targets, potential): (&Measure<T>, &[f64]),
        slopes: Option<(&mut [f64], f64)>,
    ) -> Result<Buffer<f64>> {
        let (from, to) = (queries.tree.view(), targets.tree.view());
        let exact = || targets.log_weights.iter().zip(potential).map(|(b, g)| b + g * (LOG2_E / self.epsilon));
        let shift = exact().fold(f64::NEG_INFINITY, greater);
        let mut offsets = Buffer::<T>::dirty(potential.len())?;
        offsets.iter_mut().zip(exact()).for_each(|(offset, exact)| *offset = T::from_f64(exact - shift));
        let mut peaks = Buffer::<T>::dirty(2 * to.leaf_count() - 1)?;
        find_peak(to.root(), offsets.as_chunks().0, &mut peaks);
        let terms = Terms {
            offsets: offsets.as_chunks().0,
            peaks: &peaks,
            rate: T::from_f64(self.rate()),
            depth: T::from_f64(f64::from(T::FRACTION_BITS + 2 + to.len.ilog2())),
            is_rooted: self.distance == Distance::Euclidean,
        };

        // For each leaf: a row of maxima, a row of sums, and a row for each axis of a gradient.
        let height = 2 + if slopes.is_some() { from.dimension } else { 0 };
        let mut results = Buffer::<T>::dirty(from.leaf_count() * height * LEAF)?;
        let (results, leaves_per_job) = (results.as_chunks_mut::<LEAF>().0, JOB.div_ceil(LEAF * to.len));
        parallel::for_each(results.chunks_mut(leaves_per_job * height).enumerate(), |(job, results)| {
            for (leaf, rows) in (job * leaves_per_job..).zip(results.chunks_mut(height)) {
                with_simd!(simd => match to.in_space() {
                    Some(to) => terms.add_up(simd, from.axes(leaf), to, rows),
                    None => terms.add_up(simd, from.axes(leaf), to, rows),
                });
            }
        });

        let result = |slot: usize, row: usize| results[slot / LEAF * height + row][slot % LEAF].as_f64();
        if let Some((slopes, factor)) = slopes {
            for slot in 0..from.len {
                let factor = factor * queries.weights[slot] / result(slot, 1);
                let slope = &mut slopes[from.index(slot) * from.dimension..][..from.dimension];
                slope.iter_mut().zip(2..).for_each(|(slope, row)| *slope += factor * result(slot, row));
            }
        }
        let mut answer = Buffer::<f64>::dirty(queries.weights.len())?;
        for (slot, answer) in answer.iter_mut().enumerate() {
            *answer = -self.epsilon * (LN_2 * (shift + result(slot, 0)) + result(slot, 1).ln());
        }
        Ok(answer)
    }
}

/// Notes the greatest offset of each node.
fn find_peak<T: Coordinate>(node: Node, offsets: &[Row<T>], peaks: &mut [T]) -> T {
    peaks[node.id()] = match node.children() {
        Some([left, right]) => greater(find_peak(left, offsets, peaks), find_peak(right, offsets, peaks)),
        None => fold(offsets[node.leaves().start], greater),
    };
    peaks[node.id()]
}

/// The term of a target is 2^(offset − rate·distance).
#[derive(Clone, Copy)]
struct Terms<'a, T> {
    offsets: &'a [Row<T>],
    peaks: &'a [T],
    rate: T,
    /// All terms whose exponents lie this far below the largest do not reach the sum's last place.
    depth: T,
    is_rooted: bool,
}

impl<T: Coordinate> Terms<'_, T> {
    #[inline(always)]
    fn add_up<S: Simd>(self, simd: S, queries: &[Row<T>], targets: View<T>, rows: &mut [Row<T>]) {
        let (totals, slopes) = rows.split_at_mut(2);
        slopes.fill([T::zero(); LEAF]);
        for first_lane in (0..LEAF).step_by(Vector::<S, T>::LEN) {
            let packet = Packet { simd, queries, first_lane, targets, distance: Distance::Squared };
            let (maxima, sums, lanes) = (packet.splat(T::min_value()), packet.splat(T::zero()), packet.lanes());
            let mut search = Sum { terms: self, packet, maxima, sums, slopes };
            targets.search(&mut search);
            search.maxima.store_slice(&mut totals[0][lanes.clone()]);
            search.sums.store_slice(&mut totals[1][lanes]);
        }
    }
}

/// Sums and slopes are in units of 2^maxima.
struct Sum<'a, S: Simd, T: Coordinate> {
    terms: Terms<'a, T>,
    packet: Packet<'a, S, T>,
    maxima: Vector<S, T>,
    sums: Vector<S, T>,
    slopes: &'a mut [Row<T>],
}

impl<S: Simd, T: Coordinate> Sum<'_, S, T> {
    #[inline(always)]
    fn exponents(&self, distances: Vector<S, T>, offset: T) -> Vector<S, T> {
        distances.mul_add(self.packet.splat(-self.terms.rate), self.packet.splat(offset))
    }

    /// 2ˣ for x ≤ 0. It stops at a floor whose square is still normal, since subnormal products are slow.
    #[inline(always)]
    fn exp2(&self, x: Vector<S, T>) -> Vector<S, T> {
        let constant = |value: f64| self.packet.splat(T::from_f64(value));
        let x = x.max(constant(2.0 - f64::from(T::BIAS / 2)));
        // Adding this rounds to a whole number, and leaves its biased exponent in the low bits.
        let rounder = constant(((3u64 << (T::FRACTION_BITS - 1)) + u64::from(T::BIAS)) as f64);
        let rounded = x + rounder;
        let fraction = x - (rounded - rounder);
        let mut series = constant(EXP2_SERIES[T::EXP_TERMS]);
        for k in (0..T::EXP_TERMS).rev() {
            series = series.mul_add(fraction, constant(EXP2_SERIES[k]));
        }
        series * Vector::<S, T>::from_bits(rounded.to_bits() << T::FRACTION_BITS)
    }

    /// Adds each term times the slope of its cost.
    #[inline(always)]
    fn add_slopes(&mut self, leaf: usize, decay: Vector<S, T>, mut terms: Row<Vector<S, T>>) {
        let (packet, zero) = (&self.packet, self.packet.splat(T::zero()));
        if self.terms.is_rooted {
            for (term, square) in terms.iter_mut().zip(packet.sums_to_leaf(leaf)) {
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

/// (ln 2)ᵏ/k! at index k.
const EXP2_SERIES: [f64; 14] = {
    let (mut values, mut k) = ([1.0; 14], 1);
    while k < values.len() {
        values[k] = values[k - 1] * LN_2 / k as f64;
        k += 1;
    }
    values
};

impl<S: Simd, T: Coordinate> Search for Sum<'_, S, T> {
    /// The greatest exponents.
    type Bound = Vector<S, T>;

    #[inline(always)]
    fn bound(&self, node: Node) -> Self::Bound {
        let squares = self.packet.sums_to_box(node);
        self.exponents(if self.terms.is_rooted { squares.sqrt() } else { squares }, self.terms.peaks[node.id()])
    }

    #[inline(always)]
    fn matters(&self, exponents: Self::Bound) -> bool {
        exponents.simd_ge(self.maxima - self.terms.depth).any_true()
    }

    #[inline(always)]
    fn is_more_promising(first: Self::Bound, second: Self::Bound) -> bool {
        lead(second, first) > 0
    }

    #[inline(always)]
    fn scan(&mut self, leaf: usize) {
        let (mut terms, mut maxima) = (self.packet.sums_to_leaf(leaf), self.maxima);
        if self.terms.is_rooted {
            for term in &mut terms {
                *term = term.sqrt();
            }
        }
        for (term, &offset) in terms.iter_mut().zip(&self.terms.offsets[leaf]) {
            *term = self.exponents(*term, offset);
            maxima = maxima.max(*term);
        }
        let mut total = self.packet.splat(T::zero());
        for term in &mut terms {
            *term = self.exp2(*term - maxima);
            total += *term;
        }
        let decay = self.exp2(self.maxima - maxima);
        (self.maxima, self.sums) = (maxima, self.sums.mul_add(decay, total));
        if !self.slopes.is_empty() {
            self.add_slopes(leaf, decay, terms);
        }
    }
}
