//! A search for the queries that boxes cannot help.
//!
//! From a small blob in the middle of a sphere, which is what an untrained network emits, every box of the sphere is
//! nearer than the nearest point. So this walks the *queries'* tree with a shrinking list of the targets' leaves, and
//! drops each leaf that no query in the node's box can want.

use std::array;
use std::ops::Range;

use tensor_core::Result;
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;

use super::Coordinate;
use super::row::{LEAF, Lanes, Row, greater, lesser};
use super::tree::{Node, View};
use crate::Distance;

/// In more dimensions, long searches are the rule and few leaves would be dropped.
pub(super) const MOST_AXES: usize = 3;
/// The leaves that a search may scan before it is left to the filter. Ordinary ones scan about ten.
pub(super) const PATIENCE: usize = 256;
/// The queries' tree is cut into jobs at this depth.
const JOB_DEPTH: usize = 5;

pub(super) fn applies<T: Coordinate>(targets: View<T>) -> bool {
    targets.dimension <= MOST_AXES && !targets.is_flat()
}

/// What a kind of search does at the nodes of the queries' tree. Candidates are leaves of the targets' tree.
pub(super) trait Filter<T> {
    /// Each leaf of queries has the same number of these.
    type Answer: Copy + Send;

    fn is_finished(answers: &[Self::Answer]) -> bool;

    /// Moves to the front, and counts, the candidates that a query in `region` may want.
    fn narrow(&mut self, region: Region<T>, candidates: &mut [u32]) -> usize;

    /// Answers one leaf of queries.
    fn answer(&mut self, leaf: usize, candidates: &[u32], answers: &mut [Self::Answer]);
}

/// Fills in the `answers` that are not finished. They are in the order of the queries' leaves.
pub(super) fn run<T: Coordinate, F: Filter<T>>(
    [queries, targets]: [View<T>; 2],
    answers: &mut [F::Answer],
    make_filter: impl Fn() -> Result<F> + Sync,
) -> Result<()> {
    let mut jobs = Vec::new();
    cut::<T, F>(queries.root(), answers, JOB_DEPTH, &mut jobs);
    parallel::try_for_each(jobs.into_iter(), |(node, answers)| {
        let mut candidates = Buffer::<u32>::dirty(targets.leaf_count())?;
        candidates.iter_mut().zip(0..).for_each(|(candidate, leaf)| *candidate = leaf);
        descend(&mut make_filter()?, queries, node, &mut candidates, answers);
        Ok(())
    })
}

/// Shares out a node's answers among its children.
fn split<A>(children: [Node; 2], answers: &mut [A]) -> [(Node, &mut [A]); 2] {
    let [left, right] = children.map(|child| child.leaves().len());
    let (first, second) = answers.split_at_mut(answers.len() / (left + right) * left);
    [(children[0], first), (children[1], second)]
}

fn cut<'a, T, F: Filter<T>>(
    node: Node,
    answers: &'a mut [F::Answer],
    depth: usize,
    jobs: &mut Vec<(Node, &'a mut [F::Answer])>,
) {
    match node.children().filter(|_| depth > 0) {
        _ if F::is_finished(answers) => {}
        Some(children) => {
            for (child, answers) in split(children, answers) {
                cut::<T, F>(child, answers, depth - 1, jobs);
            }
        }
        None => jobs.push((node, answers)),
    }
}

/// The `candidates` hold all that the queries in `node` want. They are only reordered.
fn descend<T: Coordinate, F: Filter<T>>(
    filter: &mut F,
    queries: View<T>,
    node: Node,
    candidates: &mut [u32],
    answers: &mut [F::Answer],
) {
    if F::is_finished(answers) {
        return;
    }
    let (low, high, _) = queries.bounds(node);
    let kept = filter.narrow(Region { low, high }, candidates);
    let candidates = &mut candidates[..kept];
    // Queries that coincide need one answer.
    if let Some(children) = node.children().filter(|_| low != high) {
        for (child, answers) in split(children, answers) {
            descend(filter, queries, child, candidates, answers);
        }
    } else {
        let (first, rest) = answers.split_at_mut(answers.len() / node.leaves().len());
        filter.answer(node.leaves().start, candidates, first);
        rest.chunks_mut(first.len()).for_each(|leaf| leaf.copy_from_slice(first));
    }
}

/// A target that others are measured against.
pub(super) struct Pivot<T> {
    pub(super) point: [T; MOST_AXES],
    /// From anywhere in the region, enough targets have a sum that is at most this much above the pivot's.
    pub(super) slack: T,
    /// No copy of the pivot with a greater tag is wanted.
    pub(super) last_tag: T,
}

/// The box around some queries.
#[derive(Clone, Copy)]
pub(super) struct Region<'a, T> {
    low: &'a [T],
    high: &'a [T],
}

