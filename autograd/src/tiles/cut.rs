//! How a goal is cut into tiles.
//!
//! Tile k of n is about the k-th n-th of the goal, in row-major order. So tile k of a norm's input lies near tile k of
//! the block's output, even across a stride or a reshape, and one computation serves both.

use tensor_core::Result;

use super::program::{Goal, Program};
use super::{Fold, Region};

impl Program {
    /// The axes of a value along which a thin slice needs only a part of each large value before it.
    pub(super) fn axes_to_cut(&self, value: usize, fold: Option<&dyn Fold>) -> Result<Vec<usize>> {
        let computed = self.ancestors(value).into_iter().filter(|&index| self.0[index].operation().is_some());
        let computed: Vec<_> = computed.map(|index| (index, &self.0[index].signature)).collect();
        let largest = computed.iter().map(|(_, signature)| signature.bytes()).max().unwrap_or(0);
        let (shape, mut axes) = (&self.0[value].signature.shape, Vec::new());
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1 && fold.is_none_or(|fold| fold.can_cut(axis))) {
            let slice = Region::whole(shape).with(axis, shape[axis] / 2..shape[axis] / 2 + 1);
            let parts = self.parts([(value, &slice)])?;
            let mut large = computed.iter().filter(|(_, signature)| signature.bytes() >= largest / 8);
            if large.all(|&(index, whole)| parts[index].as_ref().is_none_or(|part| part.region.shape() != whole.shape))
            {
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
