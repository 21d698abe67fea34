//! The k points of a cloud that come first by some key, for each query.

use std::collections::BinaryHeap;

use tensor_core::cpu::parallel;
use tensor_core::memory::Reservation;
use tensor_core::{Error, ErrorKind, Result, with_simd};

use super::Coordinate;
use super::nearest::Output;
use super::tree::{Node, Search, Tree, View};
use crate::Distance;
use crate::batch::Points;

/// For no more queries, sorting the targets costs more than brute force.
const FEW_QUERIES: usize = 64;
/// The queries in one job.
const JOB: usize = 128;
/// The targets in the first tree of a ball query. Each further tree takes it to eight times as many.
const FIRST_RUN: usize = 1 << 14;

/// Which points a query wants.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    /// The nearest, by distance and then by index.
    Nearest(Distance),
    /// The first by index of those whose squared distance is below that of this radius.
    Within(f64),
}

impl Wanted {
    pub(crate) fn distance(self) -> Distance {
        match self {
            Self::Nearest(distance) => distance,
            Self::Within(_) => Distance::Squared,
        }
    }
}

/// A key and an index. The key is the bits of a sum, which order as the sum does, or 0 if only the index counts.
type Rank = (u64, u32);

/// Fills up to `k` slots of `output` for each query. There is at least one target.
pub(crate) fn find<T: Coordinate>(
    [queries, targets]: [Points<T>; 2],
    wanted: Wanted,
    k: usize,
    output: Output<T>,
) -> Result<()> {
    let (trees, room) = (plant(targets, wanted, queries.len() > FEW_QUERIES)?, k.min(targets.len()));
    let make_heap = || {
        let (reservation, mut heap) = (Reservation::new(room * size_of::<Rank>())?, BinaryHeap::new());
        heap.try_reserve_exact(room).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        Ok((heap, reservation))
    };
    let slots = output.distances.chunks_mut(JOB * k).zip(output.indices.chunks_mut(JOB * k));
    let jobs = queries.coordinates.chunks(JOB * queries.dimension).zip(slots);
    parallel::try_for_each_with(jobs, make_heap, |(heap, _), (coordinates, (distances, indices))| {
        let slots = distances.chunks_mut(k).zip(indices.chunks_mut(k));
        for (query, (distances, indices)) in coordinates.chunks(queries.dimension).zip(slots) {
            let limit = match wanted {
                Wanted::Nearest(_) => T::infinity(),
                Wanted::Within(radius) => T::from_f64(radius) * T::from_f64(radius),
            };
            for &(first, ref tree) in &trees {
                let view = tree.view();
                with_simd!(_ => view.search(&mut Several { view, first, query, wanted, limit, room, heap }));
                if heap.len() == room {
                    break;
                }
            }
            while let Some((_, index)) = heap.pop() {
                distances[heap.len()] = wanted.distance().between(query, targets.point(index as usize));
                indices[heap.len()] = index.into();
            }
        }
        Ok(())
    })
}

/// Trees for runs of the targets, each with the index of its first.
///
/// A ball query wants the first points by index, so it stops after the run that fills it. In one tree, its time would
/// grow with all that the ball holds.
fn plant<T: Coordinate>(targets: Points<T>, wanted: Wanted, is_worth_sorting: bool) -> Result<Vec<(u32, Tree<T>)>> {
    let (mut trees, mut first, dimension) = (Vec::new(), 0, targets.dimension);
    while first < targets.len() {
        let end = match wanted {
            Wanted::Nearest(_) => targets.len(),
            Wanted::Within(_) => targets.len().min(FIRST_RUN.max(first.saturating_mul(8))),
        };
        let run = Points { coordinates: &targets.coordinates[first * dimension..end * dimension], dimension };
        trees.push((first as u32, Tree::new(run, is_worth_sorting)?));
        first = end;
    }
    Ok(trees)
}

struct Several<'a, T> {
    view: View<'a, T>,
    /// The index of the tree's first point.
    first: u32,
    query: &'a [T],
    wanted: Wanted,
    /// No point with a greater sum is wanted.
    limit: T,
    room: usize,
    heap: &'a mut BinaryHeap<Rank>,
}

impl<T: Coordinate> Several<'_, T> {
    #[inline(always)]
    fn rank(&self, sum: T, tag: T) -> Rank {
        let key = match self.wanted {
            Wanted::Nearest(_) => sum.as_f64().to_bits(),
            Wanted::Within(_) if sum < self.limit => 0,
            Wanted::Within(_) => u64::MAX,
        };
        (key, self.first + tag.untag())
    }
}

impl<T: Coordinate> Search for Several<'_, T> {
    type Bound = Rank;

    #[inline(always)]
    fn bound(&self, node: Node) -> Rank {
        self.rank(self.view.sum_to_box(node, self.query, self.wanted.distance()), self.view.bounds(node).2)
    }

    #[inline(always)]
    fn matters(&self, rank: Rank) -> bool {
        rank.0 < u64::MAX && (self.heap.len() < self.room || Some(&rank) < self.heap.peek())
    }

    #[inline(always)]
    fn is_more_promising(first: Rank, second: Rank) -> bool {
        first < second
    }

    #[inline(always)]
    fn scan(&mut self, leaf: usize) {
        let sums = self.view.sums_to_leaf(leaf, self.query, self.wanted.distance());
        for lane in self.view.lanes_where(leaf, |lane| sums[lane] <= self.limit) {
            let rank = self.rank(sums[lane], self.view.tags(leaf)[lane]);
            if !self.matters(rank) {
                continue;
            }
            if self.heap.len() < self.room {
                self.heap.push(rank);
            } else if let Some(mut worst) = self.heap.peek_mut() {
                *worst = rank;
            }
        }
        if let (Wanted::Nearest(_), Some(&(key, _))) = (self.wanted, self.heap.peek())
            && self.heap.len() == self.room
        {
            self.limit = T::from_f64(f64::from_bits(key));
        }
    }
}
