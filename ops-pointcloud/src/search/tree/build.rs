//! Sorting a cloud into a tree, by halving it along its widest axis.

use tensor_core::Result;
use tensor_core::cpu::parallel;
use tensor_core::memory::Buffer;

use super::{Node, Tree};
use crate::batch::Points;
use crate::search::Coordinate;
use crate::search::row::{LEAF, Row, fold, greater, lesser};

/// Above this dimension boxes hardly ever rule a leaf out.
const MOST_AXES: usize = 8;
/// The points that are looked at to choose a node's axis.
const SAMPLE: usize = 16;
/// The points that are worth a job of their own.
const JOB: usize = 1 << 13;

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
