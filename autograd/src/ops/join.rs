//! Joining `Var`s, and padding one.

use std::ops::Range;

use tensor_core::{Axis, Context, Padding, Result, Shape, Tensor, ensure, located};

use crate::{AnyOrderOp, Backward, Forward, Keeps, Many, One, Region, Saved, Tiling, Var, apply};

#[located]
impl Var<'_> {
    /// Joins `Var`s along an axis that they have.
    pub fn cat(parts: impl IntoIterator<Item = Self>, axis: impl Axis) -> Result<Self> {
        let parts: Vec<Self> = parts.into_iter().collect();
        let axis = parts.first().map_or(Ok(0), |first| axis.resolve(first.rank())).context("cat")?;
        apply(Cat(axis), parts)
    }

    /// Joins `Var`s of one shape along a new axis, which becomes `axis` of the result.
    pub fn stack(parts: impl IntoIterator<Item = Self>, axis: impl Axis) -> Result<Self> {
        let parts: Result<Vec<Self>> = parts.into_iter().map(|part| part.unsqueeze(axis)).collect();
        parts.and_then(|parts| Self::cat(parts, axis)).context("stack")
    }

    /// Adds `[before, after]` elements to each of the last `sides.len()` axes, in the order of the axes.
    pub fn pad(self, sides: &[[usize; 2]], padding: Padding) -> Result<Self> {
        apply(Pad { sides: sides.to_vec(), padding }, self)
    }
}

struct Cat(usize);

impl AnyOrderOp for Cat {
    const NAME: &str = "cat";
    const TAKES_HALVES: bool = true;
    type In = Many;
    type Out = One;
    /// The axis, and each part's length along it.
    type Saved = (usize, Vec<usize>);

    fn forward(self, parts: Vec<Tensor>, cx: &mut Forward) -> Result<(Tensor, Self::Saved)> {
        let (axis, lengths) = (self.0, parts.iter().filter_map(|part| part.shape().get(self.0).copied()).collect());
        Ok((cx.recomputable(parts, move |parts| Tensor::cat(&parts, axis))?, (axis, lengths)))
    }

    fn backward<'t>((axis, lengths): Self::Saved, dy: Var<'t>, _: &mut Backward<'t>) -> Result<Vec<Option<Var<'t>>>> {
        Ok(dy.split(axis, &lengths)?.into_iter().map(Some).collect())
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (axis, first) = (self.0, inputs[0].shape());
        let fits =
            |part: &Tensor| part.rank() == first.len() && part.shape().replace_axis(axis, &[first[axis]]) == *first;
        ensure!(inputs.iter().all(fits), Shape, "the shapes may differ only along axis {axis}");
        let lengths: Vec<usize> = inputs.iter().map(|part| part.shape()[axis]).collect();
        let shape = first.replace_axis(axis, &[lengths.iter().sum()]);
        let reach = move |region: &mut Region| lengths.iter().map(|&length| region.with(axis, 0..length)).collect();
        let tiling = Tiling::by_op(shape, reach, move |_| Ok(Self(axis))).whole_along(axis..axis + 1);
        Ok(Some(tiling.giving(Tensor::common_dtype(inputs)?).keeping(Keeps::Nothing).recomputable()))
    }
}

#[derive(Clone, Saved)]
struct Pad {
    sides: Vec<[usize; 2]>,
    #[saved(skip)]
    padding: Padding,
}

impl AnyOrderOp for Pad {
    const NAME: &str = "pad";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = Self;

    /// The input is held while it is read anyway, so it is offered as shared: the larger output is then not kept.
    fn forward(self, x: Tensor, cx: &mut Forward) -> Result<(Tensor, Self)> {
        let pad = self.clone();
        Ok((cx.recomputable(x.clone(), move |x| x.pad(&pad.sides, pad.padding))?, self))
    }

    /// Along each axis, an element gets the cotangents of all its copies. Padding the indices shows where those are.
    fn backward<'t>(Self { sides, padding }: Self, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<Var<'t>> {
        let shape = cx.input_shape(0)?;
        let mut axes = (shape.len() - sides.len()..).zip(sides).filter(|&(_, sides)| sides != [0, 0]);
        axes.try_fold(dy, |dy, (axis, [before, after])| {
            if let Padding::Constant(_) = padding {
                return dy.narrow(axis, before..before + shape[axis]);
            }
            let sources = Tensor::from_fn([shape[axis]], |index| index as i64)?.pad(&[[before, after]], padding)?;
            let zeros = Tensor::zeros_on(dy.shape().replace_axis(axis, &[shape[axis]]), dy.dtype(), dy.device())?;
            dy.tape().input(zeros).index_add(axis, &sources, dy)
        })
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (padding, input) = (self.padding, inputs[0].shape().clone());
        let Some(unpadded) = input.len().checked_sub(self.sides.len()) else { return Ok(None) };
        let sides = [&vec![[0, 0]; unpadded][..], &self.sides].concat();
        let shape: Shape = input
            .iter()
            .zip(&sides)
            .map(|(length, [before, after])| length.saturating_add(before.saturating_add(*after)))
            .collect();
        let (whole, all_sides) = (shape.clone(), sides.clone());
        // A tile that meets the padding takes all of it, and as much of the input as a mirror would show. To wrap around,
        // it needs the whole axis.
        let reach = move |region: &mut Region| {
            let reach_along = |((range, &[before, after]), &length): ((&mut Range<usize>, &[usize; 2]), &usize)| {
                let end = before + length + after;
                if padding == Padding::Circular && (range.start < before || range.end > before + length) {
                    *range = 0..end;
                }
                for _ in 0..2 {
                    if range.start < before {
                        *range = 0..range.end.max(2 * before + 1).min(end);
                    }
                    if range.end > before + length {
                        *range = range.start.min(end.saturating_sub(2 * after + 1))..end;
                    }
                }
                range.start.saturating_sub(before)..length.min(range.end - before)
            };
            vec![region.iter_mut().zip(&all_sides).zip(input.iter()).map(reach_along).collect()]
        };
        let op = move |region: &Region| {
            let met = region.iter().zip(&sides).zip(whole.iter()).map(|((range, &[before, after]), &end)| {
                [if range.start == 0 { before } else { 0 }, if range.end == end { after } else { 0 }]
            });
            Ok(Self { sides: met.skip(unpadded).collect(), padding })
        };
        Ok(Some(Tiling::by_op(shape, reach, op).keeping(Keeps::Nothing).recomputable()))
    }
}
