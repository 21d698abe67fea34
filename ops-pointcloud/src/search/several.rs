//! The k points of a cloud that come first by some key, for each query.

use std::array;

use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use super::best::{Best, Heap, Wanted};
use super::filter::{self, Filter, MOST_AXES, PATIENCE, Pivot, Region};
use super::row::LEAF;
use super::tree::{Search, Tree, View};
use super::{Coordinate, Output};
use crate::Distance;
use crate::batch::Points;

/// For no more queries, sorting the targets costs more than brute force.
const FEW_QUERIES: usize = 64;
/// The queries in one job.
const JOB: usize = 128;
/// The targets in the first tree of a ball query. Each further tree takes it to eight times as many.
const FIRST_RUN: usize = 1 << 14;
/// Stands for a target that the filter has not found.
const NONE: u32 = u32::MAX;

/// Fills up to `k` slots of `output` for each query. There is at least one target.
///
/// A ball query wants the first points by index, so it takes the targets in runs and stops after the run that fills it.
/// In one tree, its time would grow with all that the ball holds.
pub(crate) fn find<T: Coordinate>(
    [queries, targets]: [Points<T>; 2],
    wanted: Wanted,
    k: usize,
    mut output: Output<T>,
) -> Result<()> {
    let (mut first, dimension) = (0, targets.dimension);
    while first < targets.len() && output.indices.chunks(k).take(queries.len()).any(|slots| slots[k - 1] < 0) {
        let end = match wanted {
            Wanted::Nearest(_) => targets.len(),
            Wanted::Within(_) => targets.len().min(FIRST_RUN.max(first.saturating_mul(8))),
        };
        let points = Points { coordinates: &targets.coordinates[first * dimension..end * dimension], dimension };
        let tree = Tree::new(points, queries.len() > FEW_QUERIES)?;
        let run = Run { points, view: tree.view(), first, wanted, k };
        let gave_up = run.search(queries, &mut output)?;
        run.filter(queries, &gave_up, &mut output)?;
        first = end;
    }
    Ok(())
}

/// Consecutive targets, and what is wanted of them.
#[derive(Clone, Copy)]
struct Run<'a, T> {
    points: Points<'a, T>,
    view: View<'a, T>,
    /// The index of the first in the whole cloud. Other indices here count from it.
    first: usize,
    wanted: Wanted,
    k: usize,
}

