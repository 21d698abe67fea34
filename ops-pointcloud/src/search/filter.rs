//! Nearest points for the queries that boxes cannot help.
//!
//! From a small blob in the middle of a sphere, which is what an untrained network emits, every box of the sphere is
//! nearer than the nearest point. So this walks the *queries'* tree with a shrinking list of the targets' leaves, and
//! drops each whose points all lose to one other point from everywhere in the node's box.

use std::array;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use super::Coordinate;
use super::nearest::{Found, scan_leaves};
use super::row::{LEAF, Lanes, fold, greater, lesser};
use super::tree::{Node, View};
use crate::Distance;

/// In more dimensions, long searches are the rule and few leaves would be dropped.
pub(super) const MOST_AXES: usize = 3;
/// The queries' tree is cut into jobs at this depth.
const JOB_DEPTH: usize = 5;

pub(super) fn applies<T: Coordinate>(targets: View<T>, distance: Distance) -> bool {
    targets.dimension <= MOST_AXES && !targets.is_flat() && distance != Distance::Manhattan
}

/// Answers the queries whose search gave up.
pub(super) fn finish<T: Coordinate>(queries: View<T>, targets: View<T>, found: &mut [Found<T>]) -> Result<()> {
    let mut jobs = Vec::new();
    cut(queries.root(), found, JOB_DEPTH, &mut jobs);
    parallel::try_for_each(jobs.into_iter(), |(node, found)| {
        let mut candidates = Buffer::<u32>::dirty(targets.leaf_count())?;
        candidates.iter_mut().zip(0..).for_each(|(candidate, leaf)| *candidate = leaf);
        descend([queries, targets], node, &mut candidates, found);
        Ok(())
    })
}

fn is_finished<T: Coordinate>(found: &[Found<T>]) -> bool {
    found.iter().all(|[_, tags]| tags.iter().all(|&tag| tag < T::infinity()))
}

fn cut<'a, T: Coordinate>(
    node: Node,
    found: &'a mut [Found<T>],
    depth: usize,
    jobs: &mut Vec<(Node, &'a mut [Found<T>])>,
) {
    match node.children().filter(|_| depth > 0) {
        _ if is_finished(found) => {}
        Some([left, right]) => {
            let found = found.split_at_mut(left.leaves().len());
            cut(left, found.0, depth - 1, jobs);
            cut(right, found.1, depth - 1, jobs);
        }
        None => jobs.push((node, found)),
    }
}

/// The leaves in `candidates` hold the nearest point of every query in `node`. They are only reordered.
fn descend<T: Coordinate>(trees: [View<T>; 2], node: Node, candidates: &mut [u32], found: &mut [Found<T>]) {
    if is_finished(found) {
        return;
    }
    let [queries, targets] = trees;
    let (low, high, _) = queries.bounds(node);
    let kept = with_simd!(_ => keep_contenders(targets, low, high, candidates));
    let candidates = &mut candidates[..kept];
    // Queries that coincide need one answer.
    if let Some([left, right]) = node.children().filter(|_| low != high) {
        let found = found.split_at_mut(left.leaves().len());
        descend(trees, left, candidates, found.0);
        descend(trees, right, candidates, found.1);
    } else {
        found.fill(scan_leaves(queries.axes(node.leaves().start), targets, candidates));
    }
}

/// The coordinates and the tag of the candidate point that is nearest to the middle of a box.
#[inline(always)]
fn find_pivot<T: Coordinate>(targets: View<T>, low: &[T], high: &[T], candidates: &[u32]) -> ([T; MOST_AXES], T) {
    let (half, mut middle) = (T::from_f64(0.5), [T::zero(); MOST_AXES]);
    middle.iter_mut().zip(low.iter().zip(high)).for_each(|(middle, (&low, &high))| *middle = half * low + half * high);
    let (mut least, mut leaf) = (T::infinity(), candidates[0] as usize);
    for &candidate in candidates {
        let sum = fold(targets.sums_to_leaf(candidate as usize, &middle, Distance::Squared), lesser);
        if sum < least {
            (least, leaf) = (sum, candidate as usize);
        }
    }
    let lane = targets.sums_to_leaf(leaf, &middle, Distance::Squared).iter().position(|&sum| sum == least).unwrap_or(0);
    let point = array::from_fn(|axis| targets.axes(leaf).get(axis).map_or(T::zero(), |row| row[lane]));
    (point, targets.tags(leaf)[lane])
}

/// Moves to the front, and counts, the leaves that may hold the nearest point from somewhere in a box.
#[inline(always)]
fn keep_contenders<T: Coordinate>(targets: View<T>, low: &[T], high: &[T], candidates: &mut [u32]) -> usize {
    let (pivot, pivot_tag) = find_pivot(targets, low, high, candidates);
    let square = |a: T, b: T| (a - b) * (a - b);
    let reach: T =
        (0..low.len()).map(|axis| greater(square(low[axis], pivot[axis]), square(high[axis], pivot[axis]))).sum();
    // A sum is off by at most (D + 2)/2 epsilons of itself: both here, and where a query compares the two points.
    let rounding = T::from_f64((MOST_AXES + 3) as f64) * T::epsilon();
    let mut kept = 0;
    for place in 0..candidates.len() {
        let leaf = candidates[place] as usize;
        let [mut to_point, mut to_pivot, mut apart] = [[T::zero(); LEAF]; 3];
        for (axis, row) in targets.axes(leaf).iter().enumerate() {
            let (low, high, pivot) = (low[axis], high[axis], pivot[axis]);
            for lane in 0..LEAF {
                // The pivot's lead is linear in the query, and least in the corner that lies towards the point.
                let corner = if row[lane] > pivot { high } else { low };
                to_point[lane] += square(corner, row[lane]);
                to_pivot[lane] += square(corner, pivot);
                apart[lane] += (row[lane] - pivot).abs();
            }
        }
        let tags = targets.tags(leaf);
        let mut contenders = Lanes::where_true(
            #[inline(always)]
            |lane| {
                let margin = rounding * (reach + to_point[lane] + to_pivot[lane]) + T::min_positive_value();
                let is_later_copy = (apart[lane] == T::zero()) & (tags[lane] > pivot_tag);
                !((to_point[lane] - to_pivot[lane] > margin) | is_later_copy)
            },
        );
        candidates.swap(kept, place);
        kept += usize::from(contenders.next().is_some());
    }
    kept
}
