//! Sinkhorn's update, fᵢ = −ε·ln Σⱼ bⱼ·exp((gⱼ − Cᵢⱼ)/ε), without the matrix C.
//!
//! Each query keeps a running sum, in units of a running maximum. Exponents are to the base 2. Where the blur is wide, whole
//! blocks of points meet in a [series]. Where it is narrow, few terms reach the sum's last place, and those are added [directly](direct).
//! Neither is less accurate than adding up all terms.

mod direct;
mod polynomial;
mod series;
mod terms;

use std::f64::consts::{LN_2, LOG2_E};

use tensor_core::cpu::{math, parallel};
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use crate::Distance;
use crate::batch::Points;
use crate::search::Coordinate;
use crate::search::row::{LEAF, Row, fold, greater};
use crate::search::tree::{Node, Tree, View};
use series::{Block, Left};
use terms::{MAXIMA, SLOPES, SUMS, Terms};

/// The pairs of points that are worth a job.
const JOB: usize = 1 << 18;
/// Each block of queries reads all targets, so a block that suits a series is only halved if it has more than this share of
/// the leaves, and more than so many.
const LARGEST_BLOCK: (usize, usize) = (32, 128);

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
        let exact = |slot: usize| targets.log_weights[slot] + potential[slot] * (LOG2_E / self.epsilon);
        let (mut offsets, mut peaks) = (Buffer::<T>::dirty(potential.len())?, Buffer::dirty(2 * to.leaf_count() - 1)?);
        let shift = (0..to.len).map(exact).fold(f64::NEG_INFINITY, greater);
        offsets.iter_mut().enumerate().for_each(|(slot, offset)| *offset = T::from_f64(exact(slot) - shift));
        find_peak(to.root(), offsets.as_chunks().0, &mut peaks);
        let terms = Terms {
            targets: to,
            offsets: offsets.as_chunks().0,
            peaks: &peaks,
            rate: T::from_f64(self.rate()),
            depth: T::from_f64(f64::from(T::FRACTION_BITS + 2 + to.len.ilog2())),
            is_rooted: self.distance == Distance::Euclidean,
            height: SLOPES + if slopes.is_some() { from.dimension } else { 0 },
        };

        let (mut totals, mut blocks) = (Buffer::<T>::zeroed(from.leaf_count() * terms.height * LEAF)?, Vec::new());
        let mut answer = Buffer::<f64>::dirty(queries.weights.len())?;
        cut(from, from.root(), &terms, &mut blocks);
        let mut rests = (totals.as_chunks_mut::<LEAF>().0, answer.as_chunks_mut::<LEAF>().0);
        let jobs = blocks.into_iter().map(|node| {
            let count = node.leaves().len();
            let parts = rests.0.split_off_mut(..count * terms.height).zip(rests.1.split_off_mut(..count));
            (node, parts.expect("the blocks cover the leaves"))
        });
        parallel::try_for_each(jobs, |(node, (totals, answer))| {
            parallel::ensure_not_interrupted()?;
            totals.chunks_mut(terms.height).for_each(|rows| rows[MAXIMA].fill(T::min_value()));
            match Block::new(from, node, &terms).map_or(Left::All, |block| series::add_up(&terms, from, block, totals))
            {
                Left::None => {}
                Left::Strangers(block) => direct::add_up(&terms, from, node, Some(block), totals),
                Left::All => direct::add_up(&terms, from, node, None, totals),
            }
            with_simd!(_ => for (answer, rows) in answer.iter_mut().zip(totals.chunks(terms.height)) {
                for (answer, (maximum, sum)) in answer.iter_mut().zip(rows[MAXIMA].iter().zip(rows[SUMS])) {
                    *answer = -self.epsilon * (LN_2 * (shift + maximum.as_f64()) + math::ln(sum.as_f64()));
                }
            });
            Ok(())
        })?;

        if let Some((slopes, factor)) = slopes {
            let total =
                |slot: usize, row: usize| totals[(slot / LEAF * terms.height + row) * LEAF + slot % LEAF].as_f64();
            for slot in 0..from.len {
                let factor = factor * queries.weights[slot] / total(slot, SUMS);
                let slope = &mut slopes[from.index(slot) * from.dimension..][..from.dimension];
                slope.iter_mut().zip(SLOPES..).for_each(|(slope, row)| *slope += factor * total(slot, row));
            }
        }
        Ok(answer)
    }
}

/// Lists the blocks of queries below a node: the largest that suit a series, and otherwise a job's worth.
fn cut<T: Coordinate>(queries: View<T>, node: Node, terms: &Terms<T>, blocks: &mut Vec<Node>) {
    let (count, most) = (node.leaves().len(), LARGEST_BLOCK.1.max(queries.leaf_count() / LARGEST_BLOCK.0));
    let suits_series =
        count <= most && Block::new(queries, node, terms).is_some_and(|block| block.meets(&block, terms));
    let is_small = count <= JOB.div_ceil(LEAF * terms.targets.len).max(series::FEWEST_LEAVES);
    match node.children().filter(|_| !suits_series && !is_small) {
        Some(children) => children.into_iter().for_each(|child| cut(queries, child, terms, blocks)),
        None => blocks.push(node),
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
