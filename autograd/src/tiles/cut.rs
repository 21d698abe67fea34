//! How a goal is cut into tiles.
//!
//! Tile k of n is about the k-th n-th of the goal, in row-major order. So tile k of a norm's input lies near tile k of
//! the block's output, even across a stride or a reshape, and one computation serves both.

use tensor_core::Result;

use super::program::{Goal, Program};
use super::{Fold, Region};

impl Program {
    /// The axes of a value along which a thinner slice needs less of each large value before it. Each is judged within one
    /// index of those before it.
    pub(super) fn axes_to_cut(&self, value: usize, fold: Option<&dyn Fold>) -> Result<Vec<usize>> {
        let bytes = |index: usize| self.0[index].signature.bytes();
        let mut large = self.ancestors(value);
        large.retain(|&index| self.0[index].operation().is_some());
        let largest = large.iter().map(|&index| bytes(index)).max().unwrap_or(0);
        large.retain(|&index| bytes(index) >= largest / 8);
        let needs = |slice: &Region| -> Result<Vec<usize>> {
            let parts = self.parts([(value, slice)])?;
            Ok(large.iter().map(|&index| parts[index].as_ref().map_or(0, |part| part.region.element_count())).collect())
        };
        let (shape, mut axes) = (&self.0[value].signature.shape, Vec::new());
        let mut slice = Region::whole(shape);
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1 && fold.is_none_or(|fold| fold.can_cut(axis))) {
            let thinner = slice.with(axis, shape[axis] / 2..shape[axis] / 2 + 1);
            if needs(&thinner)?.iter().zip(needs(&slice)?).all(|(&after, before)| after < before) {
                slice = thinner;
                axes.push(axis);
            }
        }
        Ok(axes)
    }

    /// Tile `tile` of `count`, unless it is empty. An axis is cut only once those before it are down to single indices.
    pub(super) fn tile_of(&self, goal: &Goal, mut tile: usize, mut count: usize) -> Option<Region> {
        let shape = &self.0[goal.of.value].signature.shape;
        let mut region = Region::whole(shape);
        for &axis in &goal.axes {
            let length = shape[axis];
            if count <= length {
                region[axis] = tile * length / count..(tile + 1) * length / count;
                return Some(region);
            }
            count /= length;
            region[axis] = Some(tile / count).filter(|&index| index < length).map(|index| index..index + 1)?;
            tile %= count;
        }
        (tile == 0).then_some(region)
    }
}
