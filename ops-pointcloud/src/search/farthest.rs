//! Farthest-point sampling that only updates the leaves near each new point.

use tensor_core::memory::Buffer;
use tensor_core::{Result, with_simd};

use super::Coordinate;
use super::row::{LEAF, Row, fold, greater, lesser};
use super::tree::{Node, Tree, View};
use crate::Distance;
use crate::batch::Points;

/// For no more samples, sorting the cloud costs more than brute force.
const FEW_SAMPLES: usize = 32;

/// Fills `chosen`, which is neither empty nor longer than the cloud.
pub(crate) fn choose<T: Coordinate>(points: Points<T>, start: usize, chosen: &mut [i64]) -> Result<()> {
    let tree = Tree::new(points, chosen.len() > FEW_SAMPLES)?;
    let view = tree.view();
    let mut sums = Buffer::filled(view.leaf_count() * LEAF, T::infinity())?;
    let mut farthest = Buffer::filled(2 * (2 * view.leaf_count() - 1), T::infinity())?;
    let mut leaves = Buffer::<u32>::dirty(points.len())?;
    (0..points.len()).for_each(|slot| leaves[view.index(slot)] = (slot / LEAF) as u32);
    let mut gaps = Gaps { view, sums: sums.as_chunks_mut().0, farthest: farthest.as_chunks_mut().0 };
    let mut index = start;
    for place in chosen {
        *place = index as i64;
        let newest = Newest { point: points.point(index), tag: T::tag(index as u32), leaf: leaves[index] as usize };
        index = gaps.update(view.root(), &newest)[1].untag() as usize;
    }
    Ok(())
}

struct Newest<'a, T> {
    point: &'a [T],
    tag: T,
    leaf: usize,
}

struct Gaps<'a, T> {
    view: View<'a, T>,
    /// Each point's squared distance to the nearest chosen one, or −1 once it is chosen itself.
    sums: &'a mut [Row<T>],
    /// For each node, the greatest of its sums and the lowest tag that has it. Both are infinite before the first visit.
    farthest: &'a mut [[T; 2]],
}

impl<T: Coordinate> Gaps<'_, T> {
    fn update(&mut self, node: Node, newest: &Newest<T>) -> [T; 2] {
        let (view, old) = (self.view, self.farthest[node.id()]);
        let is_settled = !view.is_flat() && old[1].is_finite() && !node.leaves().contains(&newest.leaf);
        if is_settled && view.sum_to_box(node, newest.point, Distance::Squared) >= old[0] {
            return old;
        }
        let farthest = match node.children() {
            Some([left, right]) => {
                let (left, right) = (self.update(left, newest), self.update(right, newest));
                if left[0] > right[0] || (left[0] == right[0] && left[1] < right[1]) { left } else { right }
            }
            None => with_simd!(_ => self.update_leaf(node.leaves().start, newest)),
        };
        self.farthest[node.id()] = farthest;
        farthest
    }

    #[inline(always)]
    fn update_leaf(&mut self, leaf: usize, newest: &Newest<T>) -> [T; 2] {
        let (sums, mut tags) = (&mut self.sums[leaf], *self.view.tags(leaf));
        let to_newest = self.view.sums_to_leaf(leaf, newest.point, Distance::Squared);
        for lane in 0..LEAF {
            sums[lane] = if tags[lane] == newest.tag { -T::one() } else { lesser(sums[lane], to_newest[lane]) };
        }
        let greatest = fold(*sums, greater);
        for lane in 0..LEAF {
            tags[lane] = if sums[lane] == greatest { tags[lane] } else { T::infinity() };
        }
        [greatest, fold(tags, lesser)]
    }
}
