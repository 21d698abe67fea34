//! Nearest points for the queries that boxes cannot help.
//!
//! From a small blob in the middle of a sphere, which is what an untrained network emits, every box of the sphere is
//! nearer than the nearest point. So this walks the *queries'* tree with a shrinking list of candidates, and drops
//! each that another one beats from everywhere in the node's box.

use std::array;

use tensor_core::Result;
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;

use super::Coordinate;
use super::nearest::Found;
use super::tree::{LEAF, Node, View};
use crate::Distance;

/// Fewer axes are padded with zeros, which change no sum.
const AXES: usize = 3;
/// The queries' tree is cut into jobs at this depth.
const JOB_DEPTH: usize = 3;

/// Coordinates and a tag.
type Candidate<T> = [T; AXES + 1];

pub(super) fn applies<T: Coordinate>(targets: View<T>, distance: Distance) -> bool {
    targets.dimension <= AXES && !targets.is_flat() && distance != Distance::Manhattan
}

/// Answers the queries whose search gave up.
pub(super) fn finish<T: Coordinate>(
    queries: View<T>,
    targets: View<T>,
    found: &mut [Found<T>],
) -> Result<()> {
    let mut jobs = Vec::new();
    cut(queries.root(), found, JOB_DEPTH, &mut jobs);
    parallel::try_for_each(jobs.into_iter(), |(node, found)| {
        let mut candidates = Buffer::<T>::zeroed(targets.len * (AXES + 1))?;
        let candidates: &mut [Candidate<T>] = candidates.as_chunks_mut().0;
        for (slot, candidate) in candidates.iter_mut().enumerate() {
            let (leaf, lane) = (slot / LEAF, slot % LEAF);
            candidate.iter_mut().zip(targets.axes(leaf)).for_each(|(value, row)| *value = row[lane]);
            candidate[AXES] = targets.tags(leaf)[lane];
        }
        descend(queries, node, candidates, found);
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

/// `candidates` holds the nearest point of every query in `node`. It is only reordered.
fn descend<T: Coordinate>(
    queries: View<T>,
    node: Node,
    candidates: &mut [Candidate<T>],
    found: &mut [Found<T>],
) {
    if is_finished(found) {
        return;
    }
    let padded = |corner: &[T]| array::from_fn(|axis| corner.get(axis).copied().unwrap_or_default());
    let (low, high, _) = queries.bounds(node);
    let (low, high): ([T; AXES], [T; AXES]) = (padded(low), padded(high));
    if low == high {
        let (sum, best) = nearest(low, candidates);
        return found.fill([[sum; LEAF], [best[AXES]; LEAF]]);
    }
    let candidates = keep_contenders(low, high, candidates);
    if let Some([left, right]) = node.children() {
        let found = found.split_at_mut(left.leaves().len());
        descend(queries, left, candidates, found.0);
        return descend(queries, right, candidates, found.1);
    }
    let mut rows = [[T::zero(); LEAF]; AXES];
    rows[..queries.dimension].copy_from_slice(queries.axes(node.leaves().start));
    let [mut sums, mut tags] = [[T::infinity(); LEAF]; 2];
    for candidate in candidates {
        for lane in 0..LEAF {
            let sum = Distance::Squared.sum(&[rows[0][lane], rows[1][lane], rows[2][lane]], candidate);
            let is_better = (sum < sums[lane]) | ((sum == sums[lane]) & (candidate[AXES] < tags[lane]));
            sums[lane] = if is_better { sum } else { sums[lane] };
            tags[lane] = if is_better { candidate[AXES] } else { tags[lane] };
        }
    }
    found[0] = [sums, tags];
}

fn nearest<T: Coordinate>(point: [T; AXES], candidates: &[Candidate<T>]) -> (T, Candidate<T>) {
    let mut best = (T::infinity(), [T::infinity(); AXES + 1]);
    for candidate in candidates {
        let sum = Distance::Squared.sum(&point, candidate);
        if sum <= best.0 && (sum < best.0 || candidate[AXES] < best.1[AXES]) {
            best = (sum, *candidate);
        }
    }
    best
}

/// Moves to the front, and gives, the candidates that may be the nearest from somewhere in a box.
fn keep_contenders<T: Coordinate>(
    low: [T; AXES],
    high: [T; AXES],
    candidates: &mut [Candidate<T>],
) -> &mut [Candidate<T>] {
    let half = T::from_f64(0.5);
    let (_, pivot) = nearest(array::from_fn(|axis| half * low[axis] + half * high[axis]), candidates);
    let square = |a: T, b: T| Distance::Squared.term(a.as_f64() - b.as_f64());
    // A sum is off by at most (AXES + 2)/2 epsilons, so a lead above twice that survives rounding.
    let roundings = (AXES + 3) as f64;
    let reach: f64 =
        (0..AXES).map(|axis| square(low[axis], pivot[axis]).max(square(high[axis], pivot[axis]))).sum();
    let margin = roundings * T::epsilon().as_f64() * reach + T::min_positive_value().as_f64();
    if 2.0 * reach >= T::max_value().as_f64() {
        return candidates;
    }
    let mut kept = 0;
    for place in 0..candidates.len() {
        let candidate = candidates[place];
        // The pivot's lead is linear in the query, and least in the corner that lies towards the candidate.
        let (mut to_candidate, mut to_pivot, mut is_copy) = (0.0, 0.0, candidate[AXES] > pivot[AXES]);
        for axis in 0..AXES {
            let corner = [low[axis], high[axis]][usize::from(candidate[axis] > pivot[axis])];
            to_candidate += square(corner, candidate[axis]);
            to_pivot += square(corner, pivot[axis]);
            is_copy &= candidate[axis] == pivot[axis];
        }
        let is_beaten =
            to_candidate - to_pivot > margin + roundings * f64::EPSILON * (to_candidate + to_pivot);
        candidates.swap(kept, place);
        kept += usize::from(!(is_beaten | is_copy));
    }
    &mut candidates[..kept]
}
