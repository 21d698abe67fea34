//! The targets that come first by some key, for one query.

use std::collections::BinaryHeap;

use tensor_core::memory::Reservation;
use tensor_core::{Error, ErrorKind, Result};

use super::Coordinate;
use super::row::Row;
use super::tree::{Node, Search, View};
use crate::Distance;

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

    /// No point with a greater sum is wanted.
    pub(super) fn limit<T: Coordinate>(self) -> T {
        match self {
            Self::Nearest(_) => T::infinity(),
            Self::Within(radius) => T::from_f64(radius) * T::from_f64(radius),
        }
    }
}

/// A key and an index. The key is the bits of a sum, which order as the sum does, or 0 if only the index counts.
type Rank = (u64, u32);

/// The best targets so far, with the worst on top.
pub(super) struct Heap {
    ranks: BinaryHeap<Rank>,
    _reservation: Reservation,
}

impl Heap {
    pub(super) fn new(room: usize) -> Result<Self> {
        let (_reservation, mut ranks) = (Reservation::new(room * size_of::<Rank>())?, BinaryHeap::new());
        ranks.try_reserve_exact(room).map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        Ok(Self { ranks, _reservation })
    }

    pub(super) fn len(&self) -> usize {
        self.ranks.len()
    }

    pub(super) fn worst(&self) -> Option<u32> {
        self.ranks.peek().map(|&(_, index)| index)
    }

    pub(super) fn indices(&self) -> impl Iterator<Item = u32> {
        self.ranks.iter().map(|&(_, index)| index)
    }

    /// Hands over each target's place in the order and its index, the worst first.
    pub(super) fn drain(&mut self, mut take: impl FnMut(usize, u32)) {
        while let Some((_, index)) = self.ranks.pop() {
            take(self.ranks.len(), index);
        }
    }
}

/// The search of one query.
pub(super) struct Best<'a, T> {
    view: View<'a, T>,
    query: &'a [T],
    wanted: Wanted,
    /// No point with a greater sum is wanted.
    limit: T,
    room: usize,
    pub(super) scans_left: usize,
    heap: &'a mut BinaryHeap<Rank>,
}

impl<'a, T: Coordinate> Best<'a, T> {
    #[inline(always)]
    pub(super) fn new(
        view: View<'a, T>,
        wanted: Wanted,
        query: &'a [T],
        room: usize,
        scans_left: usize,
        heap: &'a mut Heap,
    ) -> Self {
        heap.ranks.clear();
        Self { view, query, wanted, limit: wanted.limit(), room, scans_left, heap: &mut heap.ranks }
    }

    #[inline(always)]
    fn rank(&self, sum: T, tag: T) -> Rank {
        let key = match self.wanted {
            Wanted::Nearest(_) => sum.as_f64().to_bits(),
            Wanted::Within(_) if sum < self.limit => 0,
            Wanted::Within(_) => u64::MAX,
        };
        (key, tag.untag())
    }

    /// Lets the points of a leaf compete with the given sums.
    #[inline(always)]
    pub(super) fn offer(&mut self, leaf: usize, sums: Row<T>) {
        for lane in self.view.lanes_where(leaf, |lane| sums[lane] <= self.limit) {
            let rank = self.rank(sums[lane], self.view.tags(leaf)[lane]);
            if !self.admits(rank) {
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

    #[inline(always)]
    fn admits(&self, rank: Rank) -> bool {
        rank.0 < u64::MAX && (self.heap.len() < self.room || Some(&rank) < self.heap.peek())
    }
}

impl<T: Coordinate> Search for Best<'_, T> {
    type Bound = Rank;

    #[inline(always)]
    fn bound(&self, node: Node) -> Rank {
        self.rank(self.view.sum_to_box(node, self.query, self.wanted.distance()), self.view.bounds(node).2)
    }

    #[inline(always)]
    fn matters(&self, rank: Rank) -> bool {
        self.scans_left > 0 && self.admits(rank)
    }

    #[inline(always)]
    fn is_more_promising(first: Rank, second: Rank) -> bool {
        first < second
    }

    #[inline(always)]
    fn scan(&mut self, leaf: usize) {
        self.scans_left -= 1;
        let sums = self.view.sums_to_leaf(leaf, self.query, self.wanted.distance());
        self.offer(leaf, sums);
    }
}
