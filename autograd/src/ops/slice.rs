//! Reading and writing part of a `Var`.
//!
//! The cotangent of a part is added in place to that of the whole, so many small reads share one dense gradient.

use std::ops::RangeBounds;

use tensor_core::{Axis, Context, Result, SliceItem, Tensor, located};

use super::unbroadcast;
use crate::{AnyOrderOp, Backward, Fixed, Forward, Keeps, One, Operand, Region, Tiling, Var, apply};

#[located]
impl<'t> Var<'t> {
    /// A part, by [`s!`](tensor_core::s) as for [`Tensor::slice`]. It is a view, unless it is under a sixteenth of the
    /// storage: then it is copied, so that one element never keeps a matrix alive.
    pub fn slice(self, items: impl AsRef<[SliceItem]>) -> Result<Self> {
        apply(Slice(items.as_ref().to_vec()), [self])
    }

    /// A range along one axis.
    pub fn narrow(self, axis: impl Axis, range: impl RangeBounds<usize>) -> Result<Self> {
        apply(Slice(self.shape().narrowing(axis, range).context("narrow")?), [self])
    }

    /// One index of an axis, without that axis.
    pub fn select(self, axis: impl Axis, index: usize) -> Result<Self> {
        let mut items = self.shape().narrowing(axis, index..=index).context("select")?;
        items.pop();
        items.push(index.into());
        apply(Slice(items), [self])
    }

    /// This with a part replaced by `values`, which broadcast. It works in place if the value is not shared.
    pub fn slice_assign(self, items: impl AsRef<[SliceItem]>, values: impl Operand<'t>) -> Result<Self> {
        let values = values.into_var(&self)?;
        apply(WriteSlice::<false>(items.as_ref().to_vec()), [self, values])
    }

    /// This with `values` added to a part. It works in place if the value is not shared.
    pub fn slice_add(self, items: impl AsRef<[SliceItem]>, values: impl Operand<'t>) -> Result<Self> {
        let values = values.into_var(&self)?;
        apply(WriteSlice::<true>(items.as_ref().to_vec()), [self, values])
    }

    /// Consecutive parts along `axis`, whose lengths must add up to the axis's.
    pub fn split(self, axis: impl Axis, lengths: &[usize]) -> Result<Vec<Self>> {
        let parts = self.value().split(axis, lengths)?;
        self.cut_like(axis, parts)
    }

    /// At most `count` parts of equal length, the last perhaps shorter: 5 in 4 gives 2, 2 and 1.
    pub fn chunk(self, axis: impl Axis, count: usize) -> Result<Vec<Self>> {
        let parts = self.value().chunk(axis, count)?;
        self.cut_like(axis, parts)
    }

    /// The main diagonals of the matrices in the last two axes.
    pub fn diagonal(self) -> Result<Self> {
        apply(Diagonal, [self])
    }

    /// Square matrices that have the last axis on their diagonal and zeros elsewhere.
    pub fn diagonal_matrix(self) -> Result<Self> {
        apply(DiagonalMatrix, self)
    }

    /// Consecutive parts along `axis`, as long as those of the value.
    fn cut_like(self, axis: impl Axis, parts: Vec<Tensor>) -> Result<Vec<Self>> {
        let mut end = 0;
        let cut = |part: Tensor| {
            let start = end;
            end += part.length(axis)?;
            self.clone().narrow(axis, start..end)
        };
        parts.into_iter().map(cut).collect()
    }
}

fn copy_if_small(part: Tensor) -> Result<Tensor> {
    if 16 * part.len() * part.dtype().size() < part.storage_bytes() { part.copy() } else { Ok(part) }
}

struct Slice(Vec<SliceItem>);

impl AnyOrderOp for Slice {
    const NAME: &str = "slice";
    const TAKES_HALVES: bool = true;
    type In = Fixed<1>;
    type Out = One;
    type Saved = Vec<SliceItem>;

