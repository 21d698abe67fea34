//! A k-d tree with tight boxes, whose leaves hold their points axis by axis.

use std::ops::Range;

use tensor_core::Result;
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;

use super::Coordinate;
use crate::Distance;
use crate::batch::Points;

/// The points of a leaf: one vector of the widest kind.
pub(crate) const LEAF: usize = 16;

/// Above this dimension boxes hardly ever rule a leaf out.
const MOST_AXES: usize = 8;
/// The points that are looked at to choose a node's axis.
const SAMPLE: usize = 16;
/// The points that are worth a job of their own.
const JOB: usize = 1 << 13;
/// Halving 2³⁰ points goes no deeper.
const MOST_LEVELS: usize = 28;

/// One coordinate, or the tag, of each point of a leaf.
pub(crate) type Row<T> = [T; LEAF];

/// A cloud laid out for searching. A point's place in it is its *slot*.
pub(crate) struct Tree<T: Coordinate> {
    len: usize,
    dimension: usize,
    /// For each leaf, a row for each axis and a row of tags. The last leaf repeats its last point.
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
    /// Sorts a cloud of finite points, of which there is at least one, into boxes if `is_worth_sorting`. Otherwise
    /// the tree is flat, and searching it is brute force.
    pub(crate) fn new(points: Points<T>, is_worth_sorting: bool) -> Result<Self> {
        let (len, dimension) = (points.len(), points.dimension);
        let (leaf_count, is_sorted) = (len.div_ceil(LEAF), is_worth_sorting && dimension <= MOST_AXES);
        let mut keys = Buffer::<u64>::dirty(len)?;
        keys.iter_mut().zip(0..).for_each(|(key, index)| *key = index);
        let mut rows = Buffer::dirty(leaf_count * (dimension + 1) * LEAF)?;
        let mut boxes = Buffer::dirty(if is_sorted { (2 * leaf_count - 1) * (2 * dimension + 1) } else { 0 })?;
        if is_sorted {
            build(points, &mut keys, rows.as_chunks_mut().0, &mut boxes);
        } else {
            let leaves = rows.as_chunks_mut().0.chunks_mut(dimension + 1);
            keys.chunks(LEAF).zip(leaves).for_each(|(keys, leaf)| fill_leaf(points, keys, leaf));
        }
        Ok(Self { len, dimension, rows, boxes })
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_, T> {
        let (rows, _) = self.rows.as_chunks();
        View { len: self.len, dimension: self.dimension, rows, boxes: &self.boxes }
    }
}

/// Builds the subtree of the points whose indices are the low halves of `keys`.
fn build<T: Coordinate>(points: Points<T>, keys: &mut [u64], rows: &mut [Row<T>], boxes: &mut [T]) {
    let (dimension, is_large) = (points.dimension, keys.len() > JOB);
    let (own, below) = boxes.split_at_mut(2 * dimension + 1);
    let Some([left, _]) = Node::root(keys.len().div_ceil(LEAF)).children() else {
        fill_leaf(points, keys, rows);
        for axis in 0..dimension {
            (own[axis], own[dimension + axis]) = (fold(rows[axis], lesser), fold(rows[axis], greater));
        }
        own[2 * dimension] = fold(rows[dimension], lesser);
        return;
    };
    let half = left.leaves().len();
    split(points, keys, half * LEAF);
    let (keys, rows) = (keys.split_at_mut(half * LEAF), rows.split_at_mut(half * (dimension + 1)));
    let (left, right) = below.split_at_mut((2 * half - 1) * own.len());
    if is_large {
        parallel::join(|| build(points, keys.0, rows.0, left), || build(points, keys.1, rows.1, right));
    } else {
        build(points, keys.0, rows.0, left);
        build(points, keys.1, rows.1, right);
    }
    for (place, own) in own.iter_mut().enumerate() {
        let is_high = (dimension..2 * dimension).contains(&place);
        *own = if is_high { greater(left[place], right[place]) } else { lesser(left[place], right[place]) };
    }
}

/// Moves the `count` points that lie lowest along the widest axis to the front. Equal ones go by index.
fn split<T: Coordinate>(points: Points<T>, keys: &mut [u64], count: usize) {
    let point = |key: u64| points.point(key as u32 as usize);
    let widest = |step: usize| {
        let (mut low, mut high) = ([T::infinity(); MOST_AXES], [T::neg_infinity(); MOST_AXES]);
        for &key in keys.iter().step_by(step) {
            for ((low, high), &value) in low.iter_mut().zip(&mut high).zip(point(key)) {
                (*low, *high) = (lesser(*low, value), greater(*high, value));
            }
        }
        let widths = (0..points.dimension).map(|axis| (axis, high[axis] - low[axis]));
        widths.filter(|&(_, width)| width > T::zero()).reduce(|a, b| if b.1 > a.1 { b } else { a })
    };
    let Some((axis, _)) = widest(keys.len().div_ceil(SAMPLE)).or_else(|| widest(1)) else {
        keys.iter_mut().for_each(|key| *key &= u64::from(u32::MAX));
        keys.select_nth_unstable(count);
        return;
    };
    // Measured from one of the points, an f32 tells apart even f64 coordinates far from the origin.
    let origin = point(keys[count])[axis];
    for key in keys.iter_mut() {
        let bits = ((point(*key)[axis] - origin).as_f64() as f32).to_bits();
        let rank = bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31);
        *key = u64::from(rank) << 32 | u64::from(*key as u32);
    }
    keys.select_nth_unstable(count);
}

