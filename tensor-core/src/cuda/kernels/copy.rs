//! Writing one strided view into another, and choosing between two.

use super::{ALL, Operand};
use crate::cpu::map::Plan;
use crate::cuda::launch::{WARP, Walk};
use crate::cuda::storage::{dirty_in, word};
use crate::cuda::{self, ByValue, Grid, Strided};
use crate::shape::{Layout, PerAxis};
use crate::{Element, Result, Tensor, with_element};

cuda::program! {
    static COPY: ALL = [include_str!("operand.cu"), include_str!("copy.cu")];
}

/// Shorter sides would leave most of a transposition's tile idle.
const SHORTEST_TILED: usize = 8;

/// The twin of `Update` in `copy.cu`: a factor, and whether to add.
type Update = [u64; 2];

/// A tensor of arbitrary values in a dense layout, with the dtype and device of `like`.
fn empty_in(layout: Layout, like: &Tensor) -> Result<Tensor> {
    dirty_in(layout, like.dtype(), like.device())
}

pub(crate) fn copy_as(x: &Tensor, layout: Layout) -> Result<Tensor> {
    let mut copy = empty_in(layout.clone(), x)?;
    assign(&mut copy, &layout, x)?;
    copy.device_storage()?.set_largest_index(x.device_storage()?.largest_index());
    Ok(copy)
}

/// Copies `source` to `part` of the storage of `target`, which is not shared. The shapes are equal.
pub(crate) fn assign(target: &mut Tensor, part: &Layout, source: &Tensor) -> Result<()> {
    write(target, part, source, &Update::default())
}

/// Like [`assign`], but adds `factor` times the source.
pub(crate) fn add(target: &mut Tensor, part: &Layout, source: &Tensor, factor: f64) -> Result<()> {
    let factor = with_element!(source.dtype().widened(), T => Ok(word(T::from_f64(factor))))?;
    write(target, part, source, &[u64::from_ne_bytes(factor), 1])
}

fn write(target: &mut Tensor, part: &Layout, source: &Tensor, update: &Update) -> Result<()> {
    if part.len() == 0 {
        return Ok(());
    }
    // Each axis as its length and its strides on both sides, in the target's order, and joined where both allow it.
    let mut steps = PerAxis::<(usize, [isize; 2])>::new();
    for axis in part.memory_order().into_iter().filter(|&axis| part.shape[axis] > 1) {
        let (length, strides) = (part.shape[axis], [part.strides[axis], source.strides()[axis]]);
        match steps.last_mut() {
            Some(outer) if outer.1 == strides.map(|stride| stride * length as isize) => {
                *outer = (outer.0 * length, strides);
            }
            _ => steps.push((length, strides)),
        }
    }
    let offset = part.offset - target.layout().offset;
    write_steps(target, source, &steps, [offset, 0], update)
}

fn write_steps(
    target: &mut Tensor,
    source: &Tensor,
    steps: &[(usize, [isize; 2])],
    offsets: [isize; 2],
    update: &Update,
) -> Result<()> {
    let walks = |steps: &[(usize, [isize; 2])]| -> Result<[Walk; 2]> {
        let side = |side: usize| Walk::new(steps.iter().map(|step| (step.0, step.1[side])), offsets[side]);
        Ok([side(0)?, side(1)?])
    };
    let Ok([target_walk, source_walk]) = walks(steps) else {
        // There are too many axes for one launch.
        let (length, strides) = steps[0];
        return (0..length as isize).try_for_each(|index| {
            write_steps(target, source, &steps[1..], [0, 1].map(|side| offsets[side] + index * strides[side]), update)
        });
    };
    if let Some((&(columns, [1, column_stride]), outer)) = steps.split_last()
        && let Some(across) = outer.iter().position(|&(rows, [_, stride])| stride == 1 && rows >= SHORTEST_TILED)
        && column_stride.abs() > 1
        && columns >= SHORTEST_TILED
    {
        let mut planes = PerAxis::from_slice(outer);
        let (rows, [row_stride, _]) = planes.remove(across);
        let ([target_planes, source_planes], down, across) =
            (walks(&planes)?, rows.div_ceil(WARP), columns.div_ceil(WARP));
        let blocks = planes.iter().map(|step| step.0).product::<usize>() * down * across;
        return COPY.kernel("transpose", source)?.launch(
            Grid::new_3d([blocks, 1, 1], [WARP, 8, 1]),
            (
                Strided(target),
                &target_planes,
                row_stride,
                Strided(source),
                &source_planes,
                column_stride,
                rows,
                columns,
                down,
                across,
                ByValue(update),
            ),
        );
    }
    let count: usize = steps.iter().map(|step| step.0).product();
    let is_packed = target_walk.is_packed(target.address()?, target.dtype().size());
    let operand = Operand::new(source, source_walk)?;
    let arguments = (Strided(target), &target_walk, is_packed, ByValue(&operand.0), count, ByValue(update));
    COPY.kernel("write_elements", source)?.launch(Grid::cover(count.div_ceil(4)), arguments)
}

/// The first input where the third is true, and the second elsewhere.
pub(crate) fn choose(inputs: &[Tensor; 3]) -> Result<Tensor> {
    let (layout, mut copies) = (Plan::new(inputs, None)?.layout, Vec::new());
    let [kept, other, mask] = inputs.each_ref().map(|input| Operand::along(input, &layout, &mut copies));
    let (count, mut out) = (layout.len(), empty_in(layout, &inputs[0])?);
    let (kept, other, mask) = (kept?, other?, mask?);
    let arguments = (Strided(&mut out), count, ByValue(&kept.0), ByValue(&other.0), ByValue(&mask.0));
    COPY.kernel("choose", &inputs[0])?.launch(Grid::cover(count.div_ceil(4)), arguments)?;
    Ok(out)
}
