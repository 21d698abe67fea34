//! Each point's nearest in another cloud.
//!
//! Both clouds get a tree. The points of a leaf of one lie close together, so they search the other as a
//! [`Packet`]. Every comparison is of a sum and then a tag, which gives exactly what brute force gives, and passes
//! over duplicates as quickly as over distant points.

use std::array;
use std::ops::Range;

use tensor_core::cpu::parallel;
use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use super::filter::{self, Filter, MOST_AXES, PATIENCE, Pivot, Region};
use super::packet::{Packet, Vector, lead};
use super::row::{LEAF, Row, fold, lesser};
use super::tree::{Node, Search, Tree, View};
use super::{Coordinate, Output};
use crate::Distance;
use crate::batch::Points;

/// If either cloud has no more points, sorting the other costs more than brute force.
const FEW_POINTS: usize = 256;
/// The leaves of queries in one job.
const JOB: usize = 32;

/// For each query of a leaf, the least sum and the tag of its point. An infinite tag marks a search that gave up.
type Found<T> = [Row<T>; 2];

/// Searches `y` for the points of `x`, and the other way round if there is a second output. Both have a point.
pub(crate) fn find<T: Coordinate>(
    [x, y]: [Points<T>; 2],
    distance: Distance,
    from_x: Output<T>,
    from_y: Option<Output<T>>,
) -> Result<()> {
    let sorts = x.len().min(y.len()) > FEW_POINTS;
    let threads = if x.len() + y.len() > 2 * FEW_POINTS { usize::MAX } else { 1 };
    parallel::with_threads(threads.min(parallel::threads()), || {
        let (x, y) = parallel::join(|| Tree::new(x, sorts), || Tree::new(y, sorts));
        let (x, y) = (x?, y?);
        let Some(from_y) = from_y else { return find_one_way(x.view(), y.view(), distance, from_x) };
        let (there, back) = parallel::join(
            || find_one_way(x.view(), y.view(), distance, from_x),
            || find_one_way(y.view(), x.view(), distance, from_y),
        );
        there.and(back)
    })
}

fn find_one_way<T: Coordinate>(
    queries: View<T>,
    targets: View<T>,
    distance: Distance,
    output: Output<T>,
) -> Result<()> {
    let mut found = Buffer::<T>::dirty(queries.leaf_count() * 2 * LEAF)?;
    let found: &mut [Found<T>] = found.as_chunks_mut().0.as_chunks_mut().0;
    let can_give_up = filter::applies(targets);
    parallel::for_each(found.chunks_mut(JOB).enumerate(), |(job, found)| {
        let first = job * JOB;
        with_simd!(simd => match targets.in_space().filter(|_| distance != Distance::Manhattan) {
            Some(targets) => search_leaves(simd, queries, targets, Distance::Squared, can_give_up, first, found),
            None => search_leaves(simd, queries, targets, distance, can_give_up, first, found),
        });
    });
    filter::run([queries, targets], found, || Ok(NearestFilter { queries, targets, distance }))?;
    for (leaf, [sums, tags]) in found.iter().enumerate() {
        for (lane, query) in queries.tags(leaf).iter().enumerate() {
            let query = query.untag() as usize;
            output.distances[query] = distance.finish(sums[lane]);
            output.indices[query] = tags[lane].untag().into();
        }
    }
    Ok(())
}

#[inline(always)]
fn search_leaves<S: Simd, T: Coordinate>(
    simd: S,
    queries: View<T>,
    targets: View<T>,
    distance: Distance,
    can_give_up: bool,
    first_leaf: usize,
    found: &mut [Found<T>],
) {
    let mut patience = PATIENCE;
    for (leaf, found) in (first_leaf..).zip(found) {
        for first_lane in (0..LEAF).step_by(Vector::<S, T>::LEN) {
            let packet = Packet { simd, queries: queries.axes(leaf), first_lane, targets, distance };
            let mut search = Nearest::new(packet, if can_give_up { patience } else { usize::MAX });
            targets.search(&mut search);
            search.store(found);
            if search.scans_left == 0 {
                search_singly(queries.axes(leaf), search.packet.lanes(), targets, distance, found);
            }
            // Hard packets come in runs.
            patience = if search.scans_left == 0 { PATIENCE / 8 } else { PATIENCE };
        }
    }
}

/// Searches for one query after another, until one gives up too. Where the targets lie much closer together than the
/// queries, as on a line, a packet would scan every leaf between the answers.
#[inline(never)]
fn search_singly<T: Coordinate>(
    queries: &[Row<T>],
    lanes: Range<usize>,
    targets: View<T>,
    distance: Distance,
    [sums, tags]: &mut Found<T>,
) {
    let mut single = [[T::zero(); LEAF]; MOST_AXES];
    with_simd!(simd => for lane in lanes {
        single.iter_mut().zip(queries).for_each(|(single, row)| *single = [row[lane]; LEAF]);
        let packet = Packet { simd, queries: &single, first_lane: 0, targets, distance };
        let mut search = Nearest::new(packet, PATIENCE / 4);
        targets.search(&mut search);
        if search.scans_left == 0 {
            break;
        }
        (sums[lane], tags[lane]) = (search.sums.as_slice()[0], search.tags.as_slice()[0]);
    });
}

/// Answers the packets that gave up.
struct NearestFilter<'a, T> {
    queries: View<'a, T>,
    targets: View<'a, T>,
    distance: Distance,
}

