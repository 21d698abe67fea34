//! The sinks' tree with four levels joined into one, so that a source bounds the values in 16 nodes at once.

use tensor_core::Result;
use tensor_core::cpu::simd::prelude::*;
use tensor_core::memory::Buffer;

use crate::Distance;
use crate::search::packet::Vector;
use crate::search::row::{LEAF, Row, fold, lesser};
use crate::search::tree::{Node, View};
use crate::transport::emd::list::List;

/// Cutting 2³⁰ points into sixteenths goes no deeper.
pub(super) const MOST_LEVELS: usize = 7;

/// A node with up to 16 children, one in each lane.
pub(super) struct Branch {
    /// Leaves, or later branches.
    pub children: Row<u32>,
    /// The lanes whose children are leaves, as bits.
    leaves: u32,
    count: usize,
    /// The lowest price in each child, at the last survey. It is infinite in lanes without one.
    lowest: Row<f64>,
}

impl Branch {
    #[inline(always)]
    pub(super) fn is_leaf(&self, lane: usize) -> bool {
        self.leaves >> lane & 1 == 1
    }
}

/// The root comes first. A flat tree has no branches.
pub(super) struct Branches {
    pub all: List<Branch>,
    /// For each branch and axis, a row of its children's low ends and one of their high ends.
    boxes: Buffer<f64>,
}

impl Branches {
    pub(super) fn new(view: View<f64>) -> Result<Self> {
        let mut nodes = List::from_fn(usize::from(!view.is_flat()), |_| view.root())?;
        let mut all = List::with_capacity(0)?;
        while let Some(&node) = nodes.get(all.len()) {
            let mut branch = Branch { children: [0; LEAF], leaves: 0, count: 0, lowest: [f64::INFINITY; LEAF] };
            for (lane, child) in parts(node).into_iter().enumerate() {
                (branch.children[lane], branch.count) = (nodes.len() as u32, lane + 1);
                match child.children() {
                    Some(_) => nodes.push(child)?,
                    None => {
                        (branch.children[lane], branch.leaves) =
                            (child.leaves().start as u32, branch.leaves | 1 << lane)
                    }
                }
            }
            all.push(branch)?;
        }
        let mut boxes = Buffer::zeroed(all.len() * view.dimension * 2 * LEAF)?;
        for (&node, rows) in nodes.iter().zip(boxes.as_chunks_mut::<LEAF>().0.chunks_mut((2 * view.dimension).max(1))) {
            for (lane, child) in parts(node).into_iter().enumerate() {
                let (low, high, _) = view.bounds(child);
                for (axis, [lows, highs]) in rows.as_chunks_mut().0.iter_mut().enumerate() {
                    (lows[lane], highs[lane]) = (low[axis], high[axis]);
                }
            }
        }
        Ok(Self { all, boxes })
    }

    /// Brings the lowest prices up to date.
    #[inline(always)]
    pub(super) fn survey(&mut self, prices: &[Row<f64>]) {
        for index in (0..self.all.len()).rev() {
            for lane in 0..self.all[index].count {
                let child = self.all[index].children[lane] as usize;
                let row = if self.all[index].is_leaf(lane) { prices[child] } else { self.all[child].lowest };
                self.all[index].lowest[lane] = fold(row, lesser);
            }
        }
    }

    /// For each child of a branch, a value that none of its sinks is below, even after rounding.
    #[inline(always)]
    pub(super) fn bounds<S: Simd>(&self, simd: S, branch: usize, source: &[f64], distance: Distance) -> Row<f64> {
        let boxes = &self.boxes.as_chunks::<LEAF>().0.as_chunks::<2>().0[branch * source.len()..][..source.len()];
        let mut bounds = self.all[branch].lowest;
        for (bounds, first_lane) in
            bounds.chunks_exact_mut(Vector::<S, f64>::LEN).zip((0..).step_by(Vector::<S, f64>::LEN))
        {
            let mut sums = Vector::<S, f64>::splat(simd, 0.0);
            for ([lows, highs], &value) in boxes.iter().zip(source) {
                let lows = Vector::<S, f64>::from_slice(simd, &lows[first_lane..][..bounds.len()]);
                let highs = Vector::<S, f64>::from_slice(simd, &highs[first_lane..][..bounds.len()]);
                let gaps = lows.max(value).min(highs) - value;
                sums += if distance == Distance::Manhattan { gaps.abs() } else { gaps * gaps };
            }
            let costs = if distance == Distance::Euclidean { sums.sqrt() } else { sums };
            (costs + Vector::<S, f64>::from_slice(simd, bounds)).store_slice(bounds);
        }
        bounds
    }
}

/// The nodes below this one that first have a power of 16 leaves or fewer. So only the root's lanes are far from full.
fn parts(node: Node) -> Vec<Node> {
    let most = LEAF.pow((node.leaves().len() - 1).max(1).ilog(LEAF));
    let (mut parts, mut waiting) = (Vec::new(), vec![node]);
    while let Some(node) = waiting.pop() {
        match node.children().filter(|_| node.leaves().len() > most) {
            Some([left, right]) => waiting.extend([right, left]),
            None => parts.push(node),
        }
    }
    parts
}