fn fill_leaf<T: Coordinate>(points: Points<T>, keys: &[u64], rows: &mut [Row<T>]) {
    for lane in 0..LEAF {
        let index = keys[lane.min(keys.len() - 1)] as u32;
        rows.iter_mut().zip(points.point(index as usize)).for_each(|(row, &value)| row[lane] = value);
        rows[points.dimension][lane] = T::tag(index);
    }
}

/// The minimum of two numbers, in one instruction since neither is NaN.
#[inline(always)]
pub(crate) fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

/// See [`lesser`].
#[inline(always)]
pub(crate) fn greater<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// Combines a row by halves, which vectorises.
#[inline(always)]
pub(crate) fn fold<T: Copy>(mut row: Row<T>, combine: impl Fn(T, T) -> T) -> T {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            row[lane] = combine(row[lane], row[half + lane]);
        }
    }
    row[0]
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
        Lanes(Lanes::where_true(test).0 & ((1 << LEAF.min(self.len - leaf * LEAF)) - 1))
    }

    /// Scans every leaf that matters, depth first and the more promising child first.
    #[inline(always)]
    pub(crate) fn search<Q: Search>(self, search: &mut Q) {
        let root = self.root();
        let mut waiting = [None; MOST_LEVELS];
        let (mut node, mut depth) = (root, 0);
        loop {
            match node.children() {
                Some([left, right]) if !self.is_flat() => {
                    let (mut near, mut far) = ((left, search.bound(left)), (right, search.bound(right)));
                    if Q::is_more_promising(far.1, near.1) {
                        (near, far) = (far, near);
                    }
                    waiting[depth] = Some(far);
                    depth += usize::from(search.matters(far.1));
                    if search.matters(near.1) {
                        node = near.0;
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
                match waiting[top] {
                    Some((node, bound)) if search.matters(bound) => break node,
                    _ => {}
                }
            };
        }
    }
}

/// A set of lanes, as bits.
pub(crate) struct Lanes(u32);

impl Lanes {
    /// Runs a test on all lanes at once.
    #[inline(always)]
    pub(crate) fn where_true(test: impl Fn(usize) -> bool) -> Self {
        let mut bits = 0;
        for lane in 0..LEAF {
            bits |= u32::from(test(lane)) << lane;
        }
        Self(bits)
    }
}

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then_some(self.0.trailing_zeros() as usize % LEAF)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}
