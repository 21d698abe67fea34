//! A k-d tree with tight boxes, whose leaves hold their points axis by axis.

mod build;
mod halve;

use std::ops::Range;

use tensor_core::memory::Buffer;

use super::Coordinate;
use super::row::{LEAF, Lanes, Row, greater, lesser};
use crate::Distance;

/// Halving 2³⁰ points goes no deeper.
const MOST_LEVELS: usize = 28;

/// A cloud laid out for searching. A point's place in it is its *slot*.
pub(crate) struct Tree<T: Coordinate> {
    len: usize,
    dimension: usize,
    /// For each leaf, a row for each axis and a row of tags, which ascend. The last leaf repeats its last point.
    rows: Buffer<T>,
    /// For each node in preorder, its box's low corner, its high corner and its lowest tag. A flat tree has none.
    boxes: Buffer<T>,
}

/// A run of leaves. Its children halve it, so the tree needs no links.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    id: u32,
    first: u32,
    end: u32,
}

impl Node {
    fn root(leaf_count: usize) -> Self {
        Self { id: 0, first: 0, end: leaf_count as u32 }
    }

    /// The node's place in preorder.
    #[inline(always)]
    pub(crate) fn id(self) -> usize {
        self.id as usize
    }

    #[inline(always)]
    pub(crate) fn leaves(self) -> Range<usize> {
        self.first as usize..self.end as usize
    }

    #[inline(always)]
    pub(crate) fn children(self) -> Option<[Self; 2]> {
        let Self { id, first, end } = self;
        let half = (end - first) / 2;
        let right = Self { id: id + 2 * half, first: first + half, end };
        (half > 0).then_some([Self { id: id + 1, first, end: first + half }, right])
    }
}

/// A branch-and-bound search, for [`View::search`].
pub(crate) trait Search {
    /// The best that the points of a node could give.
    type Bound: Copy;

    fn bound(&self, node: Node) -> Self::Bound;

    /// Whether a node with this bound could still change the result.
    fn matters(&self, bound: Self::Bound) -> bool;

    fn is_more_promising(first: Self::Bound, second: Self::Bound) -> bool;

    fn scan(&mut self, leaf: usize);
}

impl<T: Coordinate> Tree<T> {
    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_, T> {
        let (rows, _) = self.rows.as_chunks();
        View { len: self.len, dimension: self.dimension, rows, boxes: &self.boxes }
    }
}

/// A borrowed [`Tree`]. It is passed by value, so that a kernel can fix its dimension at compile time.
#[derive(Clone, Copy)]
pub(crate) struct View<'a, T> {
    pub(crate) len: usize,
    pub(crate) dimension: usize,
    rows: &'a [Row<T>],
    boxes: &'a [T],
}

impl<'a, T: Coordinate> View<'a, T> {
    /// The same view if its points are three-dimensional, which inlined code then knows.
    #[inline(always)]
    pub(crate) fn in_space(self) -> Option<Self> {
        (self.dimension == 3).then_some(Self { dimension: 3, ..self })
    }

    #[inline(always)]
    pub(crate) fn is_flat(self) -> bool {
        self.boxes.is_empty()
    }

    #[inline(always)]
    pub(crate) fn leaf_count(self) -> usize {
        self.len.div_ceil(LEAF)
    }

    #[inline(always)]
    pub(crate) fn root(self) -> Node {
        Node::root(self.leaf_count())
    }

    /// A leaf's coordinates, axis by axis.
    #[inline(always)]
    pub(crate) fn axes(self, leaf: usize) -> &'a [Row<T>] {
        &self.rows[leaf * (self.dimension + 1)..][..self.dimension]
    }

    #[inline(always)]
    pub(crate) fn tags(self, leaf: usize) -> &'a Row<T> {
        &self.rows[leaf * (self.dimension + 1) + self.dimension]
    }

    /// The index of the point in a slot.
    #[inline(always)]
    pub(crate) fn index(self, slot: usize) -> usize {
        self.tags(slot / LEAF)[slot % LEAF].untag() as usize
    }

    /// The low corner, the high corner and the lowest tag.
    #[inline(always)]
    pub(crate) fn bounds(self, node: Node) -> (&'a [T], &'a [T], T) {
        let width = 2 * self.dimension + 1;
        let (low, rest) = self.boxes[node.id() * width..][..width].split_at(self.dimension);
        (low, &rest[..self.dimension], rest[self.dimension])
    }

    /// The sum from `point` to a node's box. Even after rounding it is no more than that to any of the node's points.
    #[inline(always)]
    pub(crate) fn sum_to_box(self, node: Node, point: &[T], distance: Distance) -> T {
        let (low, high, _) = self.bounds(node);
        let mut sum = T::zero();
        for (axis, &value) in point[..self.dimension].iter().enumerate() {
            sum += distance.term(value - lesser(greater(value, low[axis]), high[axis]));
        }
        sum
    }

    /// The sums from `point` to each point of a leaf.
    #[inline(always)]
    pub(crate) fn sums_to_leaf(self, leaf: usize, point: &[T], distance: Distance) -> Row<T> {
        let mut sums = [T::zero(); LEAF];
        for (row, &value) in self.axes(leaf).iter().zip(&point[..self.dimension]) {
            for lane in 0..LEAF {
                sums[lane] += distance.term(value - row[lane]);
            }
        }
        sums
    }

    /// The lanes of a leaf that hold a point and pass a test.
    #[inline(always)]
    pub(crate) fn lanes_where<F: Fn(usize) -> bool>(self, leaf: usize, test: F) -> Lanes {
        Lanes::where_true(test).below(LEAF.min(self.len - leaf * LEAF))
    }

    /// Scans every leaf that matters, depth first and the more promising child first.
    #[inline(always)]
    pub(crate) fn search<Q: Search>(self, search: &mut Q) {
        // Bounding a waiting node again is quicker than storing its bound.
        let (mut waiting, mut node, mut depth) = ([self.root(); MOST_LEVELS], self.root(), 0);
        loop {
            match node.children() {
                Some([left, right]) if !self.is_flat() => {
                    let (of_left, of_right) = (search.bound(left), search.bound(right));
                    let (left_matters, right_matters) = (search.matters(of_left), search.matters(of_right));
                    if left_matters | right_matters {
                        let goes_right = !left_matters | (right_matters & Q::is_more_promising(of_right, of_left));
                        (node, waiting[depth]) = if goes_right { (right, left) } else { (left, right) };
                        depth += usize::from(left_matters & right_matters);
                        continue;
                    }
                }
                _ => {
                    for leaf in node.leaves() {
                        search.scan(leaf);
                    }
                }
            }
            node = loop {
                let Some(top) = depth.checked_sub(1) else { return };
                depth = top;
                if search.matters(search.bound(waiting[top])) {
                    break waiting[top];
                }
            };
        }
    }
}
