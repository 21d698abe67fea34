//! Sorting a cloud into a tree, by halving it along its widest axis.
//!
//! While it is built, a node's rows hold a column for each axis and one of tags. For a leaf that is the final layout. Every
//! halving keeps the order within both parts, so the tags ascend, and the NaNs that pad the last leaf stay at the end.

use tensor_core::cpu::parallel;
use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use super::halve::{Scratch, halve};
use super::{Node, Tree};
use crate::batch::Points;
use crate::search::Coordinate;
use crate::search::packet::Vector;
use crate::search::row::{LEAF, Row};

/// Above this dimension boxes hardly ever rule a leaf out.
const MOST_AXES: usize = 8;
/// The points that are worth a job of their own.
const JOB: usize = 1 << 13;

impl<T: Coordinate> Tree<T> {
    /// Sorts a cloud of finite points, of which there is at least one, into boxes if `is_worth_sorting`. Otherwise
    /// the tree is flat, and searching it is brute force.
    pub(crate) fn new(points: Points<T>, is_worth_sorting: bool) -> Result<Self> {
        let (len, dimension) = (points.len(), points.dimension);
        let (leaf_count, is_sorted) = (len.div_ceil(LEAF), is_worth_sorting && dimension <= MOST_AXES);
        let mut rows = Buffer::dirty(leaf_count * (dimension + 1) * LEAF)?;
        let mut boxes = Buffer::dirty(if is_sorted { (2 * leaf_count - 1) * (2 * dimension + 1) } else { 0 })?;
        let slots = if is_sorted { leaf_count * LEAF } else { LEAF };
        for (node, columns) in rows.chunks_mut(slots * (dimension + 1)).enumerate() {
            fill_columns(points, node * slots, columns);
        }
        if is_sorted {
            build(dimension, len, rows.as_chunks_mut().0, &mut boxes)?;
        }
        let last = (len - 1) % LEAF;
        for row in rows.as_chunks_mut::<LEAF>().0.iter_mut().rev().take(dimension + 1) {
            let value = row[last];
            row[last..].fill(value);
        }
        Ok(Self { len, dimension, rows, boxes })
    }
}

/// Fills a node's columns with the points from `first` on.
fn fill_columns<T: Coordinate>(points: Points<T>, first: usize, columns: &mut [T]) {
    let slots = columns.len() / (points.dimension + 1);
    let count = slots.min(points.len() - first);
    for (axis, column) in columns.chunks_mut(slots).enumerate() {
        let (column, padding) = column.split_at_mut(count);
        if axis < points.dimension {
            column.iter_mut().zip(points.iter().skip(first)).for_each(|(value, point)| *value = point[axis]);
        } else {
            column.iter_mut().zip(first as u32..).for_each(|(tag, index)| *tag = T::tag(index));
        }
        padding.fill(T::nan());
    }
}

/// Builds the subtree of a node with `len` points.
fn build<T: Coordinate>(dimension: usize, len: usize, rows: &mut [Row<T>], boxes: &mut [T]) -> Result<()> {
    let mut scratch = Scratch::new(len.div_ceil(LEAF), dimension + 1)?;
    if len <= JOB {
        build_alone(dimension, len, rows, boxes, &mut scratch);
        return Ok(());
    }
    let [left, right] = split(dimension, len, rows, boxes, &mut scratch).expect("a large node has children");
    drop(scratch);
    let results =
        parallel::join(|| build(dimension, left.0, left.1, left.2), || build(dimension, right.0, right.1, right.2));
    results.0.and(results.1)
}

fn build_alone<T: Coordinate>(
    dimension: usize,
    len: usize,
    rows: &mut [Row<T>],
    boxes: &mut [T],
    scratch: &mut Scratch<T>,
) {
    for (len, rows, boxes) in split(dimension, len, rows, boxes, scratch).into_iter().flatten() {
        build_alone(dimension, len, rows, boxes, scratch);
    }
}

/// The number of a node's points, its rows, and the boxes of its subtree.
type Part<'a, T> = (usize, &'a mut [Row<T>], &'a mut [T]);

/// Notes a node's box, and halves it unless it is a leaf.
fn split<'a, T: Coordinate>(
    dimension: usize,
    len: usize,
    rows: &'a mut [Row<T>],
    boxes: &'a mut [T],
    scratch: &mut Scratch<T>,
) -> Option<[Part<'a, T>; 2]> {
    let (leaf_count, (own, below)) = (len.div_ceil(LEAF), boxes.split_at_mut(2 * dimension + 1));
    let half = Node::root(leaf_count).children().map(|[left, _]| left.leaves().len());
    with_simd!(simd => {
        let mut widest = 0;
        for axis in 0..dimension {
            (own[axis], own[dimension + axis]) = extremes(simd, &rows[axis * leaf_count..][..leaf_count]);
            let is_wider = own[dimension + axis] - own[axis] > own[dimension + widest] - own[widest];
            widest = if is_wider { axis } else { widest };
        }
        own[2 * dimension] = rows[dimension * leaf_count][0];
        halve(simd, rows, [len, half? * LEAF], widest, [own[widest], own[dimension + widest]], scratch);
        Some(())
    })?;
    let (rows, boxes) = (rows.split_at_mut(half? * (dimension + 1)), below.split_at_mut((2 * half? - 1) * own.len()));
    Some([(half? * LEAF, rows.0, boxes.0), (len - half? * LEAF, rows.1, boxes.1)])
}

/// The least and the greatest value that is not NaN.
#[inline(always)]
fn extremes<S: Simd, T: Coordinate>(simd: S, column: &[Row<T>]) -> (T, T) {
    let mut lows = Vector::<S, T>::splat(simd, T::infinity());
    let mut highs = -lows;
    for values in column.as_flattened().chunks_exact(Vector::<S, T>::LEN) {
        let values = Vector::<S, T>::from_slice(simd, values);
        (lows, highs) = (values.simd_lt(lows).select(values, lows), values.simd_gt(highs).select(values, highs));
    }
    (lows.reduce_min(), highs.reduce_max())
}