impl<T: Coordinate> Filter<T> for NearestFilter<'_, T> {
    type Answer = Found<T>;

    fn is_finished(found: &[Found<T>]) -> bool {
        found.iter().all(|[_, tags]| tags.iter().all(|&tag| tag < T::infinity()))
    }

    fn narrow(&mut self, region: Region<T>, candidates: &mut [u32]) -> usize {
        with_simd!(_ => match self.distance {
            Distance::Manhattan => keep_rivals(self.targets, Distance::Manhattan, region, candidates),
            _ => keep_rivals(self.targets, Distance::Squared, region, candidates),
        })
    }

    fn answer(&mut self, leaf: usize, candidates: &[u32], found: &mut [Found<T>]) {
        let (queries, distance) = (self.queries.axes(leaf), self.distance);
        found[0] = with_simd!(simd => match (self.targets.in_space(), distance) {
            (Some(targets), Distance::Manhattan) => scan_leaves(simd, queries, targets, Distance::Manhattan, candidates),
            (Some(targets), _) => scan_leaves(simd, queries, targets, Distance::Squared, candidates),
            (None, _) => scan_leaves(simd, queries, self.targets, distance, candidates),
        });
    }
}

/// Keeps the candidates that may beat the point that is nearest to the middle of the region.
#[inline(always)]
fn keep_rivals<T: Coordinate>(
    targets: View<T>,
    distance: Distance,
    region: Region<T>,
    candidates: &mut [u32],
) -> usize {
    let (middle, mut least, mut leaf) = (region.middle(), T::infinity(), candidates[0] as usize);
    for &candidate in &*candidates {
        let sum = fold(targets.sums_to_leaf(candidate as usize, &middle, distance), lesser);
        if sum < least {
            (least, leaf) = (sum, candidate as usize);
        }
    }
    let lane = targets.sums_to_leaf(leaf, &middle, distance).iter().position(|&sum| sum == least).unwrap_or(0);
    let point = array::from_fn(|axis| targets.axes(leaf).get(axis).map_or(T::zero(), |row| row[lane]));
    let pivot = Pivot { point, slack: T::zero(), last_tag: targets.tags(leaf)[lane] };
    region.keep_contenders(targets, distance, &pivot, candidates)
}

/// Answers a leaf of queries from some of the targets' leaves.
#[inline(always)]
fn scan_leaves<S: Simd, T: Coordinate>(
    simd: S,
    queries: &[Row<T>],
    targets: View<T>,
    distance: Distance,
    leaves: &[u32],
) -> Found<T> {
    let mut found = [[T::zero(); LEAF]; 2];
    for first_lane in (0..LEAF).step_by(Vector::<S, T>::LEN) {
        let packet = Packet { simd, queries, first_lane, targets, distance };
        let mut search = Nearest::new(packet, usize::MAX);
        for &leaf in leaves {
            search.scan(leaf as usize);
        }
        search.store(&mut found);
    }
    found
}

struct Nearest<'a, S: Simd, T: Coordinate> {
    packet: Packet<'a, S, T>,
    sums: Vector<S, T>,
    tags: Vector<S, T>,
    scans_left: usize,
}

impl<'a, S: Simd, T: Coordinate> Nearest<'a, S, T> {
    #[inline(always)]
    fn new(packet: Packet<'a, S, T>, scans_left: usize) -> Self {
        let none = packet.splat(T::infinity());
        Self { packet, sums: none, tags: none, scans_left }
    }

    #[inline(always)]
    fn store(&self, [sums, tags]: &mut Found<T>) {
        let found = if self.scans_left == 0 { self.packet.splat(T::infinity()) } else { self.tags };
        self.sums.store_slice(&mut sums[self.packet.lanes()]);
        found.store_slice(&mut tags[self.packet.lanes()]);
    }

    #[inline(always)]
    fn beaten_by(&self, sums: Vector<S, T>, tags: Vector<S, T>) -> <Vector<S, T> as SimdBase<S>>::Mask {
        sums.simd_lt(self.sums) | (sums.simd_eq(self.sums) & tags.simd_lt(self.tags))
    }
}

impl<S: Simd, T: Coordinate> Search for Nearest<'_, S, T> {
    type Bound = (Vector<S, T>, T);

    #[inline(always)]
    fn bound(&self, node: Node) -> Self::Bound {
        (self.packet.sums_to_box(node), self.packet.targets.bounds(node).2)
    }

    #[inline(always)]
    fn matters(&self, (sums, tag): Self::Bound) -> bool {
        self.beaten_by(sums, self.packet.splat(tag)).any_true() & (self.scans_left > 0)
    }

    #[inline(always)]
    fn is_more_promising(first: Self::Bound, second: Self::Bound) -> bool {
        lead(first.0, second.0) + i32::from(first.1 < second.1) > 0
    }

    #[inline(always)]
    fn scan(&mut self, leaf: usize) {
        self.scans_left -= 1;
        let sums = self.packet.sums_to_leaf(leaf);
        let mut least = [sums[0], sums[1]];
        for pair in sums[2..].as_chunks::<2>().0 {
            least = [least[0].min(pair[0]), least[1].min(pair[1])];
        }
        let (least, none) = (least[0].min(least[1]), self.packet.splat(T::infinity()));
        if least.simd_le(self.sums).any_true() {
            let mut tags = none;
            for (sums, &tag) in sums.iter().zip(self.packet.targets.tags(leaf)).rev() {
                tags = sums.simd_eq(least).select(self.packet.splat(tag), tags);
            }
            self.tags = self.beaten_by(least, tags).select(tags, self.tags);
            self.sums = self.sums.min(least);
        }
    }
}