impl<T: Coordinate> Run<'_, T> {
    /// The most targets that a query takes.
    fn room(self) -> usize {
        self.k.min(self.points.len())
    }

    /// Calls `work` with the tree and what is wanted, as constants in the commonest cases.
    #[inline(always)]
    fn specialised<R>(self, mut work: impl FnMut(View<T>, Wanted) -> R) -> R {
        match (self.view.in_space(), self.wanted) {
            (Some(view), Wanted::Nearest(Distance::Manhattan)) => work(view, Wanted::Nearest(Distance::Manhattan)),
            (Some(view), Wanted::Nearest(_)) => work(view, Wanted::Nearest(Distance::Squared)),
            _ => work(self.view, self.wanted),
        }
    }

    /// Walks the tree for each query that has free slots, and marks those that gave up.
    fn search(self, queries: Points<T>, output: &mut Output<T>) -> Result<Buffer<bool>> {
        let (mut gave_up, k) = (Buffer::<bool>::zeroed(queries.len())?, self.k);
        let most_scans = if filter::applies(self.view) { PATIENCE } else { usize::MAX };
        let slots = output.distances.chunks_mut(JOB * k).zip(output.indices.chunks_mut(JOB * k));
        let jobs = queries.coordinates.chunks(JOB * queries.dimension).zip(gave_up.chunks_mut(JOB)).zip(slots);
        let make_heap = || Heap::new(self.room());
        parallel::try_for_each_with(jobs, make_heap, |heap, ((coordinates, gave_up), (distances, indices))| {
            let (slots, mut patience) = (distances.chunks_mut(k).zip(indices.chunks_mut(k)), most_scans);
            for ((query, gave_up), (distances, indices)) in
                coordinates.chunks(queries.dimension).zip(gave_up).zip(slots)
            {
                let free = free_slots(distances, indices);
                let room = self.room().min(free.indices.len());
                if room == 0 {
                    continue;
                }
                let scans = patience.saturating_add(room);
                *gave_up = with_simd!(_ => self.specialised(#[inline(always)] |view, wanted| {
                    let mut search = Best::new(view, wanted, query, room, scans, heap);
                    view.search(&mut search);
                    search.scans_left == 0
                }));
                // Hard queries come in runs.
                patience = if *gave_up { PATIENCE / 16 } else { most_scans };
                if !*gave_up {
                    heap.drain(|place, index| {
                        self.fill(query, index, &mut free.distances[place], &mut free.indices[place])
                    });
                }
            }
            Ok(())
        })?;
        Ok(gave_up)
    }

    /// Answers the queries that gave up.
    fn filter(self, queries: Points<T>, gave_up: &[bool], output: &mut Output<T>) -> Result<()> {
        let hard = || (0..queries.len()).filter(|&query| gave_up[query]);
        let (count, dimension) = (hard().count(), queries.dimension);
        if count == 0 {
            return Ok(());
        }
        let (mut indices, mut coordinates) = (Buffer::<u32>::dirty(count)?, Buffer::dirty(count * dimension)?);
        for ((query, index), point) in hard().zip(indices.iter_mut()).zip(coordinates.chunks_mut(dimension)) {
            *index = query as u32;
            point.copy_from_slice(queries.point(query));
        }
        let tree = Tree::new(Points { coordinates: &coordinates, dimension }, true)?;
        let (hard, room, k) = (tree.view(), self.room(), self.k);
        let mut answers = Buffer::filled(hard.leaf_count() * LEAF * room, NONE)?;
        let make_filter = || Ok(SeveralFilter { run: self, queries: hard, heap: Heap::new(room)? });
        filter::run([hard, self.view], &mut answers, make_filter)?;

        for (slot, answers) in answers.chunks(room).take(count).enumerate() {
            let query = indices[hard.index(slot)] as usize;
            let free = free_slots(&mut output.distances[query * k..][..k], &mut output.indices[query * k..][..k]);
            let found = answers.iter().take_while(|&&target| target != NONE);
            for (&target, (distance, index)) in found.zip(free.distances.iter_mut().zip(free.indices)) {
                self.fill(queries.point(query), target, distance, index);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn fill(self, query: &[T], target: u32, distance: &mut T, index: &mut i64) {
        *distance = self.wanted.distance().between(query, self.points.point(target as usize));
        *index = self.first as i64 + i64::from(target);
    }
}

/// Those of a query's slots that earlier runs have left empty.
fn free_slots<'a, T>(distances: &'a mut [T], indices: &'a mut [i64]) -> Output<'a, T> {
    let filled = indices.iter().take_while(|&&index| index >= 0).count();
    Output { distances: &mut distances[filled..], indices: &mut indices[filled..] }
}

/// Answers the queries that gave up, each with the indices of as many targets as the run has room for.
struct SeveralFilter<'a, T> {
    run: Run<'a, T>,
    queries: View<'a, T>,
    heap: Heap,
}

impl<T: Coordinate> SeveralFilter<'_, T> {
    /// Leaves the best of the candidates in the heap.
    fn scan(&mut self, query: &[T], candidates: &[u32]) {
        let Self { run, heap, .. } = self;
        with_simd!(_ => run.specialised(#[inline(always)] |view, wanted| {
            let mut search = Best::new(view, wanted, query, run.room(), usize::MAX, heap);
            for &leaf in candidates {
                search.scan(leaf as usize);
            }
        }));
    }

    /// The tag after which no ball in the region wants a point, since earlier ones that lie in all of them fill it.
    fn last_tag_in_balls(&mut self, region: Region<T>, candidates: &[u32]) -> T {
        let (Run { view, wanted, .. }, room) = (self.run, self.run.room());
        let mut search = Best::new(view, wanted, &[], room, usize::MAX, &mut self.heap);
        with_simd!(_ => for &leaf in candidates {
            search.offer(leaf as usize, region.greatest_squares(view, leaf as usize));
        });
        self.heap.worst().filter(|_| self.heap.len() == room).map_or(T::infinity(), T::tag)
    }

    /// The last of the targets that the middle of the region wants, with the slack that covers the others.
    fn pivot(&mut self, region: Region<T>, candidates: &[u32]) -> Pivot<T> {
        self.scan(&region.middle(), candidates);
        let (points, distance) = (self.run.points, self.run.wanted.distance());
        let last = self.heap.worst().expect("the candidates hold the nearest targets");
        let pivot = points.point(last as usize);
        let others = || self.heap.indices().map(|index| points.point(index as usize)).filter(|&it| it != pivot);
        Pivot {
            point: array::from_fn(|axis| pivot.get(axis).copied().unwrap_or(T::zero())),
            slack: others().map(|point| region.greatest_excess(point, pivot, distance)).fold(T::zero(), T::max),
            last_tag: if others().next().is_none() { T::tag(last) } else { T::infinity() },
        }
    }
}

impl<T: Coordinate> Filter<T> for SeveralFilter<'_, T> {
    type Answer = u32;

    fn is_finished(_: &[u32]) -> bool {
        false
    }

    fn narrow(&mut self, region: Region<T>, candidates: &mut [u32]) -> usize {
        let (targets, wanted) = (self.run.view, self.run.wanted);
        let Wanted::Nearest(distance) = wanted else {
            let last_tag = self.last_tag_in_balls(region, candidates);
            return with_simd!(_ => region.keep_within(targets, wanted.limit(), last_tag, candidates));
        };
        let pivot = self.pivot(region, candidates);
        with_simd!(_ => match distance {
            Distance::Manhattan => region.keep_contenders(targets, Distance::Manhattan, &pivot, candidates),
            _ => region.keep_contenders(targets, Distance::Squared, &pivot, candidates),
        })
    }

    fn answer(&mut self, leaf: usize, candidates: &[u32], answers: &mut [u32]) {
        let rows = self.queries.axes(leaf);
        for (lane, answers) in answers.chunks_mut(self.run.room()).enumerate() {
            let query: [T; MOST_AXES] = array::from_fn(|axis| rows.get(axis).map_or(T::zero(), |row| row[lane]));
            self.scan(&query, candidates);
            self.heap.drain(|place, index| answers[place] = index);
        }
    }
}