    fn forward(self, [x]: [Tensor; 1], _: &mut Forward) -> Result<(Tensor, Vec<SliceItem>)> {
        Ok((copy_if_small(x.slice(&self.0)?)?, self.0))
    }

    fn backward<'t>(items: Vec<SliceItem>, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 1]> {
        cx.accumulate(0, |total| total.slice_add(items, dy))?;
        Ok([None])
    }

    fn tiling(&self, inputs: &[Tensor]) -> Result<Option<Tiling>> {
        let (input, shape) = (inputs[0].shape(), inputs[0].slice(&self.0)?.shape().clone());
        // For each axis of the input, where the part starts and whether it keeps the axis.
        let mut starts = vec![(0, true); input.len()];
        for ((item, place), &length) in self.0.iter().zip(&mut starts).zip(input.iter()) {
            let (SliceItem::Slice { start, step: 1, .. } | SliceItem::Index(start)) = *item else { return Ok(None) };
            *place = (if start < 0 { length - start.unsigned_abs() } else { start as usize }, item.is_slice());
        }
        let reach = move |region: &mut Region| {
            let mut ranges = region.iter().cloned();
            let shifted = starts.iter().map(|&(start, is_kept)| {
                let range = is_kept.then(|| ranges.next()).flatten().unwrap_or(0..1);
                start + range.start..start + range.end
            });
            vec![shifted.collect()]
        };
        let tiling = Tiling::local(shape, reach, |mut inputs, region| inputs.remove(0).reshape(region.shape()));
        Ok(Some(tiling.keeping(Keeps::Nothing).recomputable()))
    }
}

struct WriteSlice<const ADD: bool>(Vec<SliceItem>);

impl<const ADD: bool> AnyOrderOp for WriteSlice<ADD> {
    const NAME: &'static str = if ADD { "slice_add" } else { "slice_assign" };
    const TAKES_HALVES: bool = true;
    type In = Fixed<2>;
    type Out = One;
    type Saved = Vec<SliceItem>;

    fn forward(self, [mut whole, values]: [Tensor; 2], _: &mut Forward) -> Result<(Tensor, Vec<SliceItem>)> {
        if ADD { whole.slice_add(&self.0, values) } else { whole.slice_assign(&self.0, values) }?;
        Ok((whole, self.0))
    }

    fn backward<'t>(items: Vec<SliceItem>, dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 2]> {
        let values = unbroadcast(cx, 1, || dy.clone().slice(&items))?;
        Ok([cx.needs(0).then(|| if ADD { Ok(dy) } else { dy.slice_assign(items, 0.0) }).transpose()?, values])
    }
}

struct Diagonal;

impl AnyOrderOp for Diagonal {
    const NAME: &str = "diagonal";
    const TAKES_HALVES: bool = true;
    type In = Fixed<1>;
    type Out = One;
    type Saved = ();

    fn forward(self, [x]: [Tensor; 1], _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((copy_if_small(x.diagonal()?)?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, cx: &mut Backward<'t>) -> Result<[Option<Var<'t>>; 1]> {
        // Row i receives its one element in column i.
        let (side, column) = (dy.length(-1)?, dy.unsqueeze(-1)?);
        let indices = Tensor::from_fn([side, 1], |row| row as i64)?.expand(column.shape())?;
        cx.accumulate(0, |total| total.scatter_add(-1, &indices, column))?;
        Ok([None])
    }
}

struct DiagonalMatrix;

impl AnyOrderOp for DiagonalMatrix {
    const NAME: &str = "diagonal_matrix";
    const TAKES_HALVES: bool = true;
    type In = One;
    type Out = One;
    type Saved = ();

    fn forward(self, x: Tensor, _: &mut Forward) -> Result<(Tensor, ())> {
        Ok((x.diagonal_matrix()?, ()))
    }

    fn backward<'t>((): (), dy: Var<'t>, _: &mut Backward<'t>) -> Result<Var<'t>> {
        dy.diagonal()
    }
}