impl<T: Coordinate> Region<'_, T> {
    #[inline(always)]
    fn axes(self) -> Range<usize> {
        0..self.low.len()
    }

    #[inline(always)]
    pub(super) fn middle(self) -> [T; MOST_AXES] {
        let half = T::from_f64(0.5);
        array::from_fn(|axis| self.low.get(axis).map_or(T::zero(), |&low| half * low + half * self.high[axis]))
    }

    /// A sum is off by at most (D + 2)/2 epsilons of itself: both here, and where a query compares two points.
    #[inline(always)]
    fn rounding() -> T {
        T::from_f64((MOST_AXES + 3) as f64) * T::epsilon()
    }

    /// The most by which the sum to `point` passes that to `pivot`, from anywhere in the region.
    pub(super) fn greatest_excess(self, point: &[T], pivot: &[T], distance: Distance) -> T {
        let (mut to_point, mut to_pivot) = (T::zero(), T::zero());
        for axis in self.axes() {
            let corner = if point[axis] > pivot[axis] { self.low[axis] } else { self.high[axis] };
            to_point += distance.term(corner - point[axis]);
            to_pivot += distance.term(corner - pivot[axis]);
        }
        let excess = to_point - to_pivot + Self::rounding() * (to_point + to_pivot);
        if excess.is_nan() { T::infinity() } else { excess }
    }

    /// Moves to the front, and counts, the leaves with a point that comes within the pivot's slack from somewhere in
    /// the region.
    #[inline(always)]
    pub(super) fn keep_contenders(
        self,
        targets: View<T>,
        distance: Distance,
        &Pivot { point: pivot, slack, last_tag }: &Pivot<T>,
        candidates: &mut [u32],
    ) -> usize {
        let (Self { low, high }, term) = (self, |a: T, b: T| distance.term(a - b));
        let reach: T =
            self.axes().map(|axis| greater(term(low[axis], pivot[axis]), term(high[axis], pivot[axis]))).sum();
        let (reach, slack) = (reach + slack, slack + T::min_positive_value());
        keep(
            candidates,
            #[inline(always)]
            |leaf| {
                let [mut to_point, mut to_pivot, mut apart] = [[T::zero(); LEAF]; 3];
                for (axis, row) in targets.axes(leaf).iter().enumerate() {
                    let (low, high, pivot) = (low[axis], high[axis], pivot[axis]);
                    for lane in 0..LEAF {
                        // Along each axis the pivot's lead is monotone in the query, and least towards the point.
                        let corner = if row[lane] > pivot { high } else { low };
                        to_point[lane] += term(corner, row[lane]);
                        to_pivot[lane] += term(corner, pivot);
                        apart[lane] += (row[lane] - pivot).abs();
                    }
                }
                let tags = targets.tags(leaf);
                Lanes::where_true(
                    #[inline(always)]
                    |lane| {
                        let margin = Self::rounding() * (reach + to_point[lane] + to_pivot[lane]) + slack;
                        let is_later_copy = (apart[lane] == T::zero()) & (tags[lane] > last_tag);
                        !((to_point[lane] - to_pivot[lane] > margin) | is_later_copy)
                    },
                )
            },
        )
    }

    /// The squared distances from a leaf's points to their farthest corners. Even after rounding, none is less than
    /// that to a query.
    #[inline(always)]
    pub(super) fn greatest_squares(self, targets: View<T>, leaf: usize) -> Row<T> {
        let (mut sums, square) = ([T::zero(); LEAF], |difference: T| difference * difference);
        for (axis, row) in targets.axes(leaf).iter().enumerate() {
            for lane in 0..LEAF {
                sums[lane] += greater(square(self.low[axis] - row[lane]), square(self.high[axis] - row[lane]));
            }
        }
        sums
    }

    /// Moves to the front, and counts, the leaves with a point up to `last_tag` whose squared distance to the region is
    /// below `limit`. Even after rounding, that distance is no more than the one to any query.
    #[inline(always)]
    pub(super) fn keep_within(self, targets: View<T>, limit: T, last_tag: T, candidates: &mut [u32]) -> usize {
        keep(
            candidates,
            #[inline(always)]
            |leaf| {
                let mut sums = [T::zero(); LEAF];
                for (axis, row) in targets.axes(leaf).iter().enumerate() {
                    for lane in 0..LEAF {
                        let closest = lesser(greater(row[lane], self.low[axis]), self.high[axis]);
                        sums[lane] += Distance::Squared.term(closest - row[lane]);
                    }
                }
                let tags = targets.tags(leaf);
                Lanes::where_true(|lane| (sums[lane] < limit) & (tags[lane] <= last_tag))
            },
        )
    }
}

/// Moves to the front, and counts, the leaves that have a contender.
#[inline(always)]
fn keep(candidates: &mut [u32], contenders: impl Fn(usize) -> Lanes) -> usize {
    let mut kept = 0;
    for place in 0..candidates.len() {
        let has_contender = contenders(candidates[place] as usize).next().is_some();
        candidates.swap(kept, place);
        kept += usize::from(has_contender);
    }
    kept
}
